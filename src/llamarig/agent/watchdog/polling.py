"""Keeps a long poll to a gateway, on one connection. It carries the services' states there, and their use back."""

import contextlib
import dataclasses
import threading
import time

from llamarig.agent.store.rig import Rig
from llamarig.agent.uplink import report
from llamarig.agent.uplink.connection import Connection
from llamarig.agent.watchdog.alerts import Alerts
from llamarig.agent.watchdog.scheduler import Scheduler
from llamarig.agent.watchdog.snapshots import Snapshots
from llamarig.common.errors import RigError
from llamarig.protocol.gateway import Uplink
from llamarig.protocol.uplink import Reply

RETRY_SECONDS = 0.2
LEAST_SECONDS = 0.05  # between two polls


class Poll(threading.Thread):
    def __init__(
        self, rig: Rig, gateway: str, uplink: Uplink, alerts: Alerts, scheduler: Scheduler, snapshots: Snapshots
    ) -> None:
        super().__init__(daemon=True)
        self.uplink = uplink
        self._rig = rig
        self._gateway = gateway
        self._alerts = alerts
        self._scheduler = scheduler
        self._snapshots = snapshots
        self._retired = threading.Event()
        self._last_answered = time.monotonic()
        self._has_alerted = False

    def retire(self) -> None:
        self._retired.set()

    def run(self) -> None:
        reply = Reply()
        with contextlib.closing(Connection(self.uplink)) as connection:
            while not self._retired.wait(LEAST_SECONDS):
                snapshot = self._snapshots.next_one(reply) if self.uplink.certificate else None
                poll = dataclasses.replace(report.compose(self._rig), is_poll=True, snapshot=snapshot)
                try:
                    reply = report.send(connection, poll)
                except RigError as error:
                    reply = self._snapshots.unanswered()
                    self._failed(error)
                    self._retired.wait(RETRY_SECONDS)
                else:
                    self._scheduler.hear(self._gateway, reply.usage)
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
