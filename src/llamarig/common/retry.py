"""Retries requests to a web server after transient errors, with backoff and a time limit."""

import contextlib
import email.utils
import re
import time
from collections.abc import Callable
from typing import Protocol, TypeVar

from llamarig.common import times

# 511 comes from a captive portal. Those from 520 on come from Cloudflare, which is in front of some mirrors.
WORTH_RETRYING = (408, 425, 429, 500, 502, 503, 504, 511, 520, 521, 522, 523, 524)
FIRST_PAUSE = 0.5
LONGEST_PAUSE = 15
QUIET_SECONDS = 5

T = TypeVar("T")


class Headers(Protocol):
    def get(self, name: str, default: str, /) -> str: ...


class TransientError(Exception):
    """A failure that a retry may cure. Its text is a clause, such as "the Hub answers 503"."""

    def __init__(self, cause: str, retry_after: float = 0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


def raise_if_transient(server: str, status: int, headers: Headers) -> None:
    if status in WORTH_RETRYING:
        raise TransientError(f"{server} answers {status}", _retry_after(status, headers))
    if status in (200, 206) and headers.get("Content-Type", "").lower().startswith("text/html"):
        raise TransientError(f"a web page came in place of {server}'s answer, as from a captive portal")


def _retry_after(status: int, headers: Headers) -> float:
    """Returns the seconds that the server asks us to wait, or 0."""
    header = headers.get("Retry-After", "").strip()
    if header.isdecimal():
        return float(header)
    with contextlib.suppress(ValueError, OverflowError):
        return max(0, email.utils.parsedate_to_datetime(header).timestamp() - time.time())
    # Every answer of the Hub says when its window ends. That is the reason for a 429 only if no requests are left.
    window = re.search(r"\br=0;\s*t=(\d+)", headers.get("RateLimit", ""))
    return float(window[1]) if window and status == 429 else 0


class Backoff:
    """Waits between attempts, for longer each time, until a time limit."""

    def __init__(self, seconds: float, seconds_if_asked: float, show: Callable[[str], None]) -> None:
        """Takes two limits. The second applies if the server itself has asked us to wait."""
        self._seconds = seconds
        self._retry_after_seconds = seconds_if_asked
        self._show = show
        self.reset()

    def reset(self) -> None:
        """Restarts the time limit and the backoff, after something has worked."""
        self._since = time.monotonic()
        self._pause = FIRST_PAUSE

    def retry(self, attempt: Callable[[], T]) -> T:
        """Calls `attempt` until it works, or until the time is up."""
        while True:
            try:
                return attempt()
            except TransientError as error:
                self.wait(error)

    def wait(self, error: TransientError) -> None:
        """Sleeps until the next attempt is due. Raises TransientError if the time is up."""
        limit = self._retry_after_seconds if error.retry_after else self._seconds
        waited = time.monotonic() - self._since
        if waited >= limit:
            raise TransientError(f"{error}, and nothing has come for {times.format_duration(waited)}")
        if waited + error.retry_after > limit:
            raise TransientError(f"{error}, and asks to be left alone for {times.format_duration(error.retry_after)}")
        pause = error.retry_after or min(self._pause, limit - waited)
        self._pause = min(LONGEST_PAUSE, 2 * self._pause)
        requested = f" {times.format_duration(pause)}" if error.retry_after > 1 else ""
        if requested or waited + pause > QUIET_SECONDS:
            self._show(f"waiting{requested}, as {error}; it tries for up to {times.format_duration(limit)}")
        time.sleep(pause)
