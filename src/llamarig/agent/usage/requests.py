"""Writes requests to the database. Those in progress are in a separate table, with the process that serves them."""

import dataclasses
import datetime
import sqlite3
import time
from dataclasses import dataclass

from llamarig.agent.system.processes import Process
from llamarig.common import times, wire
from llamarig.protocol.usage import KEPT_DAYS, Request

LOST = 502  # the status of a request whose gateway died

ADD_TO_DAY = """
INSERT INTO days VALUES (?, ?, ?, (SELECT name FROM origin), 1, ?, ?, ?, ?, ?)
ON CONFLICT (day, person, model, origin) DO UPDATE SET
    requests = requests + 1,
    errors = errors + excluded.errors,
    uncounted = uncounted + excluded.uncounted,
    prompt_tokens = prompt_tokens + excluded.prompt_tokens,
    cached_tokens = cached_tokens + excluded.cached_tokens,
    completion_tokens = completion_tokens + excluded.completion_tokens
"""


@dataclass
class Unfinished:
    request: Request
    process: str = ""  # the process's identity; empty for a request from HAProxy's spools
    queued: float = 0  # only for the spools: when the request had fully arrived


def unfinished(database: sqlite3.Connection) -> dict[str, Unfinished]:
    return {name: wire.loads(Unfinished, record) for name, record in database.execute("SELECT * FROM unfinished")}


def store(database: sqlite3.Connection, name: str, latest: Unfinished | None) -> None:
    """Stores a request's current state. None discards the request."""
    if latest and latest.request.status is None:
        database.execute("REPLACE INTO unfinished VALUES (?, ?)", (name, wire.dumps(latest)))
        return
    database.execute("DELETE FROM unfinished WHERE id = ?", (name,))
    if latest:
        add(database, latest.request)


def add(database: sqlite3.Connection, request: Request) -> None:
    columns = vars(request)
    database.execute(
        f"INSERT INTO requests ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})", [*columns.values()]
    )
    day = datetime.date.fromtimestamp(request.at).isoformat()
    tokens = (request.prompt_tokens or 0, request.cached_tokens or 0, request.completion_tokens or 0)
    is_uncounted = request.prompt_tokens is None
    database.execute(ADD_TO_DAY, (day, request.person, request.model, request.is_error, is_uncounted, *tokens))


def mark_lost(database: sqlite3.Connection, name: str, lost: Unfinished) -> None:
    store(database, name, Unfinished(dataclasses.replace(lost.request, status=LOST)))


def clean_up(database: sqlite3.Connection) -> None:
    """Marks requests whose gateway has died as lost, and deletes requests that are too old."""
    for name, entry in unfinished(database).items():
        if entry.process and not ((process := Process.from_identity(entry.process)) and process.alive):
            mark_lost(database, name, entry)
    database.execute("DELETE FROM requests WHERE at < ?", (time.time() - KEPT_DAYS * times.DAY,))
