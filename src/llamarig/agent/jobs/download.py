"""Brings a pinned model's files to the host."""

from pathlib import Path

from llamarig.agent.jobs import adoption, hashing, libraries, partial, receiving, sources, space
from llamarig.agent.jobs.context import Context
from llamarig.agent.jobs.transfer import Transfer
from llamarig.agent.store import made
from llamarig.common import files, wire
from llamarig.common.errors import RigError
from llamarig.common.patience import Trouble
from llamarig.protocol.jobs import Download
from llamarig.protocol.pins import ModelPin, PinnedFile


def run(context: Context, work: Download) -> None:
    pin = work.pin
    root = context.rig.root
    folder = root / pin.folder
    with files.locked(*(context.rig.run_file(f"{wire.digest(pin.folder, file.path)}.lock") for file in pin.files)):
        if pin.convert_to and _is_converted(context, root / pin.artefacts[0], work.verify):
            context.status.changed = False
            return
        lacking = [file for file in pin.files if not _is_whole(context, file, folder / file.path, work.verify)]
        context.status.changed = bool(lacking or pin.convert_to)
        if pin.is_sent:
            receiving.settle(context, work, lacking)
            return
        missing = [file for file in lacking if not adoption.adopt(context, file, folder / file.path, work.search)]
        if missing or pin.convert_to:
            _fetch(context, pin, missing)
        if pin.convert_to:
            _convert(context, pin)


def _is_whole(context: Context, file: PinnedFile, path: Path, verify: bool) -> bool:
    if not path.is_file():
        return False
    whole = path.stat().st_size == file.size
    if whole and verify:
        context.phase(f"hashing {path.name}", file.size, "bytes")
        whole = hashing.Checksum(file).add_file(path, context.advance).matches
    if not whole:
        context.status.warnings.append(f"{path} was damaged, and is fetched again.")
    return whole


def _is_converted(context: Context, path: Path, verify: bool) -> bool:
    if not path.is_file():
        return False
    return not verify or _sha256(context, path) == files.read(made.sum_file(path))


def _sha256(context: Context, path: Path) -> str:
    context.phase(f"hashing {path.name}", path.stat().st_size, "bytes")
    return hashing.Checksum(PinnedFile(path.name, 0, "unknown")).add_file(path, context.advance).digest


def _fetch(context: Context, pin: ModelPin, missing: list[PinnedFile]) -> None:
    if missing:
        libraries.provide(context, libraries.HUB)
    converted = sum(file.size for file in pin.files) if pin.convert_to else 0
    size = sum(file.size for file in missing)
    begun = sum(partial.bytes_in(partial.recorded(context.rig.root / pin.folder / file.path)) for file in missing)
    space.require(context, size + converted - begun, pin.wanted)
    context.phase("downloading", size, "bytes", fills_disk=True)
    for at, file in enumerate(missing):
        _download(context, pin, file, before=sum(each.size for each in missing[:at]))


def _convert(context: Context, pin: ModelPin) -> None:
    libraries.provide(context, libraries.GGUF)
    from llamarig.agent.jobs import convert

    context.phase(f"converting to {pin.convert_to}")
    folder = context.rig.root / pin.folder
    target = context.rig.root / pin.artefacts[0]
    part = made.part_file(target)
    convert.convert(folder, part, pin.convert_to, pin.repo)
    files.write_atomic(made.sum_file(target), _sha256(context, part))
    files.publish(part, target)
    for file in pin.files:
        (folder / file.path).unlink()


def _download(context: Context, pin: ModelPin, file: PinnedFile, before: int) -> None:
    target = context.rig.root / pin.folder / file.path
    for _ in range(2):  # the second time from the start, in case the part that we continued was the bad one
        with Transfer(context, file, target, before) as transfer:
            if transfer.arrived:
                context.status.notes.append(f"continued {file.path} from {transfer.arrived >> 20} MiB")
            _from_the_hub(context, pin, file, transfer)
            is_sound = transfer.matches()
        if is_sound:
            partial.publish(target)
            return
        partial.discard(target)
    raise RigError(
        f"{pin.repo}/{file.path} arrived corrupt twice: its checksum is not the published one.",
        "Run again later. If it repeats, check HF_ENDPOINT and any proxy between the host and the Hub.",
    )


def _from_the_hub(context: Context, pin: ModelPin, file: PinnedFile, transfer: Transfer) -> None:
    try:
        transfer.complete(sources.Hub(context.hub, pin))
    except Trouble as trouble:
        raise RigError(
            f"The download of {pin.repo}/{file.path} keeps failing: {trouble}.",
            "Check the host's connection to the Hub, and run again: it continues where it stopped.",
        ) from None
