"""Each host's latest snapshot, and the actions that it has yet to accept. All of it is in memory."""

import asyncio
import dataclasses
import math
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from llamarig.common.errors import RigError
from llamarig.protocol.page import HostAction, Snapshot
from llamarig.protocol.timeline import Event

WATCHED_SECONDS = 6  # after an admin last viewed the page
SILENT_SECONDS = 20
ACCEPT_SECONDS = 8  # for a host to accept an action


@dataclass
class LatestSnapshot:
    snapshot: Snapshot
    timeline: list[Event]
    at: float = 0

    @property
    def is_silent(self) -> bool:
        return time.time() - self.at > SILENT_SECONDS


class Hosts:
    def __init__(self, wake_polls: Callable[[], None]) -> None:
        self.latest: dict[str, LatestSnapshot] = {}
        self._wake_polls = wake_polls
        self._actions: dict[str, list[HostAction]] = defaultdict(list)  # by host
        self._viewed_at = -math.inf

    def receive(self, host: str, snapshot: Snapshot | None) -> None:
        """Stores a host's snapshot. Parts that the snapshot omits keep their previous values."""
        before = self.latest.get(host)
        if snapshot:
            timeline, version = snapshot.timeline, snapshot.timeline_version
            if timeline is None:
                timeline, version = (before.timeline, before.snapshot.timeline_version) if before else ([], "")
            gauges = snapshot.gauges or (before.snapshot.gauges if before else None)
            merged = dataclasses.replace(snapshot, gauges=gauges, timeline=None, timeline_version=version)
            self.latest[host] = LatestSnapshot(merged, timeline)
        if host in self.latest:
            self.latest[host].at = time.time()

    def version(self, host: str) -> str | None:
        return self.latest[host].snapshot.timeline_version if host in self.latest else None

    @property
    def is_watched(self) -> bool:
        return time.monotonic() - self._viewed_at < WATCHED_SECONDS

    def mark_watched(self) -> None:
        self._viewed_at = time.monotonic()
        self._wake_polls()

    def pending(self, host: str) -> list[HostAction]:
        accepted = (
            [outcome.host_action for outcome in self.latest[host].snapshot.outcomes] if host in self.latest else []
        )
        return [action for action in self._actions[host] if action not in accepted]

    async def send(self, host: str, action: HostAction) -> None:
        """Waits for the host to accept an action, or else drops it, so that it cannot be run hours later."""
        self._actions[host].append(action)
        self._wake_polls()
        deadline = time.monotonic() + ACCEPT_SECONDS
        try:
            while action in self.pending(host):
                if time.monotonic() > deadline:
                    raise RigError(f"{host} did not answer within {ACCEPT_SECONDS} s.", "`status` says more.")
                await asyncio.sleep(0.05)
        finally:
            self._actions[host].remove(action)
