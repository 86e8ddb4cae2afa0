"""The controller's end of a session with the agent: one remote command for a whole task."""

import contextlib
import functools
import hashlib
import io
import json
import os
import threading
from typing import Any

import llamarig
from llamarig.common import files
from llamarig.common.commands import NOT_FOUND
from llamarig.common.errors import RigError, Unreachable
from llamarig.connections.link import Link

# This is quoted the same way in every shell. Everything else is sent on standard input.
LOADER = "import sys,json;exec(json.loads(sys.stdin.buffer.readline()))"
PARTS = ("common", "protocol", "agent")  # the subpackages that run on a host
KEEPALIVE_SECONDS = 1
SILENT_SECONDS = 30
MARK = b"\x1e"  # begins each line that the agent writes
MAX_OTHER_OUTPUT = 4000


class NoPython(RigError):
    pass


class Agent:
    def __init__(self, link: Link, python: str, root: str, libraries: list[str]) -> None:
        self._stream = link.start([python, "-I", "-c", LOADER])
        self._buffer = b""
        self._other_output = b""  # what the login shell printed, or a traceback
        self._write_lock = threading.Lock()
        self._closed = threading.Event()
        hello = {"root": root, "agent_digest": digest(), "libraries": libraries}
        bootstrap = _sources()["llamarig/agent/bootstrap.py"].decode()
        self._send(f"{json.dumps(bootstrap)}\n{json.dumps(hello)}\n".encode())
        lacks_the_archive = self._receive()["result"]
        if lacks_the_archive:
            self._send(b"%d\n%s" % (len(archive()), archive()))
        threading.Thread(target=self._send_keepalives, daemon=True).start()

    def exchange(self, request: str) -> Any:
        """Sends one line of JSON, and returns the reply."""
        self._send(f"{request}\n".encode())
        return self._receive()

    def close(self) -> None:
        """Ends the session, and waits for the host to release its claim, so that the next task finds it free."""
        if self._closed.is_set():
            return
        self._closed.set()
        with contextlib.suppress(OSError), self._write_lock:
            self._stream.close_input()
            for _ in range(5):
                if not self._stream.read(1):
                    self._stream.finish()
                    break

    def _send(self, data: bytes) -> None:
        with self._write_lock, contextlib.suppress(OSError):  # the next read reports a broken link
            self._stream.write(data)

    def _send_keepalives(self) -> None:
        while not self._closed.wait(KEEPALIVE_SECONDS):
            self._send(b"\n")

    def _receive(self) -> Any:
        while True:
            while b"\n" not in self._buffer:
                self._buffer += self._read()
            line, _, self._buffer = self._buffer.partition(b"\n")
            other, _, message = line.partition(MARK)
            if other:
                self._other_output = (self._other_output + other + b"\n")[-MAX_OTHER_OUTPUT:]
            if message:
                return json.loads(message)

    def _read(self) -> bytes:
        try:
            if data := self._stream.read(SILENT_SECONDS):
                return data
            status = self._stream.finish()
        except OSError:
            status = -1  # as Paramiko reports a command whose end it did not see
        self._closed.set()
        output = files.last_lines((self._other_output + self._buffer).decode(errors="replace"), 15)
        if status == NOT_FOUND:
            raise NoPython("The host has no python3.", "Run `provision`.", output)
        if status < 0:
            raise Unreachable(
                "The link to the host was lost.", "Work that had begun goes on there; run again to attach."
            )
        raise RigError("llamarig could not run on the host.", "What it said follows.", output)


@functools.cache
def _sources() -> dict[str, bytes]:
    """Returns the files that run on a host, by their paths in the archive."""
    package = os.path.dirname(llamarig.__file__)
    paths = [f"{package}/__init__.py"]
    for part in PARTS:
        for folder, _, names in os.walk(f"{package}/{part}"):
            paths += [f"{folder}/{name}" for name in names if not folder.endswith("__pycache__")]
    sources = {}
    for path in sorted(paths):
        with open(path, "rb") as file:
            sources[f"llamarig{path.removeprefix(package)}"] = file.read()
    return sources | {"__main__.py": sources["llamarig/agent/main.py"]}


@functools.cache
def digest() -> str:
    """Returns the name of this version of the agent."""
    hashed = hashlib.sha256()
    for name, content in _sources().items():
        hashed.update(b"%s %d %s" % (name.encode(), len(content), content))
    return hashed.hexdigest()[:12]


@functools.cache
def archive() -> bytes:
    import zipfile  # most hosts have the agent already

    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as zipped:
        for name, content in _sources().items():
            zipped.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()
