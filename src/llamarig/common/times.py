"""Lengths and points of time, as people type them."""

import contextlib
import datetime
import re
import time
from dataclasses import dataclass

from llamarig.common.errors import InputError

DAY = 86400
UNIT_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": DAY, "w": 7 * DAY}
LONGEST_DAYS = 365
PART = r"(\d+(?:\.\d+)?) *(min|[smhdw]) *"


@dataclass(frozen=True)
class Window:
    """A part of each day, by this machine's clock. It may reach past midnight."""

    start: datetime.time
    end: datetime.time

    @staticmethod
    def as_typed(typed: str) -> "Window":
        start, _, end = typed.replace("\N{EN DASH}", "-").partition("-")
        opens, closes = time_of_day(start), time_of_day(end)
        if opens is None or closes is None or opens == closes:
            raise InputError(f"--between cannot be '{typed}'.", "Give two different times of day, as in 02:00-06:00.")
        return Window(opens, closes)

    @property
    def minutes(self) -> int:
        return (60 * (self.end.hour - self.start.hour) + self.end.minute - self.start.minute) % (DAY // 60)

    def has(self, moment: datetime.time) -> bool:
        return self.start <= moment < self.end if self.start < self.end else not self.end <= moment < self.start

    def opens_in(self) -> float:
        """Seconds; 0 while it is open."""
        return 0 if self.has(datetime.datetime.now().time()) else seconds_until(self.start)

    def closes_in(self) -> float:
        """Seconds; 0 while it is closed."""
        return 0 if self.opens_in() else seconds_until(self.end)

    def __str__(self) -> str:
        """Worded to follow "between"."""
        return f"{self.start:%H:%M} and {self.end:%H:%M}"


def time_of_day(typed: str) -> datetime.time | None:
    found = re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)", typed.strip(), re.ASCII)
    return datetime.time(int(found[1]), int(found[2])) if found else None


def seconds_until(clock: datetime.time, weekday: int | None = None) -> float:
    """Until this machine's clock next shows that, on any day or on that one. Monday is 0."""
    now = datetime.datetime.now()
    moments = (datetime.datetime.combine(now.date() + datetime.timedelta(days=days), clock) for days in range(8))
    return next(each for each in moments if each > now and weekday in (None, each.weekday())).timestamp() - time.time()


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
