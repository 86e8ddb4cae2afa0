"""Takes a model that the controller sends. The controller writes the parts, and a job checks and publishes them."""

from pathlib import Path

from llamarig.agent.jobs import adoption, hashing, space
from llamarig.agent.jobs.context import Context
from llamarig.agent.store import manifest
from llamarig.common import files
from llamarig.protocol.jobs import Awaited, Download
from llamarig.protocol.pins import PinnedFile


def settle(context: Context, work: Download, lacking: list[PinnedFile]) -> None:
    """Publishes what has arrived or is on the host already, and asks for the rest."""
    awaited = context.status.awaited
    for file in lacking:
        target = context.rig.root / work.pin.folder / file.path
        part = manifest.part_file(target)
        if _is_sound(context, file, part):
            files.publish(part, target)
        elif not adoption.adopt(context, file, target, work.search):
            part.parent.mkdir(parents=True, exist_ok=True)
            part.touch()
            awaited.append(Awaited(file.path, str(part), part.stat().st_size, file.size))
    if awaited:
        to_come = sum(each.size - each.offset for each in awaited)
        space.require(context, to_come, work.pin.wanted, phase="making room")


def _is_sound(context: Context, file: PinnedFile, part: Path) -> bool:
    """One that is whole and wrong is deleted."""
    if not part.exists() or part.stat().st_size < file.size:
        return False
    context.phase(f"hashing {file.path}", file.size, "bytes")
    if hashing.Checksum(file).add_file(part, context.advance).matches:
        return True
    part.unlink()
    return False
