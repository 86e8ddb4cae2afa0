"""Keeps one long poll to a gateway, which carries the states of this host's services there, and their use back."""

import threading
import time

from llamarig.agent.store.rig import Rig
from llamarig.agent.uplink import report
from llamarig.agent.watchdog.alerts import Alerts
from llamarig.agent.watchdog.scheduler import Scheduler
from llamarig.common.errors import RigError
from llamarig.protocol.gateway import Uplink

RETRY_SECONDS = 0.5
LEAST_SECONDS = 0.05  # between two polls


class Poll(threading.Thread):
    def __init__(self, rig: Rig, gateway: str, uplink: Uplink, alerts: Alerts, scheduler: Scheduler) -> None:
        super().__init__(daemon=True)
        self.uplink = uplink
        self._rig = rig
        self._gateway = gateway
        self._alerts = alerts
        self._scheduler = scheduler
        self._retired = threading.Event()
        self._last_answered = time.monotonic()
        self._has_alerted = False

    def retire(self) -> None:
        self._retired.set()

    def run(self) -> None:
        while not self._retired.wait(LEAST_SECONDS):
            try:
                usage = report.send(self.uplink, report.compose(self._rig), poll=True)
            except RigError as error:
                self._failed(error)
                self._retired.wait(RETRY_SECONDS)
            else:
                self._scheduler.hear(self._gateway, usage)
                self._answered()

    def _failed(self, error: RigError) -> None:
        is_overdue = time.monotonic() - self._last_answered >= self.uplink.alert_after
        is_our_own = self._gateway == self._alerts.settings.host  # its monitor alerts, and knows of a stop
        if is_overdue and not (self._has_alerted or is_our_own):
            self._has_alerted = True
            self._alerts.announce("incident", f"The gateway on {self._gateway} does not answer. {error}")

    def _answered(self) -> None:
        if self._has_alerted:
            self._alerts.announce("recovery", f"The gateway on {self._gateway} answers again.")
        self._last_answered = time.monotonic()
        self._has_alerted = False
