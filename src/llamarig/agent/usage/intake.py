"""Takes what HAProxy has spooled into the database, each line once. Their form is in `gateway/haproxy/spool.lua`."""

import contextlib
import dataclasses
import datetime
import sqlite3
import time
from dataclasses import dataclass
from pathlib import Path

from llamarig.agent.system.processes import Process
from llamarig.common import times, wire
from llamarig.protocol.gateway import USAGE_SPOOLS
from llamarig.protocol.usage import KEPT_DAYS, LEFT, Request

SPOOL_SECONDS = 2 * 3600  # HAProxy writes to each for an hour
LOST = 502  # the status of a request whose worker died
CLOCK_SLACK_SECONDS = 60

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
    worker: int
    queued: float = 0  # when it had all arrived


def catch_up(database: sqlite3.Connection, folder: Path) -> None:
    before = dict(database.execute("SELECT id, record FROM unfinished"))
    unfinished = {name: wire.loads(Unfinished, record) for name, record in before.items()}
    orphans = [name for name, each in unfinished.items() if not _has_its_worker(each)]  # these have written their last
    bytes_read = dict(database.execute("SELECT name, bytes_read FROM spools"))
    spools = sorted(folder.glob(USAGE_SPOOLS))
    with database:
        for spool in spools:
            _read(database, spool, bytes_read.get(spool.name, 0), unfinished)
        for name in unfinished.keys() & orphans:
            _store(database, dataclasses.replace(unfinished.pop(name).request, status=LOST))
        after = {name: wire.dumps(each) for name, each in unfinished.items()}
        database.executemany("DELETE FROM unfinished WHERE id = ?", [(name,) for name in before.keys() - after.keys()])
        database.executemany("REPLACE INTO unfinished VALUES (?, ?)", after.items() - before.items())
        gone = bytes_read.keys() - {spool.name for spool in spools}
        database.executemany("DELETE FROM spools WHERE name = ?", [(name,) for name in gone])
        database.execute("DELETE FROM requests WHERE at < ?", (time.time() - KEPT_DAYS * times.DAY,))
    for spool in spools:
        if time.time() - spool.stat().st_mtime > SPOOL_SECONDS:
            spool.unlink()


def _has_its_worker(each: Unfinished) -> bool:
    """After a reboot, another process may have its number."""
    worker = Process.find(each.worker)
    return bool(worker and worker.uptime + CLOCK_SLACK_SECONDS > time.time() - each.request.at)


def _read(database: sqlite3.Connection, spool: Path, start: int, unfinished: dict[str, Unfinished]) -> None:
    end = start if start <= spool.stat().st_size else 0  # or it was deleted, and begun again
    with spool.open("rb") as file:
        file.seek(end)
        for line in file:
            if not line.endswith(b"\n"):
                break
            end += len(line)
            with contextlib.suppress(ValueError):  # a full disk tore it
                _take(database, line.decode().rstrip("\n").split("\t"), unfinished)
    if end != start:
        database.execute("REPLACE INTO spools VALUES (?, ?)", (spool.name, end))


def _take(database: sqlite3.Connection, fields: list[str], unfinished: dict[str, Unfinished]) -> None:
    match fields:
        case ["begin", name, at, person, address, path, worker]:
            unfinished[name] = Unfinished(Request(float(at), person, address, path), int(worker))
        case ["route", name, at, model, host] if name in unfinished:
            each = unfinished[name]
            each.queued = each.queued or float(at)
            waited = round(float(at) - each.queued, 3) if host else None
            each.request = dataclasses.replace(each.request, model=model, host=host or None, waited=waited)
        case ["end", name, at, *outcome] if name in unfinished:
            _store(database, _ended(unfinished.pop(name), float(at), outcome))


def _ended(each: Unfinished, at: float, outcome: list[str]) -> Request:
    request = each.request
    status, prompt, cached, completion, first_token, speed = outcome
    was_refused = 400 <= int(status) < LEFT
    without_counts = 0 if was_refused or not request.host else None
    return dataclasses.replace(
        request,
        status=int(status),
        waited=round(at - each.queued, 3) if each.queued and not request.host else request.waited,
        first_token=round(max(0, float(first_token) - request.at), 3) if first_token else None,
        seconds=round(at - request.at, 3),
        prompt_tokens=int(prompt) if prompt else without_counts,
        cached_tokens=int(cached) if cached else without_counts,
        completion_tokens=int(completion) if completion else without_counts,
        tokens_per_second=round(float(speed), 1) if speed else None,
    )


def _store(database: sqlite3.Connection, request: Request) -> None:
    columns = vars(request)
    database.execute(
        f"INSERT INTO requests ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})", [*columns.values()]
    )
    day = datetime.date.fromtimestamp(request.at).isoformat()
    tokens = (request.prompt_tokens or 0, request.cached_tokens or 0, request.completion_tokens or 0)
    is_uncounted = request.prompt_tokens is None
    database.execute(ADD_TO_DAY, (day, request.person, request.model, request.is_error, is_uncounted, *tokens))
