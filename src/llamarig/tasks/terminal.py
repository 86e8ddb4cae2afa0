"""Lines, tables, progress bars and questions, from several hosts at once. Rich is imported only for bars."""

import collections
import getpass
import os
import re
import sys
import textwrap
import threading
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, TextIO

from llamarig.common.errors import RigError

if TYPE_CHECKING:
    from llamarig.protocol.jobs import JobStatus
    from llamarig.tasks.bars import Bars

COLOURS = {"green": 32, "yellow": 33, "red": 31, "cyan": 36, "dim": 2, "bold": 1}
PLAIN_PROGRESS_SECONDS = 10

_lock = threading.RLock()
_bars: "Bars | None" = None


def paint(text: str, colour: str, stream: TextIO | None = None) -> str:
    coloured = (stream or sys.stdout).isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return f"\x1b[{COLOURS[colour]}m{text}\x1b[0m" if coloured and colour else text


def harmless(text: str) -> str:
    """A log or a commit's subject must not steer the terminal."""
    return re.sub(r"\x1b\[[0-9;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)


def line(text: str = "", label: str = "", colour: str = "", stderr: bool = False) -> None:
    with _lock:
        stream = sys.stderr if stderr else sys.stdout
        painted = paint(label or harmless(text), colour, sys.__stderr__ if stderr else sys.__stdout__)
        print(painted + (harmless(text) if label else ""), file=stream, flush=True)


def error(prefix: str, failure: RigError) -> None:
    detail = "\n" + textwrap.indent(failure.detail.rstrip(), "    | ", lambda _: True) if failure.detail.strip() else ""
    line(f"{failure}{detail}", prefix or "error: ", "red", stderr=True)


def table(header: Sequence[str], rows: Sequence[Sequence[object]], stderr: bool = False) -> None:
    cells = [["-" if cell is None else str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    with _lock:
        for at, row in enumerate(cells):
            line("  ".join(map(str.ljust, row, widths)).rstrip(), colour="" if at else "bold", stderr=stderr)


def close() -> None:
    global _bars
    with _lock:
        if _bars:
            _bars.stop()
        _bars = None


class HostVoice:
    """The Reporter of one host."""

    def __init__(self, host: str, stderr: bool) -> None:
        self._host, self._stderr = host, stderr
        self.counts: collections.Counter[str] = collections.Counter()
        self._warned: set[str] = set()
        self._shown: dict[str, tuple[str, float]] = {}

    def ok(self, step: str) -> None:
        self._step("ok", "green", step)

    def changed(self, step: str) -> None:
        self._step("changed", "yellow", step)

    def failed(self, failure: RigError) -> None:
        self.counts["failed"] += 1
        error(self._label("failed"), failure)

    def note(self, text: str) -> None:
        line(text, self._label(""), "dim", self._stderr)

    def warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            line(text, self._label("warning"), "cyan", stderr=True)

    def table(self, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        table(header, rows, self._stderr)

    def progress(self, title: str, status: "JobStatus") -> None:
        global _bars
        if sys.__stdout__ and sys.__stdout__.isatty() and not self._stderr and os.environ.get("TERM") != "dumb":
            from llamarig.tasks.bars import Bars

            with _lock:
                _bars = _bars or Bars()
                return _bars.show(f"{self._host}  {harmless(title)}", status)
        phase, at = self._shown.get(title, ("starting", 0))
        if not status.finished and (
            status.phase != phase or (status.total and time.monotonic() - at > PLAIN_PROGRESS_SECONDS)
        ):
            self._shown[title] = (status.phase, time.monotonic())
            self.note(
                f"{title}: {status.phase}"
                + (f", {status.done / status.total:.0%}" if status.done and status.total else "")
            )
        return None

    def confirm(self, question: str) -> bool:
        if not sys.stdin.isatty():
            return False
        with _lock:
            close()
            print(f"{self._host}  {question} [y/N] ".lstrip(), end="", file=sys.stderr, flush=True)
            return sys.stdin.readline().strip().lower() in ("y", "yes")

    def secret(self, question: str) -> str | None:
        if not sys.stdin.isatty():
            return None
        with _lock:
            close()
            try:
                return getpass.getpass(f"{self._host}  {question}: ")
            except EOFError:
                return None

    def _step(self, outcome: str, colour: str, step: str) -> None:
        self.counts[outcome] += 1
        line(step, self._label(outcome), colour, self._stderr)

    def _label(self, outcome: str) -> str:
        return f"{self._host}  {outcome:<7}  ".lstrip()
