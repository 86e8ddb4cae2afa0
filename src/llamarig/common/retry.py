"""Waits out trouble with a web server, for a stated time."""

import contextlib
import email.utils
import re
import time
from collections.abc import Callable
from typing import Protocol, TypeVar

from llamarig.common import times

# 511 is a captive portal's. Those from 520 are Cloudflare's, in front of some mirrors.
WORTH_RETRYING = (408, 425, 429, 500, 502, 503, 504, 511, 520, 521, 522, 523, 524)
FIRST_PAUSE = 0.5
LONGEST_PAUSE = 15
UNREMARKABLE_SECONDS = 5

T = TypeVar("T")


class Headers(Protocol):
    def get(self, name: str, default: str, /) -> str: ...


class Trouble(Exception):
    """A failure that may pass. Its text is a clause, such as "the Hub answers 503"."""

    def __init__(self, what: str, retry_after: float = 0) -> None:
        super().__init__(what)
        self.retry_after = retry_after


def raise_for_trouble(server: str, status: int, headers: Headers) -> None:
    if status in WORTH_RETRYING:
        raise Trouble(f"{server} answers {status}", _retry_after(status, headers))
    if status in (200, 206) and headers.get("Content-Type", "").lower().startswith("text/html"):
        raise Trouble(f"a web page came in place of {server}'s answer, as from a captive portal")


def _retry_after(status: int, headers: Headers) -> float:
    asked = headers.get("Retry-After", "").strip()
    if asked.isdecimal():
        return float(asked)
    with contextlib.suppress(ValueError, OverflowError):
        return max(0, email.utils.parsedate_to_datetime(asked).timestamp() - time.time())
    # Every answer of the Hub says when its window ends. That is the reason for a 429 only if no requests are left.
    window = re.search(r"\br=0;\s*t=(\d+)", headers.get("RateLimit", ""))
    return float(window[1]) if window and status == 429 else 0


class Patience:
    def __init__(self, seconds: float, seconds_if_asked: float, show: Callable[[str], None]) -> None:
        """The second limit counts where the server itself has asked us to wait."""
        self._seconds = seconds
        self._seconds_if_asked = seconds_if_asked
        self._show = show
        self.renew()

    def renew(self) -> None:
        """Something has worked."""
        self._since = time.monotonic()
        self._pause = FIRST_PAUSE

    def insist(self, attempt: Callable[[], T]) -> T:
        """Tries until it works, or until the time is up."""
        while True:
            try:
                return attempt()
            except Trouble as trouble:
                self.wait(trouble)

    def wait(self, trouble: Trouble) -> None:
        """Returns when it is time to try again. Raises Trouble when the time is up."""
        limit = self._seconds_if_asked if trouble.retry_after else self._seconds
        waited = time.monotonic() - self._since
        if waited >= limit:
            raise Trouble(f"{trouble}, and nothing has come for {times.in_words(waited)}")
        if waited + trouble.retry_after > limit:
            raise Trouble(f"{trouble}, and asks to be left alone for {times.in_words(trouble.retry_after)}")
        pause = trouble.retry_after or min(self._pause, limit - waited)
        self._pause = min(LONGEST_PAUSE, 2 * self._pause)
        asked = f" {times.in_words(pause)}" if trouble.retry_after > 1 else ""
        if asked or waited + pause > UNREMARKABLE_SECONDS:
            self._show(f"waiting{asked}, as {trouble}; it tries for up to {times.in_words(limit)}")
        time.sleep(pause)
