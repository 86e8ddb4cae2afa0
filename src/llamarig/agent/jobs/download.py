"""Brings a pinned model's files to the host: from its own disk, the controller, another host, or the Hub."""

from pathlib import Path

from llamarig.agent.jobs import adoption, hashing, libraries, partial, peer_client, sources, space, transfer
from llamarig.agent.jobs.context import Context
from llamarig.agent.store import manifest
from llamarig.agent.store.run_files import RunFile
from llamarig.common import files, wire
from llamarig.common.errors import RigError
from llamarig.common.retry import TransientError
from llamarig.protocol.jobs import Download, PendingUpload
from llamarig.protocol.pins import ModelPin, PinnedFile


def run(context: Context, work: Download) -> None:
    pin = work.pin
    root = context.rig.root
    folder = root / pin.folder
    locks = [context.rig.run_file(RunFile.DOWNLOAD_LOCK, wire.digest(pin.folder, file.path)) for file in pin.files]
    with peer_client.PeerClient(context, pin) as peer, files.locked(*locks):
        if pin.convert_to and _is_converted(context, root / pin.artefacts[0], work.verify):
            context.status.changed = False
            return
        needed = [file for file in pin.files if not _is_intact(context, file, folder / file.path, work.verify)]
        context.status.changed = bool(needed or pin.convert_to)
        if pin.is_sent:
            _receive_upload(context, work, needed)
            return
        missing = [file for file in needed if not adoption.adopt(context, file, folder / file.path, work.search)]
        if not (missing or pin.convert_to):
            return
        _require_space(context, pin, missing)
        if not pin.convert_to:
            _download(context, pin, peer.copy_files(missing))
            return
        if not (missing and peer.copy_converted()):
            _download(context, pin, missing)
            _convert(context, pin)
        for file in pin.files:
            (folder / file.path).unlink(missing_ok=True)
            partial.discard(folder / file.path)


def _is_intact(context: Context, file: PinnedFile, path: Path, verify: bool) -> bool:
    if not path.is_file():
        return False
    is_intact = path.stat().st_size == file.size
    if is_intact and verify:
        context.phase(f"hashing {path.name}", file.size, "bytes")
        is_intact = hashing.Checksum(file).add_file(path, context.advance).matches
    if not is_intact:
        context.status.warnings.append(f"{path} was damaged, and is fetched again.")
    return is_intact


def _is_converted(context: Context, path: Path, verify: bool) -> bool:
    if not path.is_file():
        return False
    return not verify or _sha256(context, path) == files.read(manifest.sum_file(path))


def _sha256(context: Context, path: Path) -> str:
    context.phase("hashing the converted model", path.stat().st_size, "bytes")
    return hashing.Checksum(PinnedFile(path.name, 0, "unknown")).add_file(path, context.advance).digest


def _require_space(context: Context, pin: ModelPin, missing: list[PinnedFile]) -> None:
    converted = sum(file.size for file in pin.files) if pin.convert_to else 0
    downloaded = sum(partial.bytes_in(partial.recorded(context.rig.root / pin.folder / file.path)) for file in missing)
    space.require(context, sum(file.size for file in missing) + converted - downloaded, pin.wanted, phase="starting")


def _download(context: Context, pin: ModelPin, missing: list[PinnedFile]) -> None:
    if not missing:
        return
    libraries.provide(context, libraries.HUB)
    hub = sources.Hub(context.hub, pin)
    context.phase(hub.phase, sum(file.size for file in missing), "bytes", fills_disk=True)
    for index, file in enumerate(missing):
        _download_file(context, hub, pin, file, before=sum(earlier.size for earlier in missing[:index]))


def _download_file(context: Context, hub: sources.Hub, pin: ModelPin, file: PinnedFile, before: int) -> None:
    try:
        for _ in range(2):  # the second try starts afresh, in case the resumed part was corrupt
            if transfer.fetch(context, hub, file, context.rig.root / pin.folder / file.path, before):
                return
    except TransientError as error:
        raise RigError(
            f"The download of {pin.repo}/{file.path} keeps failing: {error}.",
            "Check the host's connection to the Hub, and run again: it continues where it stopped.",
        ) from None
    raise RigError(
        f"{pin.repo}/{file.path} arrived corrupt twice: its checksum is not the published one.",
        "Run again later. If it repeats, check HF_ENDPOINT and any proxy between the host and the Hub.",
    )


def _convert(context: Context, pin: ModelPin) -> None:
    context.phase("downloaded")  # otherwise the download's 100% would be shown during the next step
    libraries.provide(context, libraries.GGUF)
    from llamarig.agent.jobs import convert

    context.phase(f"converting to {pin.convert_to}")
    target = context.rig.root / pin.artefacts[0]
    part = manifest.part_file(target)
    convert.convert(context.rig.root / pin.folder, part, pin.convert_to, pin.repo)
    files.write_atomic(manifest.sum_file(target), _sha256(context, part))
    partial.publish(target)


def _receive_upload(context: Context, work: Download, missing: list[PinnedFile]) -> None:
    """Publishes the part files that the controller has written, or what the host has already, and asks for the rest."""
    awaited = context.status.awaited
    for file in missing:
        target = context.rig.root / work.pin.folder / file.path
        part = manifest.part_file(target)
        if _verify_upload(context, file, part):
            files.publish(part, target)
        elif not adoption.adopt(context, file, target, work.search):
            part.parent.mkdir(parents=True, exist_ok=True)
            part.touch()
            awaited.append(PendingUpload(file.path, str(part), part.stat().st_size, file.size))
    if awaited:
        remaining = sum(file.size - file.offset for file in awaited)
        space.require(context, remaining, work.pin.wanted, phase="making room")


def _verify_upload(context: Context, file: PinnedFile, part: Path) -> bool:
    """Returns whether the part file is complete and correct. Deletes it if it is complete but corrupt."""
    if not part.exists() or part.stat().st_size < file.size:
        return False
    context.phase(f"hashing {file.path}", file.size, "bytes")
    if hashing.Checksum(file).add_file(part, context.advance).matches:
        return True
    part.unlink()
    return False
