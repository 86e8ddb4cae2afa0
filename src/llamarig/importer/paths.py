"""Where the files that a launch names are on the host."""

import posixpath
import re

from llamarig.importer.records import UNKNOWN, Launch, has_unknown, shown
from llamarig.importer.report import Report
from llamarig.protocol.model_names import quant_in

USUAL_WORKDIRS = ("/app", "/")  # that of llama.cpp's images, and Docker's default
OF_NO_INTEREST = re.compile(r"/(dev|sys|proc|etc/(localtime|timezone))(/|$)")
WILDCARD = re.compile(r"[*?]")
HALF_A_QUANT = re.compile(r"(UD-)?(I?Q\d|Q[345]_K)_?")  # as in *Q4*.gguf
IN_THE_HUBS_CACHE = re.compile(
    r"(?:.*/)?models--(?P<owner>\w[\w.-]*?)--(?P<name>\w[\w.-]*)/+snapshots/+(?P<revision>[^/]+)/+(?P<file>.+)"
)


class Paths:
    def __init__(self, launch: Launch, report: Report) -> None:
        self._launch = launch
        self._report = report
        self._used_mounts: set[str] = set()

    def on_host(self, written: str) -> str:
        """The best guess. The user is told of it."""
        path = written.replace("\\", "/").replace("\n", " ")
        was = shown(written)
        if WILDCARD.search(UNKNOWN.sub("", path)):
            self._report.warn(f"{was} is a pattern, and a role takes none. Write the file's own path there.")
        if mount := self.mount_of(path):
            inside, below = mount
            self._used_mounts.add(inside)
            outside = self._launch.mounts[inside]
            was += f", in the volume {shown(outside)}"
            path = self._guess(outside.rstrip("/") + below) if _is_a_path(outside) else _among_the_models(path)
        elif self._launch.image:
            path = self._guess(path)
            self._report.warn(f"{path} must exist on the host; {was} was in none of the container's volumes.")
            return path
        else:
            path = _among_the_models(path) if "\\" in written else self._guess(path)
        is_as_written = path == written
        if not self._launch.keeps_program:
            self._report.warn(f"{path} must exist on the host" + ("." if is_as_written else f"; it was {was}."))
        return path

    def on_the_hub(self, written: str) -> str:
        """Returns the Hub's name for a pattern in its cache, such as .../models--OWNER--NAME/snapshots/*/FILE."""
        cached = IN_THE_HUBS_CACHE.fullmatch(UNKNOWN.sub("*", written).replace("\\", "/"))
        if not cached or not WILDCARD.search(cached["revision"] + cached["file"]):
            return ""
        named = f"{cached['owner']}/{cached['name']}"
        if re.fullmatch(r"[0-9a-f]{40}", cached["revision"]):
            named += f"@{cached['revision']}"
        file = cached["file"]
        folder = posixpath.dirname(file)
        quant = quant_in(WILDCARD.sub("-", file))
        if not WILDCARD.search(file):
            named += f"/{file}"
        elif folder and not WILDCARD.search(folder):
            named += f"/{folder}/"
        elif quant and not HALF_A_QUANT.fullmatch(quant):
            named += f":{quant}"
        else:
            self._report.warn(f"{file} may mean several files of {named}. To choose one, write {named}:QUANT.")
        if mount := self.mount_of(written):
            self._used_mounts.add(mount[0])
        self._report.warn(
            f"{shown(written)} became {named}. It is downloaded, unless the host has those very bytes in its cache."
        )
        return named

    def mount_of(self, path: str) -> tuple[str, str] | None:
        """The innermost one that holds it, and the rest of the path."""
        for workdir in [self._launch.workdir] if self._launch.workdir else USUAL_WORKDIRS:
            whole = posixpath.normpath(posixpath.join(workdir, path))
            for inside in sorted(self._launch.mounts, key=len, reverse=True):
                folder = inside.rstrip("/")
                if whole == folder or whole.startswith(f"{folder}/"):
                    return inside, whole.removeprefix(folder)
        return None

    def unused_volumes(self) -> list[str]:
        return [
            f"the volume {shown(outside)}"
            for inside, outside in self._launch.mounts.items()
            if inside not in self._used_mounts and not OF_NO_INTEREST.match(inside)
        ]

    def _guess(self, path: str) -> str:
        folder = self._launch.folder
        is_from_windows = "\\" in path or re.match(r"[A-Za-z]:", path)
        has_no_folder = "/" not in path and not folder.startswith(("/", "~"))
        if is_from_windows or has_no_folder or has_unknown(path):
            return _among_the_models(path.replace("\\", "/"))
        return absolute(path, folder)


def absolute(path: str, folder: str) -> str:
    """Below the home folder, where the input does not say where it ran."""
    if path.startswith(("/", "~/")):
        return path
    if not folder.startswith(("/", "~")) or has_unknown(folder):
        folder = "~"
    home, slash, below = folder.partition("/")
    return home + posixpath.normpath(posixpath.join(slash or "/", below, path))


def _is_a_path(volume: str) -> bool:
    """And not a volume's name, which says nothing of where it is."""
    return volume.startswith((".", "~")) or "/" in volume


def _among_the_models(path: str) -> str:
    return f"~/models/{posixpath.basename(path)}"
