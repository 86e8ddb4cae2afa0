"""Each host's latest snapshot, and the errands that it has yet to take. It is all in memory."""

import dataclasses
import threading
import time
from dataclasses import dataclass, field

from llamarig.common.errors import RigError
from llamarig.protocol.page import IDLE_HOLD_SECONDS, Errand, Reply, Snapshot
from llamarig.protocol.timeline import Event

WATCHED_HOLD_SECONDS = 2
WATCHED_SECONDS = 6  # after the last look of an admin
SILENT_SECONDS = IDLE_HOLD_SECONDS + 10
TAKE_SECONDS = 8  # for a host to take an errand


@dataclass
class Heard:
    snapshot: Snapshot
    at: float
    timeline: list[Event] = field(default_factory=list)

    @property
    def is_silent(self) -> bool:
        return time.time() - self.at > SILENT_SECONDS


class Hosts:
    def __init__(self) -> None:
        self.heard: dict[str, Heard] = {}
        self._errands: dict[str, list[Errand]] = {}  # by host
        self._looked_at = -float("inf")
        self._changed = threading.Condition()

    def hear(self, host: str, snapshot: Snapshot) -> Reply:
        """Holds the answer until the host should send its next."""
        with self._changed:
            version = self._keep(host, snapshot)
            self._changed.notify_all()
            had_no_gauges = snapshot.gauges is None

            def has_news() -> bool:
                return bool(self._untaken(host)) or (had_no_gauges and self._is_watched())

            if version == snapshot.timeline_version:
                self._changed.wait_for(has_news, WATCHED_HOLD_SECONDS if self._is_watched() else IDLE_HOLD_SECONDS)
            return Reply(self._untaken(host), self._is_watched(), version)

    def note_look(self) -> None:
        with self._changed:
            self._looked_at = time.monotonic()
            self._changed.notify_all()

    def send(self, host: str, errand: Errand) -> None:
        """One that the host does not take at once is dropped, so that none is carried out hours later."""
        with self._changed:
            self._errands.setdefault(host, []).append(errand)
            self._changed.notify_all()
            is_taken = self._changed.wait_for(lambda: errand not in self._untaken(host), TAKE_SECONDS)
            self._errands[host].remove(errand)
        if not is_taken:
            raise RigError(f"{host} did not answer within {TAKE_SECONDS} s.", "`status` says more.")

    def _keep(self, host: str, snapshot: Snapshot) -> str:
        """Returns the version of the timeline that it now has."""
        before = self.heard.get(host)
        timeline, version = snapshot.timeline, snapshot.timeline_version
        if timeline is None:
            timeline, version = (before.timeline, before.snapshot.timeline_version) if before else ([], "")
        gauges = snapshot.gauges or (before.snapshot.gauges if before else None)
        kept = dataclasses.replace(snapshot, gauges=gauges, timeline=None, timeline_version=version)
        self.heard[host] = Heard(kept, time.time(), timeline)
        return version

    def _untaken(self, host: str) -> list[Errand]:
        taken = [outcome.errand for outcome in self.heard[host].snapshot.outcomes] if host in self.heard else []
        return [errand for errand in self._errands.get(host, []) if errand not in taken]

    def _is_watched(self) -> bool:
        return time.monotonic() - self._looked_at < WATCHED_SECONDS
