"""Receives a model from the controller. The controller writes the part files, and a job verifies and publishes them."""

from pathlib import Path

from llamarig.agent.jobs import adoption, hashing, space
from llamarig.agent.jobs.context import Context
from llamarig.agent.store import manifest
from llamarig.common import files
from llamarig.protocol.jobs import Download, PendingUpload
from llamarig.protocol.pins import PinnedFile


def receive(context: Context, work: Download, missing: list[PinnedFile]) -> None:
    """Publishes what has arrived or is on the host already, and asks for the rest."""
    awaited = context.status.awaited
    for file in missing:
        target = context.rig.root / work.pin.folder / file.path
        part = manifest.part_file(target)
        if _verify(context, file, part):
            files.publish(part, target)
        elif not adoption.adopt(context, file, target, work.search):
            part.parent.mkdir(parents=True, exist_ok=True)
            part.touch()
            awaited.append(PendingUpload(file.path, str(part), part.stat().st_size, file.size))
    if awaited:
        remaining = sum(file.size - file.offset for file in awaited)
        space.require(context, remaining, work.pin.wanted, phase="making room")


def _verify(context: Context, file: PinnedFile, part: Path) -> bool:
    """Returns whether the part file is complete and correct. Deletes it if it is complete but corrupt."""
    if not part.exists() or part.stat().st_size < file.size:
        return False
    context.phase(f"hashing {file.path}", file.size, "bytes")
    if hashing.Checksum(file).add_file(part, context.advance).matches:
        return True
    part.unlink()
    return False
