"""The state of each replica, from its host's reports and its health check. No I/O, and the clock is handed in.

A replica gets requests while its health check passes and its host does not object.
"""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass

from llamarig.agent.gateway.queue import Offer
from llamarig.protocol.gateway import SILENT_SECONDS, Replica
from llamarig.protocol.service_state import ServiceState
from llamarig.protocol.uplink import Report, ServiceReport

# The seconds for which a host's last report counts. A server stays in its gate however long its host is not heard.
COUNTS_FOR: dict[ServiceState | None, float] = {"healthy": 3, None: 0, "changing": 3600}
OBJECTION_SECONDS = 30
FIRST_REPORT_SECONDS = 3  # how long a host that should report gets to object to a server that has come up
REMOVED = ServiceReport("stopped")


class Host:
    def __init__(self, name: str, clock: Callable[[], float]) -> None:
        self.name = name
        self.clock = clock
        self.should_report = False
        self.known_since = clock()
        self.report: Report | None = None
        self.heard = self.polled = -math.inf

    def hear(self, report: Report) -> None:
        now, latest = self.clock(), self.report
        is_overtaken = latest and latest.boot == report.boot and latest.stamp > report.stamp
        if not is_overtaken or now - self.heard > OBJECTION_SECONDS:
            self.report, self.heard = report, now
        if report.is_poll:
            self.polled = now

    @property
    def is_silent(self) -> bool:
        return self.clock() - max(self.heard, self.known_since) >= SILENT_SECONDS

    @property
    def can_load(self) -> bool:
        """Says whether its watchdog would hear of a request."""
        return self.clock() - self.polled < FIRST_REPORT_SECONDS

    def says(self, service: str) -> ServiceReport | None:
        """Returns its last word on that service, for as long as that counts."""
        if not self.report:
            return None
        word = self.report.services.get(service, REMOVED)
        return word if self.clock() - self.heard < COUNTS_FOR.get(word.state, OBJECTION_SECONDS) else None


@dataclass(frozen=True)
class Check:
    problem: str = ""  # none where it passed
    is_unreachable: bool = False  # not even a refusal came from its machine


class LiveReplica:
    def __init__(self, host: Host, enrolled: Replica) -> None:
        self.id = enrolled.id_on(host.name)
        self.host = host
        self.name = enrolled.name
        self.enrolled = self.latest = enrolled  # the second has the figures that its host last gave
        self.ip = ""  # where it last passed its check
        self.check: Check | None = None  # None until it is checked, and again after each objection
        self.checked = -math.inf
        self.objections = 0  # a check that began before the latest says nothing of the server that runs now
        self._last_objection: ServiceReport | None = None
        self._since = self._objected = host.clock()  # when the check, and the objection, last changed

    @property
    def offer(self) -> Offer:
        return Offer(self.id, self.host.name, self.latest.slots, self.latest.shared_context)

    def refresh(self) -> None:
        """Takes in its host's latest report."""
        word = self.host.report.services.get(self.name, REMOVED) if self.host.report else REMOVED
        self.latest = dataclasses.replace(
            self.enrolled,
            slots=word.slots or self.enrolled.slots,
            context=word.context or self.enrolled.context,
            shared_context=word.shared_context if word.slots else self.enrolled.shared_context,
            certificate=word.certificate or self.enrolled.certificate,
        )
        if objection := self.objection:
            if not (objection.is_down and self._last_objection and self._last_objection.is_down) or self.check:
                self._objected = self.host.clock()
            self._last_objection, self.check = objection, None
            self.objections += 1

    def note(self, check: Check) -> None:
        self.checked = self.host.clock()
        if not self.check or bool(check.problem) != bool(self.check.problem):
            self._since = self.checked
        self.check = check

    @property
    def objection(self) -> ServiceReport | None:
        """Its host's report, if that says not to send it requests."""
        report = self.host.says(self.name)
        return report if report and report.state not in ("healthy", None) else None

    @property
    def loads_on_request(self) -> bool:
        """Whether it is idle, or is being loaded for a request and has yet to pass its first check."""
        report = self.objection or (None if self.check else self._last_objection)
        return bool(report and report.loads_on_request) and self.state != "unreachable"

    @property
    def is_vouched_for(self) -> bool:
        """Says whether its host calls it healthy, and so would tell of a change before making it."""
        word = self.host.says(self.name)
        return bool(word and word.state == "healthy")

    @property
    def is_off(self) -> bool:
        """Says whether its machine neither reports nor takes a connection."""
        if not (self.check and self.check.is_unreachable and self.host.is_silent):
            return False
        return self.host.should_report or self.host.clock() - self._since >= SILENT_SECONDS

    @property
    def state(self) -> ServiceState:
        now, objection = self.host.clock(), self.objection
        if objection and objection.state:
            return "unreachable" if self.is_off and objection.state not in ("stopped", "paused") else objection.state
        if not self.check:
            return "loading"
        if self.is_vouched_for:
            return "unreachable" if self.check.problem else "healthy"
        if not self.check.problem:
            return "loading" if self.host.should_report and now - self._since < FIRST_REPORT_SECONDS else "healthy"
        if not self.enrolled.stopped:
            return "unreachable"
        may_have_started = self.host.should_report and now - self.host.known_since < FIRST_REPORT_SECONDS
        return "loading" if may_have_started else "stopped"

    @property
    def seconds_down(self) -> float:
        if self.objection and self.objection.is_down:
            return self.host.clock() - self._objected
        return self.host.clock() - self._since if self.check and self.check.problem else 0
