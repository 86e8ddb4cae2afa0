"""Lengths and points of time, as people type them."""

import contextlib
import datetime
import re
import time

from llamarig.common.errors import InputError

DAY = 86400
UNIT_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": DAY, "w": 7 * DAY}
LONGEST_DAYS = 365
PART = r"(\d+(?:\.\d+)?) *(min|[smhdw]) *"


def seconds_in(duration: str | None) -> float:
    """Of a duration such as 3h, 90m or 1h30m. 0 for None."""
    if duration is None:
        return 0
    seconds = _length_of(duration)
    if not 0 < seconds <= LONGEST_DAYS * DAY:
        raise InputError(
            f"'{duration}' is not a length of time between a second and {LONGEST_DAYS} days.",
            "Give a number with its unit, as in 45m, 3h, 1h30m or 2d.",
        )
    return seconds


def in_words(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def since(typed: str | None) -> float:
    """When that was, by this machine's clock: a while ago, a day, or the latest such time of day. 0 for None."""
    if typed is None:
        return 0
    text = typed.strip().lower()
    if seconds := _length_of(text):
        return max(1, time.time() - seconds)
    if not (found := _point_in(text)):
        raise InputError(
            f"--since cannot be '{typed}'.", "Give 2h, 7d, today, yesterday, 21:00, 2027-01-31 or '2027-01-31 21:00'."
        )
    if found > datetime.datetime.now().astimezone():
        raise InputError(f"{typed} is in the future.", "Give an earlier time.")
    return max(1, found.timestamp())


def _length_of(duration: str) -> float:
    """0 for what is none."""
    text = duration.strip().lower()
    if not re.fullmatch(f"({PART})+", text):
        return 0
    return sum(float(count) * UNIT_SECONDS[unit] for count, unit in re.findall(PART, text))


def _point_in(text: str) -> datetime.datetime | None:
    now = datetime.datetime.now()
    yesterday = now.date() - datetime.timedelta(days=1)
    text = text.replace("today", str(now.date())).replace("yesterday", str(yesterday))
    with contextlib.suppress(ValueError, OverflowError):
        if re.fullmatch(r"\d?\d:\d\d", text):
            clock = datetime.time.fromisoformat(text.zfill(5))
            return datetime.datetime.combine(now.date() if clock <= now.time() else yesterday, clock).astimezone()
        return datetime.datetime.fromisoformat(text.upper()).astimezone()
    return None
