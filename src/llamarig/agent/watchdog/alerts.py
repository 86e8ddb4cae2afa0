"""Delivers the alerts and the heartbeat from background threads. An alert is kept until the webhook accepts it."""

import time
from pathlib import Path

from llamarig.agent.store import health_records, journal, outbox
from llamarig.agent.store.rig import Rig
from llamarig.agent.watchdog.threads import SupervisedThread, backoff
from llamarig.common import files
from llamarig.common.background import Background
from llamarig.protocol.spec import WatchdogSettings
from llamarig.protocol.timeline import EventKind

FIRST_PAUSE, MAX_PAUSE = 2, 60  # seconds


class Alerts(SupervisedThread):
    def __init__(self, rig: Rig) -> None:
        super().__init__("deliver its alerts", health_records.log)
        self.settings = WatchdogSettings()
        self._rig = rig
        self._unwritten: dict[Path, str] = {}  # alerts that could not be queued on a full disk
        self._next_beat = 0.0
        self._refusals = 0  # by the webhook, in a row
        self._failures: dict[str, str] = {}  # by channel, as last logged

    def configure(self, settings: WatchdogSettings) -> None:
        if settings != self.settings:
            self.settings = settings
            self.wake()

    def send(self, message: str) -> None:
        """Logs the message, and queues it for the webhook."""
        health_records.log(message)
        if not self.settings.webhook:
            return
        file = outbox.new_file(self._rig)
        try:
            outbox.add(self._rig, file, message)
        except OSError:
            if len(self._unwritten) < outbox.MAX_WAITING:
                self._unwritten[file] = message
        self.wake()

    def announce(self, kind: EventKind, message: str) -> None:
        """Sends the message, and enters it in the host's timeline."""
        self.send(message)
        journal.add(self._rig, kind, "", message)

    def send_heartbeat(self) -> None:
        """Fetches the heartbeat's URL, if that is due."""
        if self.settings.heartbeat and time.monotonic() >= self._next_beat:
            self._next_beat = time.monotonic() + self.settings.heartbeat_every
            Background(lambda: self._log("heartbeat", outbox.send_heartbeat(self._rig, self.settings)))

    def step(self) -> None:
        """Posts the waiting alerts in their order, until one is refused. Other processes queue alerts too."""
        for file in sorted([*outbox.waiting(self._rig), *self._unwritten]) if self.settings.webhook else ():
            message = self._unwritten.get(file) or files.read(file)
            failure = outbox.post(self._rig, self.settings, outbox.text_to_send(file, message)) if message else ""
            self._log("webhook", failure)
            if failure:
                self._refusals += 1
                return
            self._unwritten.pop(file, None)
            file.unlink(missing_ok=True)
        self._refusals = 0

    def interval(self) -> float:
        return backoff(FIRST_PAUSE, self._refusals + 1, MAX_PAUSE)

    def _log(self, channel: str, failure: str) -> None:
        if failure != self._failures.get(channel, ""):
            health_records.log(f"The {channel} fails: {failure}." if failure else f"The {channel} works again.")
        self._failures[channel] = failure
