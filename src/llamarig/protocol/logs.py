"""The lines of a log, as people are shown them."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

WATCHDOG = "(watchdog)"  # stands for its log among those of the services; no service can have that name
MOST_LINES = 50_000
POLL_SECONDS = 0.3
TIME_FORMAT = "%Y-%m-%d %H:%M:%S"


@dataclass(frozen=True)
class LogLine:
    at: float | None  # None where no watchdog saw it being written
    text: str

    def __str__(self) -> str:
        """With the time by this machine's clock."""
        shown = time.strftime(TIME_FORMAT, time.localtime(self.at)) if self.at else "(time not known)"
        return f"{shown:19}  {self.text}"


def untimed(text: str) -> list[LogLine]:
    return [LogLine(None, line) for line in text.splitlines()]


@dataclass(frozen=True)
class LogChunk:
    lines: list[LogLine]
    cursor: int  # where the next chunk begins


def follow(read: Callable[[str, int | None], LogChunk], names: list[str], go_on: bool) -> Iterator[tuple[str, LogLine]]:
    """The lines of several logs in the order of their times, each with its log's name. `read` takes a cursor."""
    cursors: dict[str, int | None] = dict.fromkeys(names)
    while True:
        found = []
        for name in names:
            chunk = read(name, cursors[name])
            cursors[name] = chunk.cursor
            latest = 0.0
            for line in chunk.lines:
                latest = max(latest, int(line.at or 0))  # so that each log keeps its own order
                found.append((latest, name, line))
        for _, name, line in sorted(found, key=lambda each: each[0]):
            yield name, line
        if not (go_on and names):
            return
        time.sleep(POLL_SECONDS)


def count_for(asked: int | None, since: float, usual: int) -> int:
    """How many lines to begin with."""
    if asked is None:
        return MOST_LINES if since else usual
    return min(max(0, asked), MOST_LINES)
