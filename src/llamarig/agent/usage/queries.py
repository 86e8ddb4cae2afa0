"""Reads the database of requests. An empty `person` or `model` stands for all."""

import dataclasses
import datetime
import sqlite3
from pathlib import Path

from llamarig.agent.usage import requests
from llamarig.protocol.usage import LEFT, DayTotal, Request

SUMS = "sum(requests), sum(errors), sum(uncounted), sum(prompt_tokens), sum(cached_tokens), sum(completion_tokens)"
IS_MEANT = ":person IN ('', person) AND :model IN ('', model)"

# Whole days, less what came before `since` on the first. So no more than one day's requests are read.
TOTALS = f"""
SELECT day, person, model, {SUMS} FROM (
    SELECT day, person, model, requests, errors, uncounted, prompt_tokens, cached_tokens, completion_tokens
    FROM days WHERE day >= :day
    UNION ALL
    SELECT :day, person, model, -count(*), -sum(status >= 400 AND status != {LEFT}), -sum(prompt_tokens IS NULL),
        -ifnull(sum(prompt_tokens), 0), -ifnull(sum(cached_tokens), 0), -ifnull(sum(completion_tokens), 0)
    FROM requests INDEXED BY requests_by_time WHERE at >= :midnight AND at < :since GROUP BY person, model
) WHERE {IS_MEANT} GROUP BY day, person, model HAVING sum(requests) > 0
"""


def totals(database: sqlite3.Connection, since: float, person: str = "", model: str = "") -> list[DayTotal]:
    """Where the first day's single requests are no longer kept, it counts whole."""
    day = datetime.date.fromtimestamp(since)
    midnight = datetime.datetime.combine(day, datetime.time()).timestamp()
    asked = {"day": day.isoformat(), "midnight": midnight, "since": since, "person": person, "model": model}
    return [DayTotal(*row) for row in database.execute(TOTALS, asked)]


def recent(database: sqlite3.Connection, count: int, since: float, person: str = "", model: str = "") -> list[Request]:
    """The newest first, after all that are in progress."""
    begun = [each.request for each in requests.unfinished(database).values()]
    in_progress = [each for each in begun if person in ("", each.person) and model in ("", each.model)]
    columns = ", ".join(each.name for each in dataclasses.fields(Request))
    by_index = "person = :person AND" if person else ""
    ended = database.execute(
        f"SELECT {columns} FROM requests WHERE {by_index} at >= :since AND {IS_MEANT} ORDER BY at DESC LIMIT :count",
        {"since": since, "person": person, "model": model, "count": count},
    )
    return [*sorted(in_progress, key=lambda each: -each.at), *(Request(*row) for row in ended)]


def days_by_origin(database: sqlite3.Connection) -> dict[str, list[DayTotal]]:
    found: dict[str, list[DayTotal]] = {}
    for day, person, model, origin, *counts in database.execute("SELECT * FROM days"):
        found.setdefault(origin, []).append(DayTotal(day, person, model, *counts))
    return found


def add_days(database: sqlite3.Connection, saved: dict[str, list[DayTotal]]) -> bool:
    """Those that it lacks, or has less of. Says whether there were any."""
    rows = database.execute("SELECT requests, day, person, model, origin FROM days")
    known = {tuple(key): count for count, *key in rows}
    lacking = [
        (each.day, each.person, each.model, origin, *dataclasses.astuple(each)[3:])
        for origin, days in saved.items()
        for each in days
        if each.requests > known.get((each.day, each.person, each.model, origin), 0)
    ]
    database.executemany("REPLACE INTO days VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", lacking)
    return bool(lacking)


def add_requests(database: sqlite3.Connection, other: Path) -> None:
    """Copies the single requests that it lacks from another database."""
    database.execute("ATTACH ? AS other", (str(other),))
    database.execute("INSERT INTO main.requests SELECT * FROM other.requests EXCEPT SELECT * FROM main.requests")
