"""Tells a hung server from a busy one, which HTTP alone cannot.

Two clocks run. Any work, even spinning, resets the one for `hang_after`. Only a result resets the one
for `stuck_after`. Both stand still while the watchdog itself is held up.
"""

import time

from llamarig.agent.runtimes.api import REFUSED, SILENT, Reply, busy_slots
from llamarig.agent.runtimes.base import Runtime
from llamarig.agent.system import nvidia
from llamarig.agent.system.processes import Process
from llamarig.agent.watchdog.fault import Fault
from llamarig.agent.watchdog.logwatch import LogWatch
from llamarig.protocol.service_state import ServiceState

WORKING_SHARE_OF_A_CORE = 0.05
FATAL_GRACE_SECONDS = 10
ROUND_SLACK_SECONDS = 0.5
COUNTERS = ("id_task", "n_past", "n_prompt_tokens_processed", "next_token")


class HangDetector:
    def __init__(self, runtime: Runtime, process: Process, log: LogWatch, loaded: bool) -> None:
        self._spec = runtime.spec
        self._api = runtime.api()
        self._process = process
        self._log = log
        self._timeout = min(3, self._spec.health.interval)
        self.state: ServiceState = "healthy" if loaded else "loading"
        self.slots: Reply | None = None  # from the latest check, if that fetched them
        self._counters: object = None
        self._checked = self._worked = self._advanced = self._asked_slots = time.monotonic()
        self._cpu = process.cpu_seconds()
        self._peak_memory = 0

    def inspect(self) -> Fault | None:
        self._log.read()
        self.slots = None
        advanced = self._loading_advanced() if self.state == "loading" else self._serving_advanced()
        now = time.monotonic()
        elapsed = now - self._checked
        self._checked = now
        self._discount_stall(elapsed)
        used_cpu = self._used_cpu(elapsed)
        if advanced:
            self._advanced = now
        if advanced or used_cpu or self._uses_gpu():
            self._worked = now
        return self._fault(now)

    def _discount_stall(self, elapsed: float) -> None:
        """Stops both clocks for the time in which the whole host stalled, so that one late answer is not a hang."""
        longest_round = 2 * self._spec.health.interval + ROUND_SLACK_SECONDS
        unwatched = max(0, elapsed - longest_round)
        self._worked += unwatched
        self._advanced += unwatched

    def _fault(self, now: float) -> Fault | None:
        health = self._spec.health
        if self._log.fatal and now - self._advanced > min(FATAL_GRACE_SECONDS, health.hang_after):
            return Fault("hang", "It logged a fatal error and stopped answering.")
        if now - self._worked >= health.hang_after:
            return Fault(
                "hang",
                f"It hung: no sign of progress for {health.hang_after:g} s.",
                "If it repeats, try another build with `rebuild` or `rollback`.",
            )
        if now - self._advanced >= health.stuck_after:
            return Fault(
                "stuck",
                f"It was busy for {health.stuck_after:g} s without finishing anything.",
                "If one batch can really take that long, raise health.stuck_after.",
            )
        return None

    def _loading_advanced(self) -> bool:
        if self._api.health(self._timeout).ok:
            self.state = "healthy"
            return True
        memory = self._process.memory_mib()
        grew = memory > self._peak_memory
        self._peak_memory = max(self._peak_memory, memory)
        return self._log.grew or grew

    def _serving_advanced(self) -> bool:
        if not self._api.has_slots:
            return self._api.health(self._timeout).ok or self._log.worked
        if self._spec.sleep_after and self._should_skip_slots():
            return True
        self.slots = self._api.slots(self._timeout)
        self._asked_slots = time.monotonic()
        if self.slots.status in (SILENT, REFUSED):
            return self._log.worked
        if not self.slots.ok:  # --no-slots
            return self._log.worked or (not self._log.tasks and self._api.health(self._timeout).ok)
        before = self._counters
        self._counters = [[slot.get(key) for key in COUNTERS] for slot in busy_slots(self.slots)]
        if not self._counters:  # it is idle
            self._log.tasks = 0
            return True
        return self._counters != before or self._log.worked

    def _should_skip_slots(self) -> bool:
        """Returns whether the server sleeps, or is idle and not late to sleep. /slots would keep it awake."""
        properties = self._api.properties(self._timeout)
        self.state = "sleeping" if properties.get("is_sleeping") else "healthy"
        if self.state == "sleeping":
            self._log.last_work = time.monotonic()
            return True
        idle_for = time.monotonic() - max(self._log.last_work, self._asked_slots)
        late = idle_for > self._spec.sleep_after + 2 * self._spec.health.interval
        unanswered = self._asked_slots > self._advanced
        return properties.ok and not (self._log.tasks or late or unanswered)

    def _used_cpu(self, elapsed: float) -> bool:
        before = self._cpu
        self._cpu = self._process.cpu_seconds()
        share = (self._cpu - before) / max(elapsed, 0.001)
        return share > WORKING_SHARE_OF_A_CORE and not self._process.suspended

    def _uses_gpu(self) -> bool:
        return self._spec.backend == "cuda" and nvidia.is_working(self._process.family())
