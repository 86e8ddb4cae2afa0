"""Log files, with a time for each line.

Servers write no time of day, and a flag for it would restart them. So the watchdog records in NAME.log.clock how long
each log was at which time: a line `size seconds`, or `size ?` for what was written while it was not running.
"""

import bisect
import contextlib
import os
import re
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from llamarig.agent.store.rig import Rig
from llamarig.agent.store.run_files import RunFile
from llamarig.agent.system.processes import Process
from llamarig.common import files
from llamarig.common.signatures import NOISE
from llamarig.protocol.logs import TIME_FORMAT, LogChunk, LogLine

MAX_BYTES = 16 << 20
MAX_NEW_BYTES = 1 << 20
TAIL_BYTES = (1 << 16, 1 << 20, 2 * MAX_BYTES)  # tried in turn; a night's polling may lie between useful lines
OWN_TIME = re.compile(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) (.*)")  # the watchdog and the gateway write their own times


@dataclass(frozen=True)
class Mark:
    size: int
    at: float | None  # the time of the last write before the log had that size


def latest(rig: Rig, log: Path, count: int, since: float) -> LogChunk:
    """Returns the last `count` lines written since that time, including those in the rotated file."""
    end = _size(log)
    lines = _last_lines(rig, log, end, count, since)
    if len(lines) < count:
        lines = _last_lines(rig, _older(log), _size(_older(log)), count - len(lines), since) + lines
    return LogChunk(lines, end)


def lines_after(log: Path, cursor: int) -> LogChunk:
    """Returns the whole lines that were written after the cursor."""
    text, start = read_since(log, cursor)
    end = start + len(text)
    text = text[: text.rfind(b"\n") + 1]
    return LogChunk(_lines(text, start, [Mark(end, time.time())]), start + len(text))


def read_since(log: Path, cursor: int) -> tuple[bytes, int]:
    """Returns what was written after the cursor, or the last MiB of that, and where in the file it begins."""
    end = _size(log)
    start = max(cursor if cursor <= end else 0, end - MAX_NEW_BYTES)  # it may have been rotated
    return _read(log, start, end) if start < end else b"", start


class Clock:
    """Records the growth of one log in its clock file."""

    def __init__(self, log: Path, was_watching: bool) -> None:
        self._log = log
        marks = _marks(log)
        self._size = marks[-1].size if marks else 0
        self._was_watching = was_watching

    def tick(self) -> None:
        with contextlib.suppress(OSError):  # a line without its time is no reason for an alert
            self._record(self._log.stat())
        self._was_watching = True

    def _record(self, status: os.stat_result) -> None:
        if status.st_size < self._size:
            _clock(self._log).unlink(missing_ok=True)
            self._size = 0
        if status.st_size > self._size:
            with _clock(self._log).open("a") as clock:
                clock.write(_format_mark(Mark(status.st_size, status.st_mtime if self._was_watching else None)))
            self._size = status.st_size


def rotate(log: Path) -> None:
    """Rotates a log that is too large. It copies and truncates, since the servers keep their logs open."""
    if not log.is_file() or log.stat().st_size <= MAX_BYTES:
        return
    with log.open("r+b") as file:
        dropped = file.seek(-MAX_BYTES, os.SEEK_END)
        with contextlib.suppress(OSError), _older(log).open("wb") as older:
            shutil.copyfileobj(file, older)
        file.truncate(0)
    marks = [Mark(mark.size - dropped, mark.at) for mark in _marks(log) if mark.size > dropped]
    files.write_note(_clock(_older(log)), "".join(map(_format_mark, marks)))
    _clock(log).unlink(missing_ok=True)


def _last_lines(rig: Rig, log: Path, end: int, count: int, since: float) -> list[LogLine]:
    if not (end and count) or (changed := log.stat().st_mtime) < since:
        return []
    is_watched = _clock(log).exists() and Process.recorded(rig.run_file(RunFile.WATCHDOG_PID))
    marks = [*(mark for mark in _marks(log) if mark.size <= end), Mark(end, changed if is_watched else None)]
    first = max((mark.size for mark in marks if mark.at and mark.at < int(since)), default=0)
    first -= len(_read(log, max(0, first - TAIL_BYTES[0]), first).rpartition(b"\n")[2])  # to where its line begins
    for tail_bytes in TAIL_BYTES:
        start = max(first, end - tail_bytes)
        lines = _lines(_read(log, start, end), start, marks)
        if start == first:
            break
        del lines[:1]  # it may lack its beginning
        if len(lines) >= count:
            break
    return [line for line in lines if not line.at or line.at >= int(since)][-count:]


def _lines(text: bytes, offset: int, marks: list[Mark]) -> list[LogLine]:
    sizes = [mark.size for mark in marks]
    lines = []
    for raw in text.splitlines(keepends=True):
        offset += len(raw)
        line = raw.decode(errors="replace").rstrip()
        if not NOISE.search(line):
            lines.append(_with_own_time(line) or LogLine(marks[bisect.bisect_left(sizes, offset)].at, line))
    return lines


def _with_own_time(line: str) -> LogLine | None:
    if match := OWN_TIME.fullmatch(line):
        with contextlib.suppress(ValueError):
            return LogLine(time.mktime(time.strptime(match[1], TIME_FORMAT)), match[2])
    return None


def _marks(log: Path) -> list[Mark]:
    rows = re.findall(r"^(\d+) (\d+|\?)$", files.read(_clock(log)), re.MULTILINE)
    return [Mark(int(size), None if at == "?" else int(at)) for size, at in rows]


def _format_mark(mark: Mark) -> str:
    return f"{mark.size} {int(mark.at) if mark.at else '?'}\n"


def _read(log: Path, start: int, end: int) -> bytes:
    if start >= end:
        return b""
    with log.open("rb") as file:
        file.seek(start)
        return file.read(end - start)


def _size(log: Path) -> int:
    try:
        return log.stat().st_size
    except OSError:
        return 0


def _older(log: Path) -> Path:
    return log.with_name(f"{log.name}.1")


def _clock(log: Path) -> Path:
    return log.with_name(f"{log.name}.clock")
