"""The state of each replica, from its host's reports and its health check. No I/O; the clock is passed in.

A replica gets requests while its health check passes, unless its host reports that it is not ready.
"""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass

from llamarig.agent.gateway.queue import Offer
from llamarig.protocol.gateway import SILENT_SECONDS, Replica
from llamarig.protocol.service_state import ServiceState
from llamarig.protocol.uplink import Report, ServiceReport

# For how many seconds a host's last report is valid. A server in its gate stays `changing` even if its host is silent.
REPORT_TTL: dict[ServiceState | None, float] = {"healthy": 3, None: 0, "changing": 3600}
DEFAULT_REPORT_TTL = 30
FIRST_REPORT_SECONDS = 3  # how long a reporting host has to say that a server which has come up is not ready
REMOVED = ServiceReport("stopped")


class Host:
    def __init__(self, name: str, clock: Callable[[], float]) -> None:
        self.name = name
        self.clock = clock
        self.should_report = False
        self.known_since = clock()
        self.report: Report | None = None
        self.reported = self.polled = -math.inf

    def receive(self, report: Report) -> None:
        now, latest = self.clock(), self.report
        is_outdated = latest and latest.boot == report.boot and latest.stamp > report.stamp
        if not is_outdated or now - self.reported > DEFAULT_REPORT_TTL:
            self.report, self.reported = report, now
        if report.is_poll:
            self.polled = now

    @property
    def is_silent(self) -> bool:
        return self.clock() - max(self.reported, self.known_since) >= SILENT_SECONDS

    @property
    def can_load(self) -> bool:
        """Whether the host's watchdog is polling, and so would learn of a request."""
        return self.clock() - self.polled < FIRST_REPORT_SECONDS

    def report_on(self, service: str) -> ServiceReport | None:
        """Returns the host's last report on that service, unless it has expired."""
        if not self.report:
            return None
        report = self.report.services.get(service, REMOVED)
        return report if self.clock() - self.reported < REPORT_TTL.get(report.state, DEFAULT_REPORT_TTL) else None


@dataclass(frozen=True)
class Check:
    """The result of a health check."""

    problem: str = ""  # empty if the check passed
    is_unreachable: bool = False  # its machine did not even refuse the connection


class LiveReplica:
    """A registered replica, with what the gateway has learned about it."""

    def __init__(self, host: Host, registered: Replica) -> None:
        self.id = registered.id_on(host.name)
        self.host = host
        self.name = registered.name
        self.registered = self.latest = registered  # `latest` has the figures that its host last reported
        self.ip = ""  # where it last passed its check
        self.check: Check | None = None  # None until it is checked, and again after each unready report
        self.checked = -math.inf
        self.unready_count = 0  # a check that began before the latest such report is of an earlier server
        self._last_unready: ServiceReport | None = None
        self._since = self._unready_since = host.clock()  # when the check's result, and the report, last changed

    @property
    def offer(self) -> Offer:
        return Offer(self.id, self.host.name, self.latest.slots, self.latest.shared_context)

    def refresh(self) -> None:
        """Applies its host's latest report."""
        report = self.host.report.services.get(self.name, REMOVED) if self.host.report else REMOVED
        self.latest = dataclasses.replace(
            self.registered,
            slots=report.slots or self.registered.slots,
            context=report.context or self.registered.context,
            shared_context=report.shared_context if report.slots else self.registered.shared_context,
            certificate=report.certificate or self.registered.certificate,
        )
        if unready := self.unready_report:
            if not (unready.is_down and self._last_unready and self._last_unready.is_down) or self.check:
                self._unready_since = self.host.clock()
            self._last_unready, self.check = unready, None
            self.unready_count += 1

    def record_check(self, check: Check) -> None:
        self.checked = self.host.clock()
        if not self.check or bool(check.problem) != bool(self.check.problem):
            self._since = self.checked
        self.check = check

    @property
    def unready_report(self) -> ServiceReport | None:
        """The host's report, if it says not to send this replica requests."""
        report = self.host.report_on(self.name)
        return report if report and report.state not in ("healthy", None) else None

    @property
    def loads_on_request(self) -> bool:
        """Whether the replica is idle, or is being loaded for a request and has yet to pass its first check."""
        report = self.unready_report or (None if self.check else self._last_unready)
        return bool(report and report.loads_on_request) and self.state != "unreachable"

    @property
    def is_reported_healthy(self) -> bool:
        """Whether the host reports the replica healthy, and so would announce a change before making it."""
        report = self.host.report_on(self.name)
        return bool(report and report.state == "healthy")

    @property
    def is_off(self) -> bool:
        """Whether the replica's machine neither reports nor accepts a connection."""
        if not (self.check and self.check.is_unreachable and self.host.is_silent):
            return False
        return self.host.should_report or self.host.clock() - self._since >= SILENT_SECONDS

    @property
    def state(self) -> ServiceState:
        now, unready = self.host.clock(), self.unready_report
        if unready and unready.state:
            return "unreachable" if self.is_off and unready.state not in ("stopped", "paused") else unready.state
        if not self.check:
            return "loading"
        if self.is_reported_healthy:
            return "unreachable" if self.check.problem else "healthy"
        if not self.check.problem:
            return "loading" if self.host.should_report and now - self._since < FIRST_REPORT_SECONDS else "healthy"
        if not self.registered.stopped:
            return "unreachable"
        may_have_started = self.host.should_report and now - self.host.known_since < FIRST_REPORT_SECONDS
        return "loading" if may_have_started else "stopped"

    @property
    def seconds_down(self) -> float:
        if self.unready_report and self.unready_report.is_down:
            return self.host.clock() - self._unready_since
        return self.host.clock() - self._since if self.check and self.check.problem else 0
