"""The thread that watches one service. `always_loaded` and `on_demand` say what it does in each phase."""

import abc
import time
from dataclasses import dataclass

from llamarig.agent.system import processes
from llamarig.agent.system.processes import Process
from llamarig.agent.watchdog.checker import Checker
from llamarig.agent.watchdog.checkup import Checkup
from llamarig.agent.watchdog.fault import Fault
from llamarig.agent.watchdog.threads import SupervisedThread
from llamarig.protocol.health import Watch

POLL_SECONDS = 0.5
FREE_RESTARTS = 2  # failures in a row, before there is a pause
MAX_PAUSE_SECONDS = 300


@dataclass
class Looking:
    """No process is known. There may be one, or the runtime may be about to start one."""

    restarts: int | None = None  # the runtime's own count, as far as it is accounted for; None until it is read


@dataclass
class Started:
    """This monitor or an activation has started the server, and the monitor has not seen its process yet."""

    restarts: int | None = None


@dataclass
class Watching:
    """The server's process is known, and is checked at each interval."""

    checkup: Checkup
    restarts: int
    next_check: float = 0
    fault: Fault | None = None  # one that was found outside the check, as by the memory guard's thread


@dataclass
class Waiting:
    """The server is to stay down for a while."""

    until: float  # by the monotonic clock, since the wall clock may be set back by years


class Monitor(SupervisedThread):
    def __init__(self, checker: Checker) -> None:
        super().__init__(f"check or restart {checker.spec.name}", checker.alert)
        self.checker = checker
        self.phase: Looking | Started | Watching | Waiting = Looking()

    @property
    def watch(self) -> Watch:
        return self.checker.watch

    @property
    def process(self) -> Process | None:
        phase = self.phase
        return phase.checkup.process if isinstance(phase, Watching) else None

    def restart_for(self, fault: Fault) -> None:
        """Makes the next step treat the running server as failed."""
        if isinstance(phase := self.phase, Watching):
            phase.fault = fault

    def step(self) -> None:
        try:
            self.act()
        except Exception as error:
            self.checker.set_state("failing", str(error))
            raise
        finally:
            if not self.is_stopped:
                self.checker.save()

    def interval(self) -> float:
        return POLL_SECONDS

    def retry_interval(self) -> float:
        return self.checker.spec.health.interval

    @abc.abstractmethod
    def act(self) -> None:
        """Does what the present phase calls for."""

    @abc.abstractmethod
    def replace(self, fault: Fault, restarts: int) -> None:
        """Ends a server that has failed. The caller holds the service's lock."""

    def begin_watching(self, checkup: Checkup, restarts: int) -> None:
        self.phase = Watching(checkup, restarts)
        processes.on_exit(checkup.process, self.wake)  # systemd soon forgets how it ended

    def check(self, phase: Watching) -> bool:
        """Checks the running server, and replaces it if it has failed. Returns whether it is serving."""
        phase.next_check = time.monotonic() + self.checker.spec.health.interval
        fault, phase.fault = phase.fault, None
        outcome = self.checker.check(phase.checkup, fault)
        if isinstance(outcome, Fault):
            with self.checker.lock() as may_act:
                if may_act and phase.checkup.process.alive:
                    self.replace(outcome, phase.restarts)
        elif outcome == "loading":
            phase.next_check = 0
        return outcome == "serving"
