"""The monitor of a service that loads on demand.

It starts the server when the scheduler has given it room, and checks it like any other. It restarts nothing: a server
that fails is unloaded, and the next request loads it again.
"""

import contextlib
import time
from collections.abc import Callable, Iterator

from llamarig.agent.activation import unloading
from llamarig.agent.activation.gate import verification
from llamarig.agent.activation.gate.verdict import CheckFailed
from llamarig.agent.on_demand import residency, saved_slots
from llamarig.agent.on_demand.residency import BLOCKED_SECONDS, LoadedModel, Residency
from llamarig.agent.runtimes import ports
from llamarig.agent.runtimes.base import Presence
from llamarig.agent.store import journal
from llamarig.agent.system.processes import Process
from llamarig.agent.watchdog import question
from llamarig.agent.watchdog.checker import Checker
from llamarig.agent.watchdog.checkup import Checkup
from llamarig.agent.watchdog.fault import Fault
from llamarig.agent.watchdog.monitor import (
    FREE_RESTARTS,
    MAX_PAUSE_SECONDS,
    POLL_SECONDS,
    Looking,
    Monitor,
    Started,
    Watching,
)
from llamarig.agent.watchdog.threads import backoff
from llamarig.common import commands
from llamarig.common.errors import RigError
from llamarig.protocol import failures
from llamarig.protocol.state import Proof

LOADING_POLL_SECONDS = 0.02
SEARCH_SECONDS = 60  # for a server that someone else has started
PORT_INTERVALS = 6  # between two checks of an idle model's port
FIRST_PAUSE_SECONDS = 30  # after a load that failed; it doubles with each further one
DRIVER_CACHE_SECONDS = 3  # the scheduler has just queried the driver


class OnDemandMonitor(Monitor):
    def __init__(self, checker: Checker, wake_scheduler: Callable[[], None]) -> None:
        super().__init__(checker)
        self._rig, self._spec, self._runtime = checker.rig, checker.spec, checker.runtime
        self._name = checker.spec.name
        self._wake_scheduler = wake_scheduler
        self._model: LoadedModel | None = None  # as it was last read
        self._admitted_at = 0.0  # of the load that the known server belongs to
        self._has_launched = False  # whether this monitor started that server
        self._next_search = 0.0
        self._next_port_check = 0.0
        self._port_error: RigError | None = None  # set if another program has the idle model's port

    def act(self) -> None:
        try:
            self._follow_residency()
        except Exception as error:
            if self._model and not self._model.ready_at:  # its requests must not wait for ever
                failure = failures.describe(error)
                self._release(Fault("", failure.cause, failure.remedy), FIRST_PAUSE_SECONDS)
                self._next_search = 0  # its server may have started all the same
            raise

    def interval(self) -> float:
        if self._model and self._model.unload_reason:
            return unloading.RETRY_SECONDS
        return LOADING_POLL_SECONDS if self._model and not self._model.ready_at else POLL_SECONDS

    def replace(self, fault: Fault, restarts: int = 0) -> None:
        """Unloads the failed server. The failure is recorded first, since a hung server takes seconds to end."""
        was_loading = not (self._model and self._model.ready_at)
        self._record_failure(fault, refuses=was_loading or self.watch.streak >= FREE_RESTARTS)
        self._runtime.stop()
        self._release()

    def _follow_residency(self) -> None:
        model = self._read_model()
        if model and model.unload_reason and unloading.try_unload(self._runtime, self._before_unloading):
            self._wake_scheduler()
            model = self._read_model()
        phase = self.phase
        if model and isinstance(phase, Watching) and phase.checkup.process.alive:
            self._check_when_due(phase, model)
        elif model or not isinstance(phase, Looking) or time.monotonic() >= self._next_search:
            with self.checker.lock() as may_act:
                if may_act:
                    self._find_server(self._runtime.presence())
        if not self._model:
            self._set_unloaded_state()

    def _read_model(self) -> LoadedModel | None:
        self._model = residency.read(self._rig).loaded.get(self._name)
        return self._model

    @contextlib.contextmanager
    def _changing(self) -> Iterator[Residency]:
        with residency.changing(self._rig) as models:
            yield models
            self._model = models.loaded.get(self._name)

    # While no process is known to run.

    def _find_server(self, presence: Presence) -> None:
        model = self._read_model()
        if not model or model.admitted_at != self._admitted_at:  # the known server was unloaded, and did not fail
            self.phase = Looking()
        phase = self.phase
        has_exited = isinstance(phase, Watching) or (
            isinstance(phase, Started) and (presence.status in ("absent", "halted") or presence.restarts > 0)
        )
        was_stopped_by_hand = presence.status == "halted" and model and model.ready_at
        if has_exited and not was_stopped_by_hand:
            self.replace(self.checker.exit_fault())
        elif presence.process:
            self._watch(presence.process, model or self._adopt())
        elif isinstance(phase, Started):
            return  # it is about to appear
        elif model and not (model.ready_at or model.unload_reason):
            self._load(model)
        elif model or presence.status == "restarting":
            self._runtime.stop()
            self._release()
        self._next_search = time.monotonic() + SEARCH_SECONDS

    def _adopt(self) -> LoadedModel:
        with self._changing() as models:
            models.adopt(self._name)
        return models.loaded[self._name]

    def _load(self, model: LoadedModel) -> None:
        if problem := self.checker.obstacle(DRIVER_CACHE_SECONDS):
            self._release(Fault.from_signature(problem), BLOCKED_SECONDS)
            return
        self._admitted_at = model.admitted_at
        try:
            ports.require_free(self._rig, self._spec)
            self.checker.launch()
            self.phase = Started()
        except (RigError, OSError) as error:
            failure = failures.describe(error)
            self.replace(Fault("start", failure.cause, failure.remedy))

    def _watch(self, process: Process, model: LoadedModel) -> None:
        """Begins to watch the process. The test question is skipped if its files have passed and it has not failed."""
        record = self.checker.record
        self._has_launched = isinstance(self.phase, Started)
        self._admitted_at = model.admitted_at
        is_ready, proof = bool(model.ready_at), model.proof
        if proof and proof.process != process.identity:  # its runtime restarted it while nobody watched
            with self._changing() as models:
                models.mark_loading(self._name)
            is_ready = False
        passed = self.watch.proof or record.proof
        if self._has_launched and passed and record.current.is_gated and not self.watch.streak:
            proof = Proof(process.identity, passed.files)
        self.begin_watching(self.checker.new_checkup(process, is_ready, proof), restarts=0)
        if not (is_ready or self.watch.streak):
            self.checker.set_state("loading")
        self.wake()

    # While its process runs.

    def _check_when_due(self, phase: Watching, model: LoadedModel) -> None:
        checkup = phase.checkup
        if not model.ready_at:
            api, timeout = self._runtime.api(), self._spec.health.load_timeout
            is_over = commands.wait_until(
                lambda: not checkup.process.alive or api.health(1).ok, POLL_SECONDS, LOADING_POLL_SECONDS
            )
            if not is_over and checkup.process.uptime > timeout:
                phase.fault = Fault("hang", f"It had not loaded after {timeout:g} s.", "Raise health.load_timeout.")
        is_due = phase.fault or not model.ready_at or time.monotonic() >= phase.next_check
        if checkup.process.alive and is_due and self.check(phase):
            if model.ready_at:
                self.checker.set_serving(checkup)
            else:
                self._open_to_requests(checkup)
        if checkup.used_at > model.used_at:
            with self._changing() as models:
                models.mark_used(self._name, checkup.used_at)

    def _open_to_requests(self, checkup: Checkup) -> None:
        """Finishes a load, unless the server has less context than its clients count on."""
        if fault := self.checker.lack_of_context(checkup):
            self._runtime.stop()
            self._release(fault, FIRST_PAUSE_SECONDS)
            return
        self.checker.set_serving(checkup)
        proof = verification.current(self._runtime, checkup.process)
        if self._has_launched:  # otherwise its slots may be in use
            saved_slots.restore(self._runtime, proof)
        self.checker.save()
        with self._changing() as models:
            models.mark_ready(self._name, proof)
        if self._has_launched:
            journal.add(self._rig, "swap", self._name, f"Loaded in {checkup.process.uptime:.1f} s.")

    def _before_unloading(self, model: LoadedModel) -> None:
        """Asks the test question before an idle unload, when it delays nobody. Most models go before a periodic one."""
        if not model.ready_at:
            return
        api = self._runtime.api()
        outcome = question.ask(api) if model.unload_reason == "idle" and not api.sleeping() else "passed"
        if isinstance(outcome, CheckFailed):
            self._record_failure(question.fault_for(outcome), refuses=True)
        elif outcome == "passed":
            self.checker.record_recovery()

    # Unloading.

    def _record_failure(self, fault: Fault, refuses: bool) -> None:
        self.phase = Looking()
        incident = self.checker.record_failure(fault)
        with self._changing() as models:
            models.ask_to_unload(self._name, "fault")
            if refuses:
                pause = backoff(FIRST_PAUSE_SECONDS, self.watch.streak, MAX_PAUSE_SECONDS)
                models.refuse(self._name, pause, self.watch.reason, incident.remedy)

    def _release(self, fault: Fault | None = None, seconds: float = 0) -> None:
        """Gives up the model's room. With a fault, its requests are refused for that many seconds."""
        self.phase = Looking()
        with self._changing() as models:
            models.release(self._name)
            if fault:
                models.refuse(self._name, seconds, fault.cause, fault.remedy, obstacle=fault.kind)
        self._wake_scheduler()

    def _set_unloaded_state(self) -> None:
        failure = residency.read(self._rig).failures.get(self._name)
        if time.monotonic() >= self._next_port_check or (self._port_error and self.watch.state != "blocked"):
            self._next_port_check = time.monotonic() + PORT_INTERVALS * self._spec.health.interval
            self._port_error = ports.check_idle(self._rig, self._spec)
        if failure and failure.obstacle:
            self.checker.set_blocked(Fault(failure.obstacle, failure.cause, failure.remedy))
        elif failure:
            self.checker.set_state("failing", failure.cause)
        elif self._port_error:
            self.checker.set_blocked(Fault("port-taken", self._port_error.cause, self._port_error.remedy))
        else:
            self.checker.set_state("idle")
