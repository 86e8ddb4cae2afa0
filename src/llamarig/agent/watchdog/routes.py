"""Alerts, on the gateway's host, when a host falls silent or a model cannot be reached. It restarts nothing."""

import time

from llamarig.agent.gateway import inspection
from llamarig.agent.store.rig import Rig
from llamarig.agent.watchdog.alerts import Alerts
from llamarig.agent.watchdog.threads import SupervisedThread
from llamarig.protocol.gateway import Inspection

POLL_SECONDS = 5


class RouteWatch(SupervisedThread):
    def __init__(self, rig: Rig, alerts: Alerts) -> None:
        super().__init__("check the models through the gateway", alerts.send)
        self._rig = rig
        self._alerts = alerts
        self._polling_hosts: set[str] = set()  # a host that never polled, as behind a firewall, is not alerted
        self._since: dict[str, float] = {}  # when each problem began, by its recovery message
        self._alerted: set[str] = set()

    def step(self) -> None:
        self.judge(inspection.inspect(self._rig), time.monotonic())

    def interval(self) -> float:
        return POLL_SECONDS

    def judge(self, status: Inspection, now: float) -> None:
        if not (status.is_live and status.settings):
            return
        problems = self._problems(status)
        self._since = {recovery: self._since.get(recovery, now) for recovery in problems}
        for recovery, message in problems.items():
            if recovery not in self._alerted and now - self._since[recovery] >= status.settings.alert_after:
                self._alerted.add(recovery)
                self._alerts.announce("incident", message)
        for recovery in self._alerted & _recoveries(status):
            self._alerted.remove(recovery)
            self._alerts.announce("recovery", recovery)

    def _problems(self, status: Inspection) -> dict[str, str]:
        """Returns the current alerts, keyed by their recovery message. A silent host's models get none of their own."""
        self._polling_hosts |= {host for host, seconds in status.since_poll.items() if seconds is not None}
        silent = self._polling_hosts & set(status.silent_hosts())
        problems = {
            _host_is_back(host): f"{host} has fallen silent: its watchdog no longer reports to the gateway. "
            "The host may be down, or cut off."
            for host in sorted(silent)
        }
        for (host, name), problem in status.problems().items():
            if host not in silent:
                problems[_model_is_back(host, name)] = f"The gateway cannot use {name} on {host}: {problem}."
        return problems


def _recoveries(status: Inspection) -> set[str]:
    hosts = status.since_poll.keys() - status.silent_hosts()
    serving = [route for route in status.routes if route.state == "healthy" and not route.problem]
    return {*map(_host_is_back, hosts), *(_model_is_back(route.host, route.replica.name) for route in serving)}


def _host_is_back(host: str) -> str:
    return f"{host} reports to the gateway again."


def _model_is_back(host: str, name: str) -> str:
    return f"The gateway reaches {name} on {host} again."
