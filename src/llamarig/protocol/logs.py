"""The lines of a log, as people are shown them."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

WATCHDOG = "(watchdog)"  # stands for its log among those of the services; no service can have that name
MAX_LINES = 50_000
POLL_SECONDS = 0.3
TIME_FORMAT = "%Y-%m-%d %H:%M:%S"


@dataclass(frozen=True)
class LogLine:
    at: float | None  # None where no watchdog saw it being written
    text: str

    def __str__(self) -> str:
        """Returns the line with its time, in this machine's time zone."""
        shown = time.strftime(TIME_FORMAT, time.localtime(self.at)) if self.at else "(time not known)"
        return f"{shown:19}  {self.text}"


def untimed(text: str) -> list[LogLine]:
    return [LogLine(None, line) for line in text.splitlines()]


@dataclass(frozen=True)
class LogChunk:
    lines: list[LogLine]
    cursor: int  # where the next chunk begins


def follow(read: Callable[[str, int | None], LogChunk], names: list[str], live: bool) -> Iterator[tuple[str, LogLine]]:
    """Yields the lines of several logs in order of time, each with its log's name. `read` takes a name and a cursor."""
    cursors: dict[str, int | None] = dict.fromkeys(names)
    while True:
        entries = []
        for name in names:
            chunk = read(name, cursors[name])
            cursors[name] = chunk.cursor
            latest = 0.0
            for line in chunk.lines:
                latest = max(latest, int(line.at or 0))  # so that each log keeps its own order
                entries.append((latest, name, line))
        for _, name, line in sorted(entries, key=lambda entry: entry[0]):
            yield name, line
        if not (live and names):
            return
        time.sleep(POLL_SECONDS)


def initial_count(requested: int | None, since: float, default: int) -> int:
    """Returns how many lines to show at first: as many as requested, else all since that time, else the default."""
    if requested is None:
        return MAX_LINES if since else default
    return min(max(0, requested), MAX_LINES)
