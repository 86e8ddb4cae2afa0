"""Puts the host layer in place, and takes a whole rig away."""

import contextlib
import os
import time
import zipfile
from pathlib import Path

from llamarig.host import files
from llamarig.host.records.names import FOLDERS
from llamarig.host.rig import MARKER, Rig

KEEP_OLD_LAYERS_SECONDS = 7 * 86400  # a job that an older controller started may still import from one


def install(rig: Rig, archive: str) -> None:
    target = rig.root / "agent" / rig.host_layer
    if not target.exists():
        staged = target.with_name(f".{target.name}")
        files.remove(staged)
        with zipfile.ZipFile(archive) as source:
            source.extractall(staged)
        files.publish(staged, target)
    current = Path(rig.names.host_layer)
    if current.resolve() == target:
        return
    if current.exists():
        os.utime(current)  # its week starts now
    link = current.with_name(".current")
    link.unlink(missing_ok=True)
    link.symlink_to(target.name)
    link.replace(current)
    for old in target.parent.iterdir():
        if old not in (target, current) and time.time() - old.stat().st_mtime > KEEP_OLD_LAYERS_SECONDS:
            files.remove(old)


def erase(rig: Rig, models: bool) -> None:
    """Only the entries that llamarig makes; anything else in rig_root stays."""
    keep_models = not models and any((rig.root / "models").iterdir())
    for name in (*FOLDERS, rig.store.file.name, rig.store.damaged.name, Path(rig.names.key_file).name, MARKER):
        if not (keep_models and name in ("models", MARKER)):
            files.remove(rig.root / name)
    with contextlib.suppress(OSError):
        rig.root.rmdir()
