"""Asks the test question right away if a server has not passed it yet: after a crash, or a change to its files."""

import time

from llamarig.agent.activation.gate import verification
from llamarig.agent.activation.gate.verdict import CheckFailed
from llamarig.agent.runtimes.base import Runtime
from llamarig.agent.system.processes import Process
from llamarig.agent.watchdog import question
from llamarig.agent.watchdog.fault import Fault
from llamarig.common.background import Background
from llamarig.protocol.state import Proof

ATTEMPTS = 2
PENDING_SECONDS = 15  # after this long, the question is assumed to be queued behind users' requests


class FirstCheck:
    def __init__(self, runtime: Runtime, process: Process, passed: Proof | None) -> None:
        self.passed = passed
        self.failure: CheckFailed | None = None
        self._runtime = runtime
        self._process = process
        self._asking: Background[None] | None = None
        self._began = 0.0

    @property
    def pending(self) -> bool:
        """True while the server counts as loading, because its answer has not been read yet."""
        return bool(self._asking) and time.monotonic() - self._began < PENDING_SECONDS

    @property
    def is_asking(self) -> bool:
        return bool(self._asking and not self._asking.ends_within(0))

    def step(self) -> Fault | None:
        if self.is_asking:
            return None
        self._asking = None
        if self.failure:
            return question.fault_for(self.failure)
        current = verification.current(self._runtime, self._process)
        if current != self.passed:
            self._began = time.monotonic()
            self._asking = Background(self._ask, current)
        return None

    def _ask(self, proof: Proof) -> None:
        outcome = question.ask(self._runtime.api(), attempts=ATTEMPTS)
        if isinstance(outcome, CheckFailed):
            self.failure = outcome
        elif outcome == "passed":
            self.passed = proof
