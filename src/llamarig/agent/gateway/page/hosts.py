"""Each host's latest snapshot, and the errands that it has yet to take. It is all in memory."""

import asyncio
import dataclasses
import math
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from llamarig.common.errors import RigError
from llamarig.protocol.page import Errand, Snapshot
from llamarig.protocol.timeline import Event

WATCHED_SECONDS = 6  # after the last look of an admin
SILENT_SECONDS = 20
TAKE_SECONDS = 8  # for a host to take an errand


@dataclass
class Heard:
    snapshot: Snapshot
    timeline: list[Event]
    at: float = 0

    @property
    def is_silent(self) -> bool:
        return time.time() - self.at > SILENT_SECONDS


class Hosts:
    def __init__(self, wake_polls: Callable[[], None]) -> None:
        self.heard: dict[str, Heard] = {}
        self._wake_polls = wake_polls
        self._errands: dict[str, list[Errand]] = defaultdict(list)  # by host
        self._looked_at = -math.inf

    def hear(self, host: str, snapshot: Snapshot | None) -> None:
        """What a snapshot leaves out stays as it was."""
        before = self.heard.get(host)
        if snapshot:
            timeline, version = snapshot.timeline, snapshot.timeline_version
            if timeline is None:
                timeline, version = (before.timeline, before.snapshot.timeline_version) if before else ([], "")
            gauges = snapshot.gauges or (before.snapshot.gauges if before else None)
            kept = dataclasses.replace(snapshot, gauges=gauges, timeline=None, timeline_version=version)
            self.heard[host] = Heard(kept, timeline)
        if host in self.heard:
            self.heard[host].at = time.time()

    def version(self, host: str) -> str | None:
        return self.heard[host].snapshot.timeline_version if host in self.heard else None

    @property
    def is_watched(self) -> bool:
        return time.monotonic() - self._looked_at < WATCHED_SECONDS

    def note_look(self) -> None:
        self._looked_at = time.monotonic()
        self._wake_polls()

    def untaken(self, host: str) -> list[Errand]:
        taken = [outcome.errand for outcome in self.heard[host].snapshot.outcomes] if host in self.heard else []
        return [errand for errand in self._errands[host] if errand not in taken]

    async def send(self, host: str, errand: Errand) -> None:
        """One that the host does not take at once is dropped, so that none is carried out hours later."""
        self._errands[host].append(errand)
        self._wake_polls()
        deadline = time.monotonic() + TAKE_SECONDS
        try:
            while errand in self.untaken(host):
                if time.monotonic() > deadline:
                    raise RigError(f"{host} did not answer within {TAKE_SECONDS} s.", "`status` says more.")
                await asyncio.sleep(0.05)
        finally:
            self._errands[host].remove(errand)
