"""Delivers the alerts and the heartbeat, from threads that nothing waits for. An alert is kept until it is taken."""

import contextlib
import threading
import time
from pathlib import Path

from llamarig.agent.store import health_records, journal, outbox
from llamarig.agent.store.rig import Rig
from llamarig.common import files
from llamarig.protocol.spec import WatchdogSettings
from llamarig.protocol.timeline import EventKind

FIRST_PAUSE, LONGEST_PAUSE = 2, 60  # seconds


class Alerts:
    def __init__(self, rig: Rig) -> None:
        self.settings = WatchdogSettings()
        self._rig = rig
        self._unwritten: dict[Path, str] = {}  # for a full disk, which is when they matter
        self._wake = threading.Event()
        self._next_beat = 0.0
        self._failures: dict[str, str] = {}  # by channel, as last logged
        threading.Thread(target=self._deliver, daemon=True).start()

    def configure(self, settings: WatchdogSettings) -> None:
        if settings != self.settings:
            self.settings = settings
            self._wake.set()

    def send(self, message: str) -> None:
        health_records.log(message)
        if not self.settings.webhook:
            return
        file = outbox.new_file(self._rig)
        try:
            outbox.add(self._rig, file, message)
        except OSError:
            if len(self._unwritten) < outbox.MOST_WAITING:
                self._unwritten[file] = message
        self._wake.set()

    def announce(self, kind: EventKind, message: str) -> None:
        """Sends it, and enters it in the host's timeline."""
        self.send(message)
        journal.add(self._rig, kind, "", message)

    def beat(self) -> None:
        if self.settings.heartbeat and time.monotonic() >= self._next_beat:
            self._next_beat = time.monotonic() + self.settings.heartbeat_every
            threading.Thread(target=self._beat, daemon=True).start()

    def _beat(self) -> None:
        self._log("heartbeat", outbox.beat(self._rig, self.settings))

    def _deliver(self) -> None:
        """Other processes put alerts in the outbox too, so it also looks unasked."""
        pause = FIRST_PAUSE
        while True:
            self._wake.wait(pause)
            self._wake.clear()
            is_empty = False
            with contextlib.suppress(OSError):
                is_empty = not self.settings.webhook or self._empty_the_outbox()
            pause = FIRST_PAUSE if is_empty else min(2 * pause, LONGEST_PAUSE)

    def _empty_the_outbox(self) -> bool:
        """In their order. Says whether all were taken."""
        for file in sorted([*outbox.waiting(self._rig), *self._unwritten]):
            message = self._unwritten.get(file) or files.read(file)
            failure = outbox.post(self._rig, self.settings, outbox.as_sent(file, message)) if message else ""
            self._log("webhook", failure)
            if failure:
                return False
            self._unwritten.pop(file, None)
            file.unlink(missing_ok=True)
        return True

    def _log(self, channel: str, failure: str) -> None:
        if failure != self._failures.get(channel, ""):
            health_records.log(f"The {channel} fails: {failure}." if failure else f"The {channel} works again.")
        self._failures[channel] = failure
