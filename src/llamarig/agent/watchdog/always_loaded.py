"""The monitor of a service that does not load on demand. It brings the server back when it fails.

Looking   finds a process: Watching. Finds none: starts one, and is Started.
Started   finds the process: Watching. Finds none: it has failed.
Watching  checks the process. On a failure: Started, or Looking where the runtime restarts it by itself.
Waiting   after repeated failures, a missing GPU or a stop by hand. When its time is up: Looking.
"""

import time

from llamarig.agent.activation.gate import verification
from llamarig.agent.runtimes import prerequisites
from llamarig.agent.runtimes.base import Presence
from llamarig.agent.system import processes
from llamarig.agent.system.processes import Process
from llamarig.agent.watchdog.checker import Checker
from llamarig.agent.watchdog.checkup import Checkup
from llamarig.agent.watchdog.fault import Fault
from llamarig.agent.watchdog.monitor import (
    FREE_RESTARTS,
    MAX_PAUSE_SECONDS,
    Looking,
    Monitor,
    Started,
    Waiting,
    Watching,
)
from llamarig.agent.watchdog.threads import backoff
from llamarig.protocol.service_state import ANSWERING
from llamarig.protocol.state import Wanted

FIRST_PAUSE_SECONDS = 2


class AlwaysLoadedMonitor(Monitor):
    def __init__(self, checker: Checker) -> None:
        super().__init__(checker)
        proof = checker.record.proof
        if checker.is_new_activation:
            if proof and verification.boot_of(proof) == processes.boot_id():
                self.phase = Started()  # a server that dies just after its gate has crashed too
        elif (seconds := min(self.watch.resume_at - time.time(), self._pause_seconds())) > 0:
            self.phase = Waiting(time.monotonic() + seconds)  # the last watchdog's pause goes on

    def act(self) -> None:
        checker = self.checker
        if checker.wanted in (Wanted.STOPPED, Wanted.PAUSED):
            checker.set_state("stopped" if checker.wanted is Wanted.STOPPED else "paused")
            return
        if isinstance(self.phase, Waiting):
            if time.monotonic() < self.phase.until:
                return
            self.phase = Looking()
        phase = self.phase
        if isinstance(phase, Watching) and phase.checkup.process.alive:
            if (phase.fault or time.monotonic() >= phase.next_check) and self.check(phase):
                checker.set_serving(phase.checkup)
            return
        with checker.lock() as may_act:
            if may_act:
                self._find_server(phase)

    def replace(self, fault: Fault, restarts: int) -> None:
        self._record_failure(fault, restarts)
        if self.watch.streak > FREE_RESTARTS:
            self._pause(self._pause_seconds())
        else:
            self._pause(0)
            self._start()

    def _find_server(self, phase: Looking | Started | Watching) -> None:
        checker = self.checker
        presence, interval = checker.runtime.presence(), checker.spec.health.interval
        if self._was_stopped_by_hand(presence):
            self.phase = Waiting(time.monotonic() + interval)
            checker.set_state("stopped")
            checker.alert(f"{checker.spec.name} was stopped outside llamarig. `start` brings it back.")
        elif _has_exited(phase, presence):
            self._handle_exit(restarts=max(presence.restarts, (phase.restarts or 0) + 1))
        elif presence.process:
            self.begin_watching(self._new_checkup(presence.process), presence.restarts)
            self.watch.boot = processes.boot_id()
            self.watch.resume_at = 0
        elif presence.status == "restarting":
            if phase.restarts is None:
                phase.restarts = presence.restarts
            if problem := prerequisites.missing(checker.spec) or checker.gpu_problem(max_age=interval):
                checker.set_blocked(Fault.from_signature(problem))
        else:
            self._start()

    def _was_stopped_by_hand(self, presence: Presence) -> bool:
        """Returns whether a person stopped it. If it has not run since the boot, it was systemd that gave up."""
        we_stopped_it = bool(self.watch.resume_at)
        return presence.status == "halted" and not we_stopped_it and self.watch.boot == processes.boot_id()

    def _new_checkup(self, process: Process) -> Checkup:
        checker = self.checker
        was_serving = self.watch.state in ANSWERING
        is_loaded = was_serving and process.uptime > checker.spec.health.interval
        if was_serving and not is_loaded:
            checker.set_state("loading")
        return checker.new_checkup(process, is_loaded, self.watch.proof or checker.record.proof)

    def _handle_exit(self, restarts: int) -> None:
        """Records the crash, and starts the next server unless systemd or Docker does."""
        self._record_failure(self.checker.exit_fault(), restarts)
        if self.watch.streak > FREE_RESTARTS:
            self._pause(self._pause_seconds())
        elif self.checker.obstacle() or self.checker.runtime.presence().status == "absent":
            self._start()

    def _record_failure(self, fault: Fault, restarts: int) -> None:
        self.phase = Looking(restarts)
        self.checker.record_failure(fault)

    def _pause_seconds(self) -> float:
        return backoff(FIRST_PAUSE_SECONDS, self.watch.streak - FREE_RESTARTS, MAX_PAUSE_SECONDS)

    def _pause(self, seconds: float) -> None:
        """Stops the server for that long. The pause is saved first, or the next watchdog would see a stop by hand."""
        self.watch.resume_at = time.time() + seconds
        self.phase = Waiting(time.monotonic() + seconds)
        self.checker.save()
        self.checker.runtime.stop()

    def _start(self) -> None:
        checker = self.checker
        if problem := checker.obstacle():
            checker.set_blocked(Fault.from_signature(problem))
            self._pause(min(2, checker.spec.health.interval))  # or the runtime would start it all the same
            return
        checker.note_free_memory()
        checker.launch()
        self.phase = Started()


def _has_exited(phase: Looking | Started | Watching, presence: Presence) -> bool:
    if isinstance(phase, Watching):
        return True  # or it would have been checked instead
    if isinstance(phase, Started) and presence.status == "absent":
        return True
    return phase.restarts is not None and presence.restarts > phase.restarts  # it was restarted between two steps
