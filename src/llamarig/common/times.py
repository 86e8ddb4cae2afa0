"""Parses and formats durations and times, as people type them."""

import contextlib
import datetime
import re
import time
from dataclasses import dataclass

from llamarig.common.errors import InputError

DAY = 86400
UNIT_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": DAY, "w": 7 * DAY}
LONGEST_DAYS = 365
DURATION_PART = r"(\d+(?:\.\d+)?) *(min|[smhdw]) *"


@dataclass(frozen=True)
class Window:
    """A part of each day, by this machine's clock. It may reach past midnight."""

    start: datetime.time
    end: datetime.time

    @staticmethod
    def parse(typed: str) -> "Window":
        start, _, end = typed.replace("\N{EN DASH}", "-").partition("-")
        opens, closes = parse_time_of_day(start), parse_time_of_day(end)
        if opens is None or closes is None or opens == closes:
            raise InputError(f"--between cannot be '{typed}'.", "Give two different times of day, as in 02:00-06:00.")
        return Window(opens, closes)

    @property
    def minutes(self) -> int:
        return (60 * (self.end.hour - self.start.hour) + self.end.minute - self.start.minute) % (DAY // 60)

    def contains(self, moment: datetime.time) -> bool:
        return self.start <= moment < self.end if self.start < self.end else not self.end <= moment < self.start

    def opens_in(self) -> float:
        """Returns the seconds until it opens, or 0 while it is open."""
        return 0 if self.contains(datetime.datetime.now().time()) else seconds_until(self.start)

    def closes_in(self) -> float:
        """Returns the seconds until it closes, or 0 while it is closed."""
        return 0 if self.opens_in() else seconds_until(self.end)

    def __str__(self) -> str:
        """Returns the two times, worded to follow "between"."""
        return f"{self.start:%H:%M} and {self.end:%H:%M}"


def parse_time_of_day(typed: str) -> datetime.time | None:
    match = re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)", typed.strip(), re.ASCII)
    return datetime.time(int(match[1]), int(match[2])) if match else None


def seconds_until(clock: datetime.time, weekday: int | None = None) -> float:
    """Returns the seconds until this machine's clock next shows that time, on any day or on `weekday` (Monday is 0)."""
    now = datetime.datetime.now()
    moments = (datetime.datetime.combine(now.date() + datetime.timedelta(days=days), clock) for days in range(8))
    return (
        next(moment for moment in moments if moment > now and weekday in (None, moment.weekday())).timestamp()
        - time.time()
    )


def parse_duration(duration: str | None) -> float:
    """Parses a duration such as 3h, 90m or 1h30m into seconds. Returns 0 for None."""
    if duration is None:
        return 0
    seconds = _duration_seconds(duration)
    if not 0 < seconds <= LONGEST_DAYS * DAY:
        raise InputError(
            f"'{duration}' is not a length of time between a second and {LONGEST_DAYS} days.",
            "Give a number with its unit, as in 45m, 3h, 1h30m or 2d.",
        )
    return seconds


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def parse_since(typed: str | None) -> float:
    """Parses --since into a timestamp: a duration ago, a date, or the latest such time of day. Returns 0 for None."""
    if typed is None:
        return 0
    text = typed.strip().lower()
    if seconds := _duration_seconds(text):
        return max(1, time.time() - seconds)
    if not (moment := _parse_moment(text)):
        raise InputError(
            f"--since cannot be '{typed}'.", "Give 2h, 7d, today, yesterday, 21:00, 2027-01-31 or '2027-01-31 21:00'."
        )
    if moment > datetime.datetime.now().astimezone():
        raise InputError(f"{typed} is in the future.", "Give an earlier time.")
    return max(1, moment.timestamp())


def _duration_seconds(duration: str) -> float:
    """Returns the seconds in a duration, or 0 if the text is not one."""
    text = duration.strip().lower()
    if not re.fullmatch(f"({DURATION_PART})+", text):
        return 0
    return sum(float(count) * UNIT_SECONDS[unit] for count, unit in re.findall(DURATION_PART, text))


def _parse_moment(text: str) -> datetime.datetime | None:
    now = datetime.datetime.now()
    yesterday = now.date() - datetime.timedelta(days=1)
    text = text.replace("today", str(now.date())).replace("yesterday", str(yesterday))
    with contextlib.suppress(ValueError, OverflowError):
        if re.fullmatch(r"\d?\d:\d\d", text):
            clock = datetime.time.fromisoformat(text.zfill(5))
            return datetime.datetime.combine(now.date() if clock <= now.time() else yesterday, clock).astimezone()
        return datetime.datetime.fromisoformat(text.upper()).astimezone()
    return None
