"""Tells a hung server from a busy one, which HTTP alone cannot.

Two clocks run. Any work, even spinning, resets the one for `hang_after`. Only a result resets the one
for `stuck_after`.
"""

import time

from llamarig.agent.runtimes.api import REFUSED, SILENT, Reply, busy_slots
from llamarig.agent.runtimes.base import Runtime
from llamarig.agent.system import nvidia
from llamarig.agent.system.processes import Process
from llamarig.agent.watchdog.fault import Fault
from llamarig.agent.watchdog.logwatch import LogWatch
from llamarig.protocol.facts import Condition

WORKING_SHARE_OF_A_CORE = 0.05
FATAL_PATIENCE = 10
COUNTERS = ("id_task", "n_past", "n_prompt_tokens_processed", "next_token")


class Vitals:
    def __init__(self, runtime: Runtime, process: Process, log: LogWatch, loaded: bool) -> None:
        self._spec, self._api, self._process, self._log = runtime.spec, runtime.api(), process, log
        self._timeout = min(3, self._spec.health.interval)
        self.condition: Condition = "healthy" if loaded else "loading"
        self.slots: Reply | None = None  # from the latest look, if it asked
        self._counters: object = None
        self._looked = self._worked = self._advanced = self._asked_slots = time.monotonic()
        self._cpu, self._memory = process.cpu_seconds(), 0

    def look(self) -> Fault | None:
        self._log.read()
        self.slots = None
        advanced = self._loading_advanced() if self.condition == "loading" else self._serving_advanced()
        used_cpu, now, health = self._used_cpu(), time.monotonic(), self._spec.health
        if advanced:
            self._advanced = now
        if advanced or used_cpu or self._uses_gpu():
            self._worked = now
        if self._log.fatal and now - self._advanced > min(FATAL_PATIENCE, health.hang_after):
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
            self.condition = "healthy"
            return True
        before, self._memory = self._memory, max(self._memory, self._process.memory_mib())
        return self._log.grew or self._memory > before

    def _serving_advanced(self) -> bool:
        if not self._api.has_slots:
            return self._api.health(self._timeout).ok or self._log.worked
        if self._spec.sleep_after and self._rests():
            return True
        self.slots, self._asked_slots = self._api.slots(self._timeout), time.monotonic()
        if self.slots.status in (SILENT, REFUSED):
            return self._log.worked
        if not self.slots.ok:  # --no-slots
            return self._log.worked or (not self._log.tasks and self._api.health(self._timeout).ok)
        before, self._counters = (
            self._counters,
            [[slot.get(key) for key in COUNTERS] for slot in busy_slots(self.slots)],
        )
        if not self._counters:
            self._log.tasks = 0
        return not self._counters or self._counters != before or self._log.worked

    def _rests(self) -> bool:
        """Asking for /slots would wake it or keep it awake, so that waits until it has work or is late to sleep."""
        properties = self._api.properties(self._timeout)
        self.condition = "sleeping" if properties.get("is_sleeping") else "healthy"
        if self.condition == "sleeping":
            self._log.last_work = time.monotonic()
            return True
        idle_for = time.monotonic() - max(self._log.last_work, self._asked_slots)
        late = idle_for > self._spec.sleep_after + 2 * self._spec.health.interval
        unanswered = self._asked_slots > self._advanced
        return properties.ok and not (self._log.tasks or late or unanswered)

    def _used_cpu(self) -> bool:
        cpu, now = self._process.cpu_seconds(), time.monotonic()
        share = (cpu - self._cpu) / max(now - self._looked, 0.001)
        self._cpu, self._looked = cpu, now
        return share > WORKING_SHARE_OF_A_CORE and not self._process.suspended

    def _uses_gpu(self) -> bool:
        return self._spec.backend == "cuda" and nvidia.is_working(self._process.family())
