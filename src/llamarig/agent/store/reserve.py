"""Disk space that is held in reserve, so that tasks can still write in an emergency when the disk is full."""

import contextlib
import os

from llamarig.agent.store.rig import Rig
from llamarig.agent.store.run_files import RunFile
from llamarig.common import files

BASE_BYTES = 2 << 20  # a new agent, and a job's files
STATE_COPIES = 4  # the state and its copy are each written beside the old one, and a job holds its specs


def free_if_disk_full(rig: Rig) -> None:
    """Frees the reserve if the disk is nearly full."""
    if files.free_bytes(rig.root) < _size(rig):
        rig.run_file(RunFile.DISK_RESERVE).unlink(missing_ok=True)


def refill(rig: Rig) -> None:
    """Refills the reserve, but only if there is plenty of space, since an emergency task may be using it."""
    if files.free_bytes(rig.root) > 4 * _size(rig):
        allocate(rig)


def allocate(rig: Rig) -> None:
    """Allocates the reserve, or as much of it as there is space for."""
    with contextlib.suppress(OSError), rig.run_file(RunFile.DISK_RESERVE).open("ab") as file:
        held = file.tell()
        extra = min(_size(rig) - held, files.free_bytes(rig.root))
        if extra > 0:
            os.posix_fallocate(file.fileno(), held, extra)  # real blocks, which cannot be compressed away or be a hole


def _size(rig: Rig) -> int:
    state_bytes = rig.store.file.stat().st_size if rig.store.file.is_file() else 0
    return BASE_BYTES + STATE_COPIES * state_bytes
