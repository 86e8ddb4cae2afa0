"""Reads the servers' logs, and the watchdog's."""

from collections.abc import Iterator

from llamarig.connections.session import Session
from llamarig.protocol import logs
from llamarig.protocol.logs import LogChunk, LogLine


def lines(session: Session, only: str, count: int, since: float, follow: bool) -> Iterator[tuple[str, LogLine]]:
    """Yields each log line with the name of its service."""

    def read(name: str, cursor: int | None) -> LogChunk:
        chunk = session.ask.log(name, count, since, cursor)
        if len(chunk.lines) == logs.MAX_LINES:
            session.say.warn(f"Only the last {logs.MAX_LINES:,} lines of {name} are shown.")
        return chunk

    return logs.follow(read, [only] if only == logs.WATCHDOG else list(session.records(only)), follow)
