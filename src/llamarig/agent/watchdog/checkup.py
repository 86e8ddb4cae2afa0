"""Runs the watchdog's checks on one server process, for as long as that lives."""

import time

from llamarig.agent.activation.gate import placement
from llamarig.agent.runtimes.api import busy_slots, listed_slots
from llamarig.agent.runtimes.base import Runtime
from llamarig.agent.runtimes.compose import Compose
from llamarig.agent.system import sockets
from llamarig.agent.system.processes import Process
from llamarig.agent.watchdog.canary import Canary
from llamarig.agent.watchdog.fault import Fault
from llamarig.agent.watchdog.first_check import FirstCheck
from llamarig.agent.watchdog.hang_detector import HangDetector
from llamarig.agent.watchdog.logwatch import LogWatch
from llamarig.common import signatures
from llamarig.protocol import shortcomings
from llamarig.protocol.state import Proof

GPU_CHECK_INTERVALS = 12


class Checkup:
    def __init__(self, runtime: Runtime, process: Process, cursor: int, loaded: bool, proof: Proof | None) -> None:
        self._runtime = runtime
        self.process = process
        self.log = LogWatch(runtime, cursor)
        self.detector = HangDetector(runtime, process, self.log, loaded)
        self._canary = Canary(runtime.api(), self.log)
        self.first_check = FirstCheck(runtime, process, proof)
        self._has_loaded = loaded
        self._key_is_checked = False
        self._gpu_due = 0.0
        self.context_is_checked = False
        self.gpu_share: float | None = None  # the share that is on the GPU, if less than planned
        self.used_at = 0.0  # when a client last gave it work, as far as that shows
        self._tasks: list[object] | None = None  # these three are from the latest read of /slots
        self._checked_at = 0.0
        self._was_asking = False

    def inspect(self) -> Fault | None:
        was_asking = self._is_asking()
        fault = self._find_fault()
        self._record_use(was_asking)
        return fault

    def _record_use(self, was_asking: bool) -> None:
        """Updates the time of last use from /slots, so that direct requests count too, and test questions do not."""
        slots = self.detector.slots
        if not (slots and slots.ok):
            return
        now = time.monotonic()
        tasks = [slot.get("id_task") for slot in listed_slots(slots)]
        if self._tasks is not None and not self._was_asking:
            if busy_slots(slots):
                self.used_at = now
            elif tasks != self._tasks:
                self.used_at = self._checked_at  # the earliest that it can have been
        self._tasks, self._checked_at, self._was_asking = tasks, now, was_asking or self._is_asking()

    def _is_asking(self) -> bool:
        return self._canary.is_asking or self.first_check.is_asking

    def _find_fault(self) -> Fault | None:
        fault = self.detector.inspect()
        if fault or self.detector.state != "healthy":
            return fault
        if not self._has_loaded:
            self._has_loaded = True
            self._runtime.release_page_cache()
        fault = self._check_key() or self._check_workers() or self._check_gpu() or self.first_check.step()
        if fault or self.first_check.pending:
            return fault
        return self._canary.step(self.detector.slots)

    def _check_key(self) -> Fault | None:
        """Returns a fault if the server needs no key. It reads its keys only once, so one pass is enough."""
        if not self._key_is_checked and self._runtime.api().accepts_any_key():
            return Fault("open", shortcomings.OPEN, shortcomings.OPEN_REMEDY)
        self._key_is_checked = True
        return None

    def _check_workers(self) -> Fault | None:
        """Returns a fault if an RPC worker is gone. An idle server would notice only with a user's next request."""
        if all(map(sockets.is_connected, self._runtime.spec.peers)) or not self.process.alive:
            return None
        return Fault.from_signature(signatures.table()["rpc-worker"])

    def _check_gpu(self) -> Fault | None:
        spec = self._runtime.spec
        if spec.backend == "cpu" or time.monotonic() < self._gpu_due:
            return None
        self._gpu_due = time.monotonic() + GPU_CHECK_INTERVALS * spec.health.interval
        observed = placement.observe(spec, self.process, self.log.recent)
        if not self.process.alive or self._runtime.api().sleeping():  # it may have fallen asleep meanwhile
            return None
        if observed.on_gpu is False:
            return Fault.from_signature(signatures.table()["cpu-fallback"])
        # Keep the last share unless there is a new reading: the log line that gave it may no longer be in `recent`.
        if observed.short_share or any(observed.mib.values()):
            self.gpu_share = observed.short_share
        if spec.backend == "cuda" and isinstance(self._runtime, Compose):
            signature = signatures.table()["container-lost-gpu"]
            if signatures.shows(signature.name, self._runtime.run_inside("nvidia-smi", "-L")):
                return Fault.from_signature(signature, still_answers=True)
        return None
