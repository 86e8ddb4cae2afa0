"""Maps the paths that a launch names to paths on the host."""

import posixpath
import re

from llamarig.importer.records import UNKNOWN, Launch, Report, for_display, has_unknown
from llamarig.protocol.model_names import quant_in

DEFAULT_WORKDIRS = ("/app", "/")  # the defaults of llama.cpp's images and of Docker
SYSTEM_MOUNT = re.compile(r"/(dev|sys|proc|etc/(localtime|timezone))(/|$)")
WILDCARD = re.compile(r"[*?]")
PARTIAL_QUANT = re.compile(r"(UD-)?(I?Q\d|Q[345]_K)_?")  # as in *Q4*.gguf
HUB_CACHE_PATH = re.compile(
    r"(?:.*/)?models--(?P<owner>\w[\w.-]*?)--(?P<name>\w[\w.-]*)/+snapshots/+(?P<revision>[^/]+)/+(?P<file>.+)"
)


class Paths:
    """Maps one launch's paths to the host, and tracks which of its volumes they use."""

    def __init__(self, launch: Launch, report: Report) -> None:
        self._launch = launch
        self._report = report
        self._used_mounts: set[str] = set()

    def on_host(self, original: str) -> str:
        """Returns the best guess at the path on the host, and warns that the file must exist there."""
        path = original.replace("\\", "/").replace("\n", " ")
        description = for_display(original)
        if WILDCARD.search(UNKNOWN.sub("", path)):
            self._report.warn(f"{description} is a pattern, and a role takes none. Write the file's own path there.")
        if mount := self.mount_of(path):
            target, subpath = mount
            self._used_mounts.add(target)
            source = self._launch.mounts[target]
            description += f", in the volume {for_display(source)}"
            path = self._guess(source.rstrip("/") + subpath) if _is_bind_mount(source) else _in_models_folder(path)
        elif self._launch.image:
            path = self._guess(path)
            self._report.warn(f"{path} must exist on the host; {description} was in none of the container's volumes.")
            return path
        else:
            path = _in_models_folder(path) if "\\" in original else self._guess(path)
        is_unchanged = path == original
        if not self._launch.keeps_program:
            self._report.warn(f"{path} must exist on the host" + ("." if is_unchanged else f"; it was {description}."))
        return path

    def hub_reference(self, pattern: str) -> str:
        """Returns the Hub reference for a pattern like .../models--OWNER--NAME/snapshots/*/FILE, or else ""."""
        cached = HUB_CACHE_PATH.fullmatch(UNKNOWN.sub("*", pattern).replace("\\", "/"))
        if not cached or not WILDCARD.search(cached["revision"] + cached["file"]):
            return ""
        reference = f"{cached['owner']}/{cached['name']}"
        if re.fullmatch(r"[0-9a-f]{40}", cached["revision"]):
            reference += f"@{cached['revision']}"
        file = cached["file"]
        folder = posixpath.dirname(file)
        quant = quant_in(WILDCARD.sub("-", file))
        if not WILDCARD.search(file):
            reference += f"/{file}"
        elif folder and not WILDCARD.search(folder):
            reference += f"/{folder}/"
        elif quant and not PARTIAL_QUANT.fullmatch(quant):
            reference += f":{quant}"
        else:
            self._report.warn(f"{file} may mean several files of {reference}. To choose one, write {reference}:QUANT.")
        if mount := self.mount_of(pattern):
            self._used_mounts.add(mount[0])
        self._report.warn(
            f"{for_display(pattern)} became {reference}. "
            "It is downloaded, unless the host has those very bytes in its cache."
        )
        return reference

    def mount_of(self, path: str) -> tuple[str, str] | None:
        """Returns the target of the innermost mount that holds the path, and the path's remainder below it."""
        for workdir in [self._launch.workdir] if self._launch.workdir else DEFAULT_WORKDIRS:
            full_path = posixpath.normpath(posixpath.join(workdir, path))
            for target in sorted(self._launch.mounts, key=len, reverse=True):
                folder = target.rstrip("/")
                if full_path == folder or full_path.startswith(f"{folder}/"):
                    return target, full_path.removeprefix(folder)
        return None

    def unused_volumes(self) -> list[str]:
        return [
            f"the volume {for_display(source)}"
            for target, source in self._launch.mounts.items()
            if target not in self._used_mounts and not SYSTEM_MOUNT.match(target)
        ]

    def _guess(self, path: str) -> str:
        folder = self._launch.folder
        is_from_windows = "\\" in path or re.match(r"[A-Za-z]:", path)
        has_no_folder = "/" not in path and not folder.startswith(("/", "~"))
        if is_from_windows or has_no_folder or has_unknown(path):
            return _in_models_folder(path.replace("\\", "/"))
        return absolute(path, folder)


def absolute(path: str, folder: str) -> str:
    """Resolves a path against `folder`, or against the home folder if the input does not say where it ran."""
    if path.startswith(("/", "~/")):
        return path
    if not folder.startswith(("/", "~")) or has_unknown(folder):
        folder = "~"
    home, slash, subpath = folder.partition("/")
    return home + posixpath.normpath(posixpath.join(slash or "/", subpath, path))


def _is_bind_mount(volume: str) -> bool:
    """Returns whether a volume's source is a path. A named volume says nothing about where its files are."""
    return volume.startswith((".", "~")) or "/" in volume


def _in_models_folder(path: str) -> str:
    return f"~/models/{posixpath.basename(path)}"
