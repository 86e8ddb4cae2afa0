"""The servers' logs."""

import time
from collections.abc import Callable

from llamarig.connections.session import Session

POLL_SECONDS = 0.3


def show(session: Session, only: str, lines: int, follow: bool, write: Callable[[str, str], None]) -> None:
    """`write` takes a service's name and one line."""
    cursors: dict[str, int | None] = dict.fromkeys(session.records(only))
    unfinished = dict.fromkeys(cursors, "")
    while True:
        for name, cursor in cursors.items():
            chunk = session.ask.log(name, lines, cursor)
            *whole, unfinished[name] = (unfinished[name] + chunk.text).split("\n")
            cursors[name] = chunk.cursor
            for line in whole:
                write(name, line)
        if not (follow and cursors):
            return
        time.sleep(POLL_SECONDS)
