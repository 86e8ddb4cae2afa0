"""Watches one service, from one activation to the next, and brings it back when it fails."""

import contextlib
import dataclasses
import threading
import time
import traceback
from collections.abc import Iterator

from llamarig.agent import runtimes
from llamarig.agent.activation.gate import proofs
from llamarig.agent.store import notes
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import machine, processes
from llamarig.agent.system.processes import Process
from llamarig.agent.watchdog import probation
from llamarig.agent.watchdog.alerts import Alerts
from llamarig.agent.watchdog.checkup import Checkup
from llamarig.agent.watchdog.fault import Fault
from llamarig.agent.watchdog.gpu import GpuWatch
from llamarig.common import files, signatures, tcp
from llamarig.common.errors import RigError
from llamarig.common.signatures import Signature
from llamarig.protocol import failures, shortcomings
from llamarig.protocol.facts import Condition, Watch
from llamarig.protocol.state import Record

POLL_SECONDS = 0.5
STABLE_INTERVALS = 12  # healthy for this long, a service has recovered
GPU_QUERY_INTERVALS = 6
FREE_RESTARTS = 2
MAX_PAUSE_SECONDS = 300


class Monitor(threading.Thread):
    def __init__(self, rig: Rig, record: Record, alerts: Alerts, gpu: GpuWatch) -> None:
        super().__init__(daemon=True)
        self._rig, self._record, self._alerts, self._gpu = rig, record, alerts, gpu
        self._spec = record.current.spec
        self._runtime = runtimes.runtime_for(rig, self._spec)
        self._retired = threading.Event()
        self.watch = _resumed(notes.read_watch(rig, self._spec.name), record)
        self._written: Watch | None = None
        self._checkup: Checkup | None = None
        self._condemned: Fault | None = None
        self._cursor = self._runtime.log_end()  # where the log of the next process begins
        self._restarts: int | None = None  # those of the runtime's own that are accounted for
        self._was_started = False
        self._oom_kills = machine.oom_kills()
        self._next_look = 0.0
        # By the monotonic clock, since the other may be set back by years.
        self._pause_ends = time.monotonic() + min(self.watch.resume_at - time.time(), _pause_after(self.watch.streak))
        self._unwell_at = time.monotonic()

    @property
    def process(self) -> Process | None:
        return self._checkup.process if self._checkup else None

    def watches(self, record: Record) -> bool:
        mine = self._record
        return (record.activated, record.stopped, record.current.spec) == (mine.activated, mine.stopped, self._spec)

    def retire(self) -> None:
        self._retired.set()

    def condemn(self, fault: Fault) -> None:
        self._condemned = fault

    def run(self) -> None:
        while not self._retired.is_set():
            pause = POLL_SECONDS
            try:
                self._step()
            except Exception as error:
                notes.log(f"{self._spec.name}: {error if isinstance(error, RigError) else traceback.format_exc()}")
                self._show("failing", str(error))
                self._alert(f"{self._spec.name} cannot be looked after. {failures.describe(error).cause}")
                pause = self._spec.health.interval
            if self.watch != self._written and not self._retired.is_set():
                self._written = dataclasses.replace(self.watch)
                notes.write_watch(self._rig, self._spec.name, self.watch)
            self._retired.wait(pause)

    def _step(self) -> None:
        if self._record.stopped:
            self._show("stopped")
        elif self._checkup and self._checkup.process.alive:
            if self._condemned or time.monotonic() >= self._next_look:
                self._look(self._checkup)
        elif self._checkup or time.monotonic() >= max(self._pause_ends, self._next_look):
            with self._turn() as ours:
                if ours:
                    self._find()

    @contextlib.contextmanager
    def _turn(self) -> Iterator[bool]:
        """Whether we may act: no activation holds the service or has replaced it."""
        with files.locked(self._rig.service_lock(self._spec.name), wait=False) as held:
            record = self._rig.state().services.get(self._spec.name) if held else None
            yield bool(record and self.watches(record))

    def _look(self, checkup: Checkup) -> None:
        interval = self._spec.health.interval
        self._next_look, self._oom_kills = time.monotonic() + interval, machine.oom_kills()
        fault, self._condemned = self._condemned or checkup.look(), None
        problem = self._gpu_problem(0 if fault else GPU_QUERY_INTERVALS * interval)
        if problem and problem.name == "gpu-lost":
            self._block(problem)
        elif fault and not (problem and fault.still_answers):
            with self._turn() as ours:
                if ours and checkup.process.alive:
                    self._fail(fault, running=True)
        elif fault and problem and checkup.exam.failed:
            self._block(problem)
        elif checkup.vitals.condition == "loading" or (checkup.exam.pending and self.watch.condition != "healthy"):
            self._next_look = 0
            self._show(*(("failing", self.watch.reason) if self.watch.streak else ("loading", "")))
        else:
            self._show(checkup.vitals.condition, f"{problem.cause} It works, so it is left alone." if problem else "")
            self.watch.tokens_per_second = checkup.log.tokens_per_second or self.watch.tokens_per_second
            self.watch.draft_acceptance = checkup.log.draft_acceptance or self.watch.draft_acceptance
            self.watch.proof = checkup.exam.passed
            self._note_gpu_share(checkup.gpu_share)
            if time.monotonic() - self._unwell_at >= STABLE_INTERVALS * interval:
                self._recovered()

    def _note_gpu_share(self, share: float | None) -> None:
        """A restart would find the GPU as full as before, so it is only reported."""
        if share and not self.watch.gpu_share:
            what = shortcomings.partly_on_gpu(share)
            notes.add_incident(
                self._rig,
                self._spec,
                self.watch.generation,
                shortcomings.PARTLY_ON_GPU,
                what,
                "",
                shortcomings.PARTLY_ON_GPU_REMEDY,
            )
            self._alerts.send(f"{self._spec.name}: {what} {shortcomings.PARTLY_ON_GPU_REMEDY}")
        self.watch.gpu_share = share

    def _find(self) -> None:
        presence, known = self._runtime.presence(), self._restarts
        unseen_crash = known is not None and presence.restarts > known
        self._next_look = 0
        # One that has not run since the boot was not stopped by anyone: systemd gave up, as on a disk that came late.
        if presence.state == "halted" and not self.watch.resume_at and self.watch.boot == processes.boot_id():
            self._checkup, self._was_started, self._restarts = None, False, None
            self._next_look = time.monotonic() + self._spec.health.interval
            self._show("stopped")
            self._alert(f"{self._spec.name} was stopped outside llamarig. `start` brings it back.")
        elif self._checkup or unseen_crash or (self._was_started and presence.state == "absent"):
            self._restarts = max(presence.restarts, (known or 0) + 1)
            self._fail(self._exit_fault(), running=False)
        elif presence.process:
            self._checkup, self.watch.boot = self._new_checkup(presence.process), processes.boot_id()
            self._restarts, self.watch.resume_at = presence.restarts, 0
        elif presence.state == "restarting":
            self._restarts = presence.restarts if known is None else known
            if problem := self._gpu_problem(self._spec.health.interval):
                self._block(problem)
        else:
            self._start()

    def _new_checkup(self, process: Process) -> Checkup:
        loaded = self.watch.condition in ("healthy", "sleeping") and process.uptime > self._spec.health.interval
        proof = self.watch.proof or self._record.proof
        if loaded and not proof:  # an earlier release's, whose users may have prompts cached
            proof = proofs.current(self._runtime, process)
        if not loaded and self.watch.condition in ("healthy", "sleeping"):
            self._show("loading")
        return Checkup(self._runtime, process, self._cursor, loaded, proof)

    def _exit_fault(self) -> Fault:
        before, self._oom_kills = self._oom_kills, machine.oom_kills()
        if self._oom_kills > before:
            remedy = "Lower its cache-ram, ctx-checkpoints or ctx-size."
            return Fault("oom", "The kernel killed it because the host ran out of memory.", remedy)
        return Fault("crash", "It exited.", "If it repeats, try another build with `rebuild` or `rollback`.")

    def _fail(self, fault: Fault, running: bool) -> None:
        watch, name = self.watch, self._spec.name
        log = self._runtime.log_tail(notes.KEPT_LOG_LINES)
        incident = notes.add_incident(
            self._rig, self._spec, watch.generation, fault.kind, fault.what, log, fault.remedy
        )
        watch.restarts, watch.streak, watch.failures = (watch.restarts + 1, watch.streak + 1, watch.failures + 1)
        self._checkup, self._was_started, self._next_look = None, False, 0
        self._cursor = self._runtime.log_end()
        self._show("failing", f"{incident.what} {incident.cause}".strip())
        self._alert(f"{name} failed. {watch.reason} {incident.remedy}")
        notes.write_watch(self._rig, name, watch)
        if message := probation.revert_if_due(self._rig, self._record, watch, incident):
            self._alerts.send(message)
        if watch.streak > FREE_RESTARTS:
            self._pause(_pause_after(watch.streak))
        elif running:
            self._pause(0)
            self._start()
        elif self._obstacle() or self._runtime.presence().state == "absent":
            self._start()

    def _pause(self, seconds: float) -> None:
        """Written down first, so that a watchdog that is killed now does not take the stop for the user's."""
        self.watch.resume_at, self._pause_ends = time.time() + seconds, time.monotonic() + seconds
        notes.write_watch(self._rig, self._spec.name, self.watch)
        self._runtime.stop()
        self._restarts = None

    def _start(self) -> None:
        if problem := self._obstacle():
            self._block(problem)
            self._pause(min(2, self._spec.health.interval))  # or the runtime would start it without
            return
        self._cursor = self._runtime.log_end()
        self._runtime.start()
        self._was_started, self._restarts, self.watch.resume_at = True, None, 0
        if not self.watch.streak:
            self._show("loading")

    def _obstacle(self) -> Signature | None:
        """What a server that started now would have to do without."""
        if not all(map(tcp.accepts, self._spec.peers)):
            return signatures.table()["rpc-worker"]
        return self._gpu_problem(0)

    def _gpu_problem(self, max_age: float) -> Signature | None:
        return self._gpu.problem(max_age) if self._spec.backend == "cuda" else None

    def _block(self, problem: Signature) -> None:
        if self.watch.condition != "blocked":
            notes.add_incident(
                self._rig, self._spec, self.watch.generation, problem.name, problem.cause, "", problem.remedy
            )
        self._show("blocked", f"{problem.cause} {problem.remedy}")
        self._alert(f"{self._spec.name} is blocked. {self.watch.reason}")

    def _show(self, condition: Condition, reason: str = "") -> None:
        self.watch.condition, self.watch.reason = condition, reason
        if condition not in ("healthy", "sleeping"):
            self._unwell_at = time.monotonic()

    def _alert(self, message: str) -> None:
        if not self.watch.alerted:
            self.watch.alerted = True
            self._alerts.send(message)

    def _recovered(self) -> None:
        if self.watch.alerted:
            self._alerts.send(f"{self._spec.name} has recovered.")
        self.watch.streak, self.watch.alerted = 0, False


def _pause_after(streak: int) -> float:
    return min(2.0 ** min(streak - FREE_RESTARTS, 20), MAX_PAUSE_SECONDS)


def _resumed(watch: Watch, record: Record) -> Watch:
    """A new watchdog goes on where the last one was; a new activation starts afresh."""
    if watch.activated != record.activated:
        failures = watch.failures if watch.generation == record.current.number else 0
        watch = Watch(
            record.current.number, record.activated, restarts=watch.restarts, failures=failures, alerted=watch.alerted
        )
    watch.boot = watch.boot or (record.proof.process.partition(" ")[0] if record.proof else processes.boot_id())
    return watch
