"""The controller's end of a session with the host layer: one remote command for a whole task."""

import contextlib
import functools
import hashlib
import io
import json
import threading
import typing
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llamarig
from llamarig.common import files, wire
from llamarig.common.commands import NOT_FOUND
from llamarig.common.errors import RigError, Unreachable
from llamarig.connections.link import Link
from llamarig.protocol import failures
from llamarig.protocol.jobs import Failure
from llamarig.protocol.operations import Operations

# The same words in every shell. All else travels on standard input.
LOADER = "import sys,json;exec(json.loads(sys.stdin.buffer.readline()))"
PARTS = ("common", "protocol", "agent")
PULSE_SECONDS = 1
SILENT_SECONDS = 30
MARK = b"\x1e"


class NoPython(RigError):
    pass


class Agent:
    def __init__(self, link: Link, python: str, root: str, libraries: list[str]) -> None:
        self._stream = link.start([python, "-I", "-c", LOADER])
        self._buffer = self._chatter = b""
        self._writing, self._closed = threading.Lock(), threading.Event()
        digest, archive = host_layer()
        hello = {"root": root, "host_layer": digest, "size": len(archive), "libraries": libraries}
        self._send(f"{json.dumps(_sources()['llamarig/agent/bootstrap.py'].decode())}\n{json.dumps(hello)}\n".encode())
        if self._receive()["result"]:
            self._send(archive)
        threading.Thread(target=self._pulse, daemon=True).start()

    @property
    def ask(self) -> Operations:
        """The host's operations, called as if they were here."""
        return typing.cast(Operations, self)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        hints = typing.get_type_hints(getattr(Operations, name))

        def call(*args: object, **named: object) -> Any:
            self._send(wire.dumps([name, dict(zip(hints, args, strict=False)) | named]).encode() + b"\n")
            reply = self._receive()
            if "failure" in reply:
                raise failures.revive(wire.decode(Failure, reply["failure"]))
            return wire.decode(hints["return"], reply["result"])

        return call

    def close(self) -> None:
        """Waits for the host to let go of its claim, so that the next task finds it free."""
        if self._closed.is_set():
            return
        self._closed.set()
        with contextlib.suppress(OSError), self._writing:
            self._stream.close_input()
            for _ in range(5):
                if not self._stream.read(1):
                    self._stream.finish()
                    break

    def _send(self, data: bytes) -> None:
        with self._writing, contextlib.suppress(OSError):  # the reply, or the lack of one, tells what happened
            self._stream.write(data)

    def _pulse(self) -> None:
        while not self._closed.wait(PULSE_SECONDS):
            self._send(b"\n")

    def _receive(self) -> Any:
        while True:
            while b"\n" not in self._buffer:
                self._buffer += self._read()
            line, _, self._buffer = self._buffer.partition(b"\n")
            chatter, _, message = line.partition(MARK)
            self._chatter = (self._chatter + chatter + b"\n" * bool(chatter))[-4000:]
            if message:
                return json.loads(message)

    def _read(self) -> bytes:
        try:
            data = self._stream.read(SILENT_SECONDS)
            status = 0 if data else self._stream.finish()
        except OSError:
            data, status = b"", -1
        if data:
            return data
        self._closed.set()
        said = files.last_lines((self._chatter + self._buffer).decode(errors="replace"), 15)
        if status == NOT_FOUND:
            raise NoPython("The host has no python3.", "Run `provision`.", said)
        if status < 0:
            raise Unreachable(
                "The link to the host was lost.", "Work that had begun goes on there; run again to attach."
            )
        raise RigError("llamarig could not run on the host.", "What it said follows.", said)


@functools.cache
def _sources() -> dict[str, bytes]:
    package = Path(llamarig.__file__).parent
    paths = [package / "__init__.py", *(path for part in PARTS for path in sorted((package / part).rglob("*.*")))]
    found = {
        str(path.relative_to(package.parent)): path.read_bytes() for path in paths if "__pycache__" not in path.parts
    }
    return found | {"__main__.py": found["llamarig/agent/main.py"]}


@functools.cache
def host_layer() -> tuple[str, bytes]:
    """Its digest, and the archive."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for name, content in _sources().items():
            zipped.writestr(zipfile.ZipInfo(name), content)
    return hashlib.sha256(archive.getvalue()).hexdigest()[:12], archive.getvalue()
