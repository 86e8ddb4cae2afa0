"""On the gateway's host: alerts when a host falls silent or a model cannot be reached. It restarts nothing."""

import time

from llamarig.agent.gateway import inspection
from llamarig.agent.store.rig import Rig
from llamarig.agent.watchdog.alerts import Alerts
from llamarig.agent.watchdog.threads import SupervisedThread
from llamarig.protocol.gateway import Inspection

LOOK_SECONDS = 5


class RouteWatch(SupervisedThread):
    def __init__(self, rig: Rig, alerts: Alerts) -> None:
        super().__init__("check the models through the gateway", alerts.send)
        self._rig = rig
        self._alerts = alerts
        self._heard: set[str] = set()  # one that never polled, as behind a firewall, has not fallen silent
        self._since: dict[str, float] = {}  # by the message for its recovery: when a trouble began
        self._alerted: set[str] = set()

    def step(self) -> None:
        self.judge(inspection.inspect(self._rig), time.monotonic())

    def interval(self) -> float:
        return LOOK_SECONDS

    def judge(self, found: Inspection, now: float) -> None:
        if not (found.is_live and found.settings):
            return
        troubles = self._troubles(found)
        self._since = {recovery: self._since.get(recovery, now) for recovery in troubles}
        for recovery, message in troubles.items():
            if recovery not in self._alerted and now - self._since[recovery] >= found.settings.alert_after:
                self._alerted.add(recovery)
                self._alerts.announce("incident", message)
        for recovery in self._alerted & _recoveries(found):
            self._alerted.remove(recovery)
            self._alerts.announce("recovery", recovery)

    def _troubles(self, found: Inspection) -> dict[str, str]:
        """Each alert, by the message for its recovery. A silent host's models get none of their own."""
        self._heard |= {host for host, seconds in found.since_poll.items() if seconds is not None}
        silent = self._heard & set(found.silent_hosts())
        troubles = {
            _host_is_back(host): f"{host} has fallen silent: its watchdog no longer reports to the gateway. "
            "The host may be down, or cut off."
            for host in sorted(silent)
        }
        for (host, name), problem in found.problems().items():
            if host not in silent:
                troubles[_model_is_back(host, name)] = f"The gateway cannot use {name} on {host}: {problem}."
        return troubles


def _recoveries(found: Inspection) -> set[str]:
    hosts = found.since_poll.keys() - found.silent_hosts()
    serving = [route for route in found.routes if route.state == "healthy" and not route.problem]
    return {*map(_host_is_back, hosts), *(_model_is_back(route.host, route.replica.name) for route in serving)}


def _host_is_back(host: str) -> str:
    return f"{host} reports to the gateway again."


def _model_is_back(host: str, name: str) -> str:
    return f"The gateway reaches {name} on {host} again."
