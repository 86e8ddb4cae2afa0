"""Imports the spool files of the HAProxy that was the gateway before 0.2.0, each line once.

A line has a kind, the request's ID and the time, separated by tabs, and then:

    begin   person, address, path, and the PID of HAProxy's worker
    route   model, and its host once it has a slot
    end     status, prompt, cached and completion tokens, the time of the first token, tokens a second
"""

import contextlib
import dataclasses
import sqlite3
from pathlib import Path

from llamarig.agent.store.rig import Rig
from llamarig.agent.system import processes
from llamarig.agent.usage import requests
from llamarig.agent.usage.requests import Unfinished
from llamarig.protocol import migrations
from llamarig.protocol.names import GATEWAY_FOLDER
from llamarig.protocol.usage import CLIENT_LEFT, Request


def import_spools(database: sqlite3.Connection, rig: Rig) -> None:
    """Imports the spools' new lines. Deletes the spools once that HAProxy has ended."""
    if not any((rig.root / GATEWAY_FOLDER).glob(migrations.HAPROXY_SPOOLS)):
        return
    has_ended = not any(process.folder == str(rig.root) for process in processes.running("haproxy"))
    spools = sorted((rig.root / GATEWAY_FOLDER).glob(migrations.HAPROXY_SPOOLS))
    bytes_read = dict(database.execute("SELECT name, bytes_read FROM spools"))
    with database:
        unfinished = {name: entry for name, entry in requests.unfinished(database).items() if not entry.process}
        for spool in spools:
            _read(database, spool, bytes_read.get(spool.name, 0), unfinished)
        for name, entry in unfinished.items():
            (requests.mark_lost if has_ended else requests.store)(database, name, entry)
    for spool in spools if has_ended else ():
        spool.unlink()
        with database:
            database.execute("DELETE FROM spools WHERE name = ?", (spool.name,))


def _read(database: sqlite3.Connection, spool: Path, start: int, unfinished: dict[str, Unfinished]) -> None:
    end = start if start <= spool.stat().st_size else 0  # a shorter file was deleted and begun again
    with spool.open("rb") as file:
        file.seek(end)
        for line in file:
            if not line.endswith(b"\n"):
                break
            end += len(line)
            with contextlib.suppress(ValueError):  # a full disk may have cut the line short
                _import_line(database, line.decode().rstrip("\n").split("\t"), unfinished)
    if end != start:
        database.execute("REPLACE INTO spools VALUES (?, ?)", (spool.name, end))


def _import_line(database: sqlite3.Connection, fields: list[str], unfinished: dict[str, Unfinished]) -> None:
    match fields:
        case ["begin", name, at, person, address, path, _]:
            unfinished[name] = Unfinished(Request(float(at), person, address, path))
        case ["route", name, at, model, host] if name in unfinished:
            entry = unfinished[name]
            entry.queued = entry.queued or float(at)
            waited = round(float(at) - entry.queued, 3) if host else None
            entry.request = dataclasses.replace(entry.request, model=model, host=host or None, waited=waited)
        case ["end", name, at, *outcome] if name in unfinished:
            requests.store(database, name, Unfinished(_ended(unfinished[name], float(at), outcome)))
            del unfinished[name]


def _ended(entry: Unfinished, at: float, outcome: list[str]) -> Request:
    request = entry.request
    status, prompt, cached, completion, first_token, speed = outcome
    was_refused = 400 <= int(status) < CLIENT_LEFT
    without_counts = 0 if was_refused or not request.host else None
    return dataclasses.replace(
        request,
        status=int(status),
        waited=round(at - entry.queued, 3) if entry.queued and not request.host else request.waited,
        first_token=round(max(0, float(first_token) - request.at), 3) if first_token else None,
        seconds=round(at - request.at, 3),
        prompt_tokens=int(prompt) if prompt else without_counts,
        cached_tokens=int(cached) if cached else without_counts,
        completion_tokens=int(completion) if completion else without_counts,
        tokens_per_second=round(float(speed), 1) if speed else None,
    )
