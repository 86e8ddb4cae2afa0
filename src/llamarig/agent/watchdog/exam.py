"""Asks the gate's question at once of a server that has not met the gate: after a crash, or a change to its files."""

import threading
import time

from llamarig.agent.activation.gate import answers, verification
from llamarig.agent.activation.gate.verdict import NoAnswer, Wrong
from llamarig.agent.runtimes.api import shows_idle
from llamarig.agent.runtimes.base import Runtime
from llamarig.agent.system.processes import Process
from llamarig.agent.watchdog.fault import Fault
from llamarig.protocol.state import Proof

ATTEMPTS = 2
PATIENCE_SECONDS = 15  # after these, the question is taken to be queued behind users
REMEDY = "Its model may be damaged: `deploy` checks what it downloaded, and fetches that again."


def fault_for(wrong: Wrong) -> Fault:
    what = f"The server was running, but failed its test question: {wrong}."
    return Fault("degenerate", what, REMEDY, still_answers=True)


class Exam:
    def __init__(self, runtime: Runtime, process: Process, passed: Proof | None) -> None:
        self._runtime = runtime
        self._process = process
        self.passed = passed
        self._thread: threading.Thread | None = None
        self._wrong: Wrong | None = None
        self._began = 0.0

    @property
    def pending(self) -> bool:
        return bool(self._thread) and time.monotonic() - self._began < PATIENCE_SECONDS

    @property
    def failed(self) -> bool:
        return bool(self._wrong)

    @property
    def is_asking(self) -> bool:
        return bool(self._thread and self._thread.is_alive())

    def step(self) -> Fault | None:
        if self.is_asking:
            return None
        self._thread = None
        if self._wrong:
            return fault_for(self._wrong)
        current = verification.current(self._runtime, self._process)
        if current != self.passed:
            self._began = time.monotonic()
            self._thread = threading.Thread(target=self._ask, args=(current,), daemon=True)
            self._thread.start()
        return None

    def _ask(self, proof: Proof) -> None:
        api = self._runtime.api()
        wrong = None
        for _ in range(ATTEMPTS):
            try:
                answers.check(api)
            except Wrong as error:
                wrong = error
            else:
                self.passed = proof
                return
        if isinstance(wrong, NoAnswer) and not shows_idle(api.slots()):
            return  # silence under load proves nothing
        self._wrong = wrong
