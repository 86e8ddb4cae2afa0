"""Reads the database of requests. An empty `person` or `model` stands for all."""

import dataclasses
import datetime
import sqlite3
from pathlib import Path

from llamarig.agent.usage import requests
from llamarig.protocol.usage import CLIENT_LEFT, DayTotal, Request

SUMS = "sum(requests), sum(errors), sum(uncounted), sum(prompt_tokens), sum(cached_tokens), sum(completion_tokens)"
FILTER = ":person IN ('', person) AND :model IN ('', model)"

# Whole days, minus the first day's requests before `since`. So at most one day's requests are read.
TOTALS = f"""
SELECT day, person, model, {SUMS} FROM (
    SELECT day, person, model, requests, errors, uncounted, prompt_tokens, cached_tokens, completion_tokens
    FROM days WHERE day >= :day
    UNION ALL
    SELECT :day, person, model, -count(*), -sum(status >= 400 AND status != {CLIENT_LEFT}), -sum(prompt_tokens IS NULL),
        -ifnull(sum(prompt_tokens), 0), -ifnull(sum(cached_tokens), 0), -ifnull(sum(completion_tokens), 0)
    FROM requests INDEXED BY requests_by_time WHERE at >= :midnight AND at < :since GROUP BY person, model
) WHERE {FILTER} GROUP BY day, person, model HAVING sum(requests) > 0
"""


def totals(database: sqlite3.Connection, since: float, person: str = "", model: str = "") -> list[DayTotal]:
    """Returns the daily totals since that time. The first day counts whole if its requests are no longer kept."""
    day = datetime.date.fromtimestamp(since)
    midnight = datetime.datetime.combine(day, datetime.time()).timestamp()
    params = {"day": day.isoformat(), "midnight": midnight, "since": since, "person": person, "model": model}
    return [DayTotal(*row) for row in database.execute(TOTALS, params)]


def recent(database: sqlite3.Connection, count: int, since: float, person: str = "", model: str = "") -> list[Request]:
    """Returns the requests in progress and then the finished ones, newest first."""
    begun = [entry.request for entry in requests.unfinished(database).values()]
    in_progress = [request for request in begun if person in ("", request.person) and model in ("", request.model)]
    columns = ", ".join(field.name for field in dataclasses.fields(Request))
    by_index = "person = :person AND" if person else ""
    ended = database.execute(
        f"SELECT {columns} FROM requests WHERE {by_index} at >= :since AND {FILTER} ORDER BY at DESC LIMIT :count",
        {"since": since, "person": person, "model": model, "count": count},
    )
    return [*sorted(in_progress, key=lambda request: -request.at), *(Request(*row) for row in ended)]


def days_by_origin(database: sqlite3.Connection) -> dict[str, list[DayTotal]]:
    days: dict[str, list[DayTotal]] = {}
    for day, person, model, origin, *counts in database.execute("SELECT * FROM days"):
        days.setdefault(origin, []).append(DayTotal(day, person, model, *counts))
    return days


def add_days(database: sqlite3.Connection, saved: dict[str, list[DayTotal]]) -> bool:
    """Stores the saved totals that are missing here, or higher than those here. Returns whether there were any."""
    rows = database.execute("SELECT requests, day, person, model, origin FROM days")
    stored = {tuple(key): count for count, *key in rows}
    missing = [
        (total.day, total.person, total.model, origin, *dataclasses.astuple(total)[3:])
        for origin, days in saved.items()
        for total in days
        if total.requests > stored.get((total.day, total.person, total.model, origin), 0)
    ]
    database.executemany("REPLACE INTO days VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", missing)
    return bool(missing)


def add_requests(database: sqlite3.Connection, other: Path) -> None:
    """Copies the missing requests from another database."""
    database.execute("ATTACH ? AS other", (str(other),))
    database.execute("INSERT INTO main.requests SELECT * FROM other.requests EXCEPT SELECT * FROM main.requests")
