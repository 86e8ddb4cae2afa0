"""A way to run programs on a host, over SSH or right here."""

import contextlib
import os
import select
import subprocess
from collections.abc import Sequence
from typing import Protocol

from llamarig.common.commands import NOT_FOUND, Result

CHUNK = 1 << 16


class Prompter(Protocol):
    """Asks the user. A question returns None or False if there is nobody to ask."""

    def warn(self, text: str) -> None: ...

    def confirm(self, question: str) -> bool: ...

    def secret(self, question: str) -> str | None: ...


class Stream(Protocol):
    """A running program, with stdout and stderr merged."""

    def write(self, data: bytes) -> None: ...

    def close_input(self) -> None: ...

    def read(self, timeout: float) -> bytes:
        """Returns the next output, or b"" at its end. Raises TimeoutError."""

    def finish(self) -> int:
        """Returns the exit status. Call it once the output has ended."""


class Link(Protocol):
    address: str

    def start(self, argv: Sequence[str]) -> Stream: ...

    def close(self) -> None: ...


def run(link: Link, argv: Sequence[str], stdin: str = "", read_timeout: float = 1800) -> Result:
    try:
        stream = link.start(argv)
    except FileNotFoundError:
        return Result(NOT_FOUND, f"{argv[0]}: command not found")
    with contextlib.suppress(OSError):  # it may not want its input
        stream.write(stdin.encode())
        stream.close_input()
    output = b"".join(iter(lambda: stream.read(read_timeout), b""))
    return Result(stream.finish(), output.decode(errors="replace"))


class LocalLink:
    address = "127.0.0.1"

    def start(self, argv: Sequence[str]) -> Stream:
        return _Child(argv)

    def close(self) -> None:
        pass


class _Child:
    def __init__(self, argv: Sequence[str]) -> None:
        pipe = subprocess.PIPE
        # As over SSH, Ctrl-C does not reach it: it sees its input end.
        self._child = subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, start_new_session=True)
        assert self._child.stdin and self._child.stdout
        self._input = self._child.stdin
        self._output = self._child.stdout

    def write(self, data: bytes) -> None:
        if self._input.closed:
            raise BrokenPipeError
        self._input.write(data)
        self._input.flush()

    def close_input(self) -> None:
        self._input.close()

    def read(self, timeout: float) -> bytes:
        if not select.select([self._output], [], [], timeout)[0]:
            raise TimeoutError
        return os.read(self._output.fileno(), CHUNK)

    def finish(self) -> int:
        self._output.close()
        return self._child.wait()
