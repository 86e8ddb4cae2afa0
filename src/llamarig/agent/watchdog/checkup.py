"""All that is checked on one running process, for as long as it lives."""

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
from llamarig.agent.watchdog.hang_detector import Vitals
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
        self.vitals = Vitals(runtime, process, self.log, loaded)
        self._canary = Canary(runtime.api(), self.log)
        self.first_check = FirstCheck(runtime, process, proof)
        self._has_loaded = loaded
        self._wants_its_key = False
        self._gpu_due = 0.0
        self.context_is_checked = False
        self.gpu_share: float | None = None  # where it is short of what was planned
        self.used = 0.0  # when a client last gave it work, as far as that shows
        self._tasks: list[object] | None = None  # these three are from the latest look at its slots
        self._looked = 0.0
        self._was_asking = False

    def look(self) -> Fault | None:
        was_asking = self._is_asking()
        fault = self._look()
        self._note_use(was_asking)
        return fault

    def _note_use(self, was_asking: bool) -> None:
        """By its slots, so that requests on its own port count too. Our own questions do not."""
        slots = self.vitals.slots
        if not (slots and slots.ok):
            return
        now = time.monotonic()
        tasks = [slot.get("id_task") for slot in listed_slots(slots)]
        if self._tasks is not None and not self._was_asking:
            if busy_slots(slots):
                self.used = now
            elif tasks != self._tasks:
                self.used = self._looked  # the earliest that it can have been
        self._tasks, self._looked, self._was_asking = tasks, now, was_asking or self._is_asking()

    def _is_asking(self) -> bool:
        return self._canary.is_asking or self.first_check.is_asking

    def _look(self) -> Fault | None:
        fault = self.vitals.look()
        if fault or self.vitals.state != "healthy":
            return fault
        if not self._has_loaded:
            self._has_loaded = True
            self._runtime.release_page_cache()
        fault = self._is_open() or self._lost_worker() or self._lost_gpu() or self.first_check.step()
        if fault or self.first_check.pending:
            return fault
        return self._canary.step(self.vitals.slots)

    def _is_open(self) -> Fault | None:
        """A server reads its keys once, so one look will do."""
        if not self._wants_its_key and self._runtime.api().is_open():
            return Fault("open", shortcomings.OPEN, shortcomings.OPEN_REMEDY)
        self._wants_its_key = True
        return None

    def _lost_worker(self) -> Fault | None:
        """An idle server would find out only with a user's next request."""
        if all(map(sockets.is_connected, self._runtime.spec.peers)) or not self.process.alive:
            return None
        return Fault.of(signatures.table()["rpc-worker"])

    def _lost_gpu(self) -> Fault | None:
        spec = self._runtime.spec
        if spec.backend == "cpu" or time.monotonic() < self._gpu_due:
            return None
        self._gpu_due = time.monotonic() + GPU_CHECK_INTERVALS * spec.health.interval
        found = placement.look(spec, self.process, self.log.recent)
        if not self.process.alive or self._runtime.api().sleeping():  # it may have fallen asleep meanwhile
            return None
        if found.on_gpu is False:
            return Fault.of(signatures.table()["cpu-fallback"])
        # A server that places its layers itself keeps them there, though the log that said so has moved on.
        if found.short_share or any(found.mib.values()):
            self.gpu_share = found.short_share
        if spec.backend == "cuda" and isinstance(self._runtime, Compose):
            known = signatures.table()["container-lost-gpu"]
            if signatures.shows(known.name, self._runtime.inside("nvidia-smi", "-L")):
                return Fault.of(known, still_answers=True)
        return None
