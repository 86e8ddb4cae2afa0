"""Prints lines, tables, progress bars and questions for several hosts at once. Rich is imported only for bars."""

import getpass
import os
import re
import sys
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, TextIO

from llamarig.common.errors import RigError

if TYPE_CHECKING:
    from llamarig.protocol.jobs import JobStatus
    from llamarig.tasks.progress_bars import Bars

COLOURS = {"green": 32, "yellow": 33, "red": 31, "cyan": 36, "dim": 2, "bold": 1}

_lock = threading.RLock()
_bars: "Bars | None" = None


def can_draw(stream: TextIO | None = sys.__stdout__) -> bool:
    """Returns whether the stream is a capable terminal. Pass the real stream, since the bars replace `sys.stdout`."""
    return bool(stream and stream.isatty()) and os.environ.get("TERM") != "dumb"


def paint(text: str, colour: str, stream: TextIO | None) -> str:
    if colour and can_draw(stream) and not os.environ.get("NO_COLOR"):
        return f"\x1b[{COLOURS[colour]}m{text}\x1b[0m"
    return text


def sanitise(text: str) -> str:
    """Removes colours and control characters, so that a log or a commit's subject cannot control the terminal."""
    return re.sub(r"\x1b\[[0-9;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)


def line(text: str = "", label: str = "", colour: str = "", stderr: bool = False) -> None:
    """Prints a line. The colour applies to the label if there is one, and else to the text."""
    real_stream = sys.__stderr__ if stderr else sys.__stdout__
    text = sanitise(text)
    painted = paint(label, colour, real_stream) + text if label else paint(text, colour, real_stream)
    with _lock:
        print(painted, file=sys.stderr if stderr else sys.stdout, flush=True)


def discard_output() -> None:
    """Sends standard output to /dev/null once its reader has gone, as `head` does, so that Python exits quietly."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def error(label: str, failure: RigError) -> None:
    detail = [f"    | {text}" for text in failure.detail.rstrip().splitlines()]
    line("\n".join([str(failure), *detail]), label, "red", stderr=True)


def warning(text: str) -> None:
    line(text, "warning: ", "cyan", stderr=True)


def table(header: Sequence[str], rows: Sequence[Sequence[object]], stderr: bool = False) -> None:
    cells = [["-" if cell is None else str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    heading, *body = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    with _lock:
        line(heading, colour="bold", stderr=stderr)
        for row in body:
            line(row, stderr=stderr)


def bar(title: str, status: "JobStatus") -> None:
    global _bars
    from llamarig.tasks.progress_bars import Bars

    with _lock:
        _bars = _bars or Bars()
        _bars.show(sanitise(title), status)


def confirm(question: str) -> bool:
    if not sys.stdin.isatty():
        return False
    with _lock:
        stop_bars()
        print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
        return sys.stdin.readline().strip().lower() in ("y", "yes")


def secret(question: str) -> str | None:
    if not sys.stdin.isatty():
        return None
    with _lock:
        stop_bars()
        try:
            return getpass.getpass(f"{question}: ")
        except EOFError:
            return None


def stop_bars() -> None:
    global _bars
    with _lock:
        if _bars:
            _bars.stop()
        _bars = None
