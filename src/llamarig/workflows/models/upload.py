"""Uploads the files of a model from the controller to a host."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from llamarig.common import files
from llamarig.common.errors import InputError, RigError, Unreachable
from llamarig.connections import own_models
from llamarig.connections.session import Session
from llamarig.protocol.jobs import JobStatus, PendingUpload
from llamarig.protocol.pins import ModelPin

CHUNK_BYTES = 256 << 10
SILENT_SECONDS = 60


def send(session: Session, pin: ModelPin, awaited: list[PendingUpload], title: str) -> None:
    paths = {path.name: path for path in own_models.parts(pin.wanted, session.lab.project.root)}
    status = JobStatus("sending", sum(file.offset for file in awaited), sum(file.size for file in awaited), "bytes")

    def chunks(file: PendingUpload) -> Iterator[bytes]:
        for chunk in _read(paths[file.name], file):
            yield chunk
            status.done += len(chunk)
            session.say.progress(title, status)

    for file in awaited:
        if file.offset:
            session.say.note(f"continued {file.name} from {file.offset >> 20} MiB")
        _write(session, file, chunks(file))


def _read(path: Path, file: PendingUpload) -> Iterator[bytes]:
    try:
        with path.open("rb") as source:
            source.seek(file.offset)
            for _ in range(file.offset, file.size, CHUNK_BYTES):
                yield source.read(CHUNK_BYTES)
    except OSError as error:
        raise InputError(f"{path} is to be sent, and cannot be read: {error.strerror}.", "Put it back.") from None


def _write(session: Session, file: PendingUpload, chunks: Iterator[bytes]) -> None:
    """Writes the chunks on the host. Each byte goes to its own offset, so a writer left by a lost link does no harm."""
    target = [f"of={file.part}", f"seek={file.offset}", "oflag=seek_bytes", "conv=notrunc"]
    stream = session.link.start(["dd", *target, "bs=1M", "status=none"])
    try:
        with contextlib.suppress(BrokenPipeError):  # dd's output says why it has ended
            for chunk in chunks:
                stream.write(chunk)
            stream.close_input()
        output = b"".join(iter(lambda: stream.read(SILENT_SECONDS), b"")).decode(errors="replace")
        status = stream.finish()
    except OSError:
        status = -1  # as Paramiko reports a command whose end it did not see
    if status < 0:
        raise Unreachable("The link to the host was lost.", f"Run again: {file.name} continues where it stopped.")
    if status:
        raise RigError(
            f"{file.name} could not be written on the host.", "What it said follows.", files.last_lines(output, 5)
        )
