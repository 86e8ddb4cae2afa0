"""Removes all that llamarig made under a rig_root. Other files in its folders stay."""

import contextlib
import glob
import re
from pathlib import Path

from llamarig.agent.gateway import registry_store
from llamarig.agent.jobs import runner
from llamarig.agent.store import installation, manifest, removal, run_files
from llamarig.agent.store.rig import MARKER, Rig
from llamarig.protocol import migrations
from llamarig.protocol.access import Keyring
from llamarig.protocol.gateway import Registry
from llamarig.protocol.names import FOLDERS, GATEWAY_FOLDER, HOST_COMMAND, USAGE_DATABASE

GATEWAY_KEY_FILES = (  # and what was counted for those keys
    *("registry.json", "registry.json.damaged", "counts.json"),
    *(USAGE_DATABASE, f"{USAGE_DATABASE}-journal", f"{USAGE_DATABASE}.damaged"),
)
HOUSEKEEPING = {
    "cache": r"conda | ccache | compile-times | pulled | pages | prompts | \.?node-\d\d | \.?(git|python)-[0-9a-f]{12}",
    "logs": r"(watchdog|foreign|journal)\.own\.log(\.1)?(\.clock)?",
}


def paths_to_erase(rig: Rig, models: bool, keys: bool, engines: bool = True) -> list[Path]:
    """Returns the paths that `erase` would remove."""
    paths = []
    for path in manifest.paths(rig):
        if path.startswith("services/"):
            paths += removal.service_files(rig, path.removeprefix("services/"))
        elif models if path.startswith("models/") else engines:
            paths += manifest.files_of(rig, path)
    paths += migrations.haproxy_files(rig.root)
    if keys:
        paths += [*rig.key_file.paths, *_gateway_key_files(rig)]
    paths += [rig.store.copy, rig.store.file, rig.store.damaged, *runner.folders(rig), *installation.agents(rig)]
    paths.append(rig.root / HOST_COMMAND)
    for folder, names in HOUSEKEEPING.items():
        paths += [path for path in rig.root.glob(f"{folder}/*") if re.fullmatch(names, path.name, re.VERBOSE)]
    paths += [path for path in rig.root.glob("run/*") if any(file.matches(path.name) for file in run_files.PER_HOST)]
    paths = [*(temporary for path in paths for temporary in _temporary_files(path)), *paths]
    return [path for path in dict.fromkeys(paths) if path.exists() or path.is_symlink()]


def _temporary_files(path: Path) -> list[Path]:
    """Returns the temporary files that a killed write of that path may have left. They may hold secrets."""
    siblings = path.parent.glob(f".{glob.escape(path.name)}.*")
    return [file for file in siblings if re.fullmatch(r"[a-z0-9_]{8}|\d+|link", file.suffix[1:])]


def erase(rig: Rig, models: bool, keys: bool, engines: bool = True) -> None:
    if not keys:
        _preserve_keys(rig)
    manifest.change(rig)  # rebuilds a missing manifest from the history, while that exists
    listed = [path for path in manifest.paths(rig) if not path.startswith("services/")]
    for path in paths_to_erase(rig, models, keys, engines):
        removal.remove(rig, path)
    remaining = [path for path in listed if manifest.files_of(rig, path)]
    manifest.store(rig).delete()
    if remaining:
        manifest.store(rig).write(manifest.Manifest(paths=remaining))
        manifest.store(rig).copy.unlink(missing_ok=True)
    for folder in (GATEWAY_FOLDER, *FOLDERS, Path(HOST_COMMAND).parent):
        with contextlib.suppress(OSError):
            (rig.root / folder).rmdir()
    # The marker tells the next deploy that it may use folders with these names.
    if not any((rig.root / name).exists() for name in (*FOLDERS, rig.key_file.file.name)):
        (rig.root / MARKER).unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        rig.root.rmdir()


def _preserve_keys(rig: Rig) -> None:
    """Rewrites the keys, whose copies are about to be deleted, and drops the routes, which hold other hosts' keys."""
    if rig.key_file.keys():
        rig.key_file.ensure()
    registry = registry_store.read(rig)
    if registry.people != Keyring():
        registry_store.store(rig).write(Registry(people=registry.people))
    else:
        for path in _gateway_key_files(rig):
            removal.remove(rig, path)


def _gateway_key_files(rig: Rig) -> list[Path]:
    return [
        *(rig.root / GATEWAY_FOLDER / name for name in GATEWAY_KEY_FILES),
        *(rig.root / GATEWAY_FOLDER).glob(migrations.HAPROXY_SPOOLS),
    ]
