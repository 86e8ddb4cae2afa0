"""Long-polls a gateway on one connection. Each poll sends the services' states, and gets their activity back."""

import dataclasses
import time

from llamarig.agent.store.rig import Rig
from llamarig.agent.uplink import report
from llamarig.agent.uplink.connection import Connection
from llamarig.agent.watchdog.alerts import Alerts
from llamarig.agent.watchdog.scheduler import Scheduler
from llamarig.agent.watchdog.snapshots import Snapshots
from llamarig.agent.watchdog.threads import SupervisedThread
from llamarig.common.errors import RigError
from llamarig.protocol.gateway import Uplink
from llamarig.protocol.uplink import Reply

RETRY_SECONDS = 0.25
MIN_INTERVAL_SECONDS = 0.05  # between two polls


class Poll(SupervisedThread):
    def __init__(
        self, rig: Rig, gateway: str, uplink: Uplink, alerts: Alerts, scheduler: Scheduler, snapshots: Snapshots
    ) -> None:
        super().__init__(f"report to the gateway on {gateway}", alerts.send)
        self.uplink = uplink
        self._rig = rig
        self._gateway = gateway
        self._alerts = alerts
        self._scheduler = scheduler
        self._snapshots = snapshots
        self._connection = Connection(uplink)
        self._reply = Reply()
        self._is_answering = True
        self._last_answered = time.monotonic()
        self._has_alerted = False

    def step(self) -> None:
        snapshot = self._snapshots.next_snapshot(self._reply) if self.uplink.certificate else None
        poll = dataclasses.replace(report.compose(self._rig), is_poll=True, snapshot=snapshot)
        try:
            self._reply = report.send(self._connection, poll)
        except RigError as error:
            self._reply, self._is_answering = self._snapshots.missing_reply(), False
            self._on_failure(error)
        else:
            self._is_answering = True
            self._scheduler.add_reply(self._gateway, self._reply.usage)
            self._on_answer()

    def interval(self) -> float:
        return MIN_INTERVAL_SECONDS if self._is_answering else RETRY_SECONDS

    def retry_interval(self) -> float:
        """Returns a short pause, since the gateway soon counts a host that does not poll as silent."""
        return RETRY_SECONDS

    def close(self) -> None:
        self._connection.close()

    def _on_failure(self, error: RigError) -> None:
        is_overdue = time.monotonic() - self._last_answered >= self.uplink.alert_after
        is_local = self._gateway == self._alerts.settings.host  # then its monitor alerts, and knows of a stop
        if is_overdue and not (self._has_alerted or is_local):
            self._has_alerted = True
            self._alerts.announce("incident", f"The gateway on {self._gateway} does not answer. {error}")

    def _on_answer(self) -> None:
        if self._has_alerted:
            self._alerts.announce("recovery", f"The gateway on {self._gateway} answers again.")
        self._last_answered = time.monotonic()
        self._has_alerted = False
