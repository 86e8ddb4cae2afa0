"""Watches one service, from one activation to the next, and brings it back when it fails.

A monitor is in one of four states, and each step does what that state calls for:

    Looking   finds a process: Watching. Finds none: starts one, and is Started.
    Started   finds the process: Watching. Finds none: it has failed.
    Watching  checks the process. On a failure: Started, or Looking where the runtime restarts it by itself.
    Waiting   after repeated failures, a missing GPU or a stop by hand. When its time is up: Looking.
"""

import contextlib
import dataclasses
import signal
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from llamarig.agent import runtimes
from llamarig.agent.activation.gate import free_memory, verification
from llamarig.agent.runtimes import prerequisites
from llamarig.agent.runtimes.base import Presence
from llamarig.agent.runtimes.foreign import discovery
from llamarig.agent.store import health_records, journal
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import machine, processes
from llamarig.agent.system.processes import Process
from llamarig.agent.uplink import report
from llamarig.agent.watchdog import probation
from llamarig.agent.watchdog.alerts import Alerts
from llamarig.agent.watchdog.checkup import Checkup
from llamarig.agent.watchdog.fault import Fault
from llamarig.agent.watchdog.gpu import GpuWatch
from llamarig.common import evidence, files, signatures
from llamarig.common.errors import RigError
from llamarig.common.signatures import Signature
from llamarig.protocol import failures, shortcomings
from llamarig.protocol.health import Condition, Incident, Watch
from llamarig.protocol.logs import LogLine
from llamarig.protocol.state import Record, State, Wanted

POLL_SECONDS = 0.5
STABLE_INTERVALS = 12  # healthy for this long, a service has recovered
GPU_QUERY_INTERVALS = 6
FREE_RESTARTS = 2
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
    checkup: Checkup
    restarts: int
    next_look: float = 0
    condemned: Fault | None = None  # by the memory guard, from another thread


@dataclass
class Waiting:
    until: float  # by the monotonic clock, since the other may be set back by years


class Monitor(threading.Thread):
    def __init__(self, rig: Rig, state: State, name: str, alerts: Alerts, gpu: GpuWatch) -> None:
        super().__init__(daemon=True)
        record = state.services[name]
        self._rig = rig
        self._record = record
        self._wanted = state.wanted(name)
        self._alerts = alerts
        self._gpu = gpu
        self._spec = record.current.spec
        self._runtime = runtimes.runtime_for(rig, self._spec)
        self._retired = threading.Event()
        self._wake = threading.Event()
        noted = health_records.read_watch(rig, self._spec.name)
        self.state: Looking | Started | Watching | Waiting = _first_state(noted, record)
        self.watch = _resumed(noted, record)
        self._cursor = self._runtime.log_end()  # where the log of the next process begins
        self._oom_kills = machine.oom_kills()
        self._shortage: Signature | None = None  # of GPU memory, when we started the server that is now loading
        self._unwell_at = time.monotonic()

    @property
    def process(self) -> Process | None:
        state = self.state
        return state.checkup.process if isinstance(state, Watching) else None

    def watches(self, state: State) -> bool:
        """Whether its service is still as it was when this monitor began."""
        record = state.services.get(self._spec.name)
        if not record or state.wanted(self._spec.name) is not self._wanted:
            return False
        return (record.activated, record.current.spec) == (self._record.activated, self._spec)

    def retire(self) -> None:
        self._retired.set()
        self.wake()

    def wake(self) -> None:
        self._wake.set()

    def condemn(self, fault: Fault) -> None:
        state = self.state
        if isinstance(state, Watching):
            state.condemned = fault

    def run(self) -> None:
        written = None
        while not self._retired.is_set():
            self._wake.clear()
            try:
                self.step()
                pause = self._seconds_to_next_step()
            except Exception as error:
                health_records.log(
                    f"{self._spec.name}: {error if isinstance(error, RigError) else traceback.format_exc()}"
                )
                self._show("failing", str(error))
                self._alert(f"The watchdog cannot check or restart {self._spec.name}. {failures.describe(error).cause}")
                pause = self._spec.health.interval
            is_noted = self.watch == written and health_records.watch_file(self._rig, self._spec.name).exists()
            if not is_noted and not self._retired.is_set():
                written = dataclasses.replace(self.watch)
                self._write_watch()
            self._wake.wait(pause)

    def _seconds_to_next_step(self) -> float:
        return POLL_SECONDS

    def step(self) -> None:
        if self._wanted in (Wanted.STOPPED, Wanted.PAUSED):
            self._show("stopped" if self._wanted is Wanted.STOPPED else "paused")
            return
        if isinstance(self.state, Waiting):
            if time.monotonic() < self.state.until:
                return
            self.state = Looking()
        state = self.state
        if isinstance(state, Watching) and state.checkup.process.alive:
            if state.condemned or time.monotonic() >= state.next_look:
                self._check(state)
            return
        with self._turn() as ours:
            if ours:
                self._find(state)

    @contextlib.contextmanager
    def _turn(self) -> Iterator[bool]:
        """Whether we may act: no activation holds the service or has replaced it."""
        with files.locked(self._rig.service_lock(self._spec.name), wait=False) as held:
            yield held and self.watches(report.current_state(self._rig))

    # While its process runs.

    def _check(self, state: Watching) -> None:
        checkup = state.checkup
        interval = self._spec.health.interval
        state.next_look = time.monotonic() + interval
        self._discount_oom_kills(checkup.process)
        fault = state.condemned or checkup.look()
        state.condemned = None
        problem = self._gpu_problem(max_age=0 if fault else GPU_QUERY_INTERVALS * interval)
        cannot_do_better = fault and fault.still_answers and problem  # a new process would find no GPU
        if problem and problem.name == "gpu-lost":
            self._block(problem)
        elif fault and not cannot_do_better:
            with self._turn() as ours:
                if ours and checkup.process.alive:
                    self._replace(fault, state.restarts)
        elif fault and problem and checkup.exam.failed:
            self._block(problem)
        elif checkup.vitals.condition == "loading" or (checkup.exam.pending and self.watch.condition != "healthy"):
            state.next_look = 0
            if self.watch.streak:
                self._show("failing", self.watch.reason)
            else:
                self._show("loading")
        else:
            self._show_serving(checkup, problem)

    def _discount_oom_kills(self, process: Process) -> None:
        """The kernel counts them for the whole host. Those that the server has survived were other programs'."""
        kills = machine.oom_kills()
        if kills > self._oom_kills and not process.dying:
            self._oom_kills = kills

    def _show_serving(self, checkup: Checkup, problem: Signature | None) -> None:
        watch = self.watch
        self._shortage = None
        self._show(checkup.vitals.condition, f"{problem.cause} It works, so it is left alone." if problem else "")
        watch.tokens_per_second = checkup.log.tokens_per_second or watch.tokens_per_second
        watch.draft_acceptance = checkup.log.draft_acceptance or watch.draft_acceptance
        watch.proof = checkup.exam.passed
        self._note_gpu_share(checkup.gpu_share)
        if fault := self._lack_of_context(checkup):  # it answers, and a restart would find the GPU as full as before
            self._add_incident(fault)
            self._alerts.send(f"{self._spec.name}: {fault.what} {fault.remedy}")
        if time.monotonic() - self._unwell_at >= STABLE_INTERVALS * self._spec.health.interval:
            self._recovered()

    def _lack_of_context(self, checkup: Checkup) -> Fault | None:
        """Looks once at a server that chooses its own context, which may be less than its clients were told."""
        if not self._spec.chooses_its_context or checkup.context_is_checked:
            return None
        promised, context = self._record.current.context, self._runtime.api().slots_and_context()[1]
        checkup.context_is_checked = bool(context)
        if not (promised and context and context < promised):
            return None
        return Fault(
            "less-context",
            f"It found room for only {context:,} tokens of context, and its clients count on {promised:,}.",
            "`fit` says which program holds the GPU. End that, or set a smaller ctx-size and run `deploy`.",
        )

    def _note_gpu_share(self, share: float | None) -> None:
        """A restart would find the GPU as full as before, so it is only reported."""
        if share and not self.watch.gpu_share:
            what = shortcomings.partly_on_gpu(share)
            self._add_incident(Fault(shortcomings.PARTLY_ON_GPU, what, shortcomings.PARTLY_ON_GPU_REMEDY))
            self._alerts.send(f"{self._spec.name}: {what} {shortcomings.PARTLY_ON_GPU_REMEDY}")
        self.watch.gpu_share = share

    # While no process is known to run.

    def _find(self, state: Looking | Started | Watching) -> None:
        presence = self._runtime.presence()
        if self._was_stopped_by_hand(presence):
            self.state = Waiting(time.monotonic() + self._spec.health.interval)
            self._show("stopped")
            self._alert(f"{self._spec.name} was stopped outside llamarig. `start` brings it back.")
        elif _has_exited(state, presence):
            self._revive(restarts=max(presence.restarts, (state.restarts or 0) + 1))
        elif presence.process:
            self._begin_watching(self._new_checkup(presence.process), presence.restarts)
            self.watch.boot = processes.boot_id()
            self.watch.resume_at = 0
        elif presence.state == "restarting":
            if state.restarts is None:
                state.restarts = presence.restarts
            lack = prerequisites.missing(self._spec)
            if problem := lack or self._gpu_problem(max_age=self._spec.health.interval):
                self._block(problem)
        else:
            self._start()

    def _begin_watching(self, checkup: Checkup, restarts: int) -> None:
        self.state = Watching(checkup, restarts)
        processes.when_ended(checkup.process, self.wake)  # systemd soon forgets how it ended

    def _was_stopped_by_hand(self, presence: Presence) -> bool:
        """One that has not run since the boot was not stopped by anyone: systemd gave up, as on a late disk."""
        we_stopped_it = bool(self.watch.resume_at)
        return presence.state == "halted" and not we_stopped_it and self.watch.boot == processes.boot_id()

    def _new_checkup(self, process: Process) -> Checkup:
        was_serving = self.watch.condition in ("healthy", "sleeping")
        loaded = was_serving and process.uptime > self._spec.health.interval
        proof = self.watch.proof or self._record.proof
        if loaded and not proof:  # an earlier release's, whose users may have prompts cached
            proof = verification.current(self._runtime, process)
        if was_serving and not loaded:
            self._show("loading")
        return Checkup(self._runtime, process, self._cursor, loaded, proof)

    # After a failure.

    def _replace(self, fault: Fault, restarts: int) -> None:
        """The process still runs."""
        self._record_failure(fault, restarts)
        if self.watch.streak > FREE_RESTARTS:
            self._pause(_pause_after(self.watch.streak))
        else:
            self._pause(0)
            self._start()

    def _revive(self, restarts: int) -> None:
        """The process has exited. systemd and Docker start the next by themselves."""
        self._record_failure(self._exit_fault(), restarts)
        if self.watch.streak > FREE_RESTARTS:
            self._pause(_pause_after(self.watch.streak))
        elif self._obstacle() or self._runtime.presence().state == "absent":
            self._start()

    def _exit_fault(self) -> Fault:
        before = self._oom_kills
        self._oom_kills = machine.oom_kills()
        if self._oom_kills > before:
            remedy = "Lower its cache-ram, ctx-checkpoints or ctx-size."
            return Fault("oom", "The kernel killed the server because the host ran out of memory.", remedy)
        status = self._runtime.exit_status(self._cursor)
        what = f"The server {processes.ending(status)}"
        if status in (None, -signal.SIGKILL):  # what an OOM kill would look like
            what += "; the kernel logged no OOM kill"
        remedy = "If it repeats, try another build with `rebuild` or `rollback`."
        return Fault("crash", f"{what}.", remedy, suspected=self._shortage)

    def _record_failure(self, fault: Fault, restarts: int) -> Incident:
        watch = self.watch
        lines = self._runtime.latest_lines(health_records.KEPT_LOG_LINES).lines
        if self._spec.kind.serves_a_model:
            lines = [LogLine(line.at, evidence.cleaned(line.text)) for line in lines]
        incident = self._add_incident(fault, lines)
        watch.restarts += 1
        watch.streak += 1
        watch.failures += 1
        self.state = Looking(restarts)
        self._cursor = self._runtime.log_end()
        self._show("failing", incident.summary)
        self._alert(f"{self._spec.name} failed. {watch.reason} {incident.remedy}")
        self._write_watch()
        if message := probation.revert_if_due(self._rig, self._record, watch, incident):
            self._alerts.send(message)
        return incident

    def _pause(self, seconds: float) -> None:
        """Written down first, so that a watchdog that is killed now does not take the stop for the user's."""
        self.watch.resume_at = time.time() + seconds
        self.state = Waiting(time.monotonic() + seconds)
        self._write_watch()
        self._runtime.stop()

    def _start(self) -> None:
        if problem := self._obstacle():
            self._block(problem)
            self._pause(min(2, self._spec.health.interval))  # or the runtime would start it without
            return
        self._shortage = free_memory.shortage(self._spec)
        self._launch()

    def _launch(self) -> None:
        self._cursor = self._runtime.log_end()
        self._oom_kills = machine.oom_kills()
        if not self._runtime.definition():  # as after a pause
            self._runtime.install()
        self._runtime.start()
        self.state = Started()
        self.watch.resume_at = 0
        if not self.watch.streak:
            self._show("loading")

    def _obstacle(self, max_age: float = 0) -> Signature | None:
        """What a server that started now would have to do without."""
        if rival := discovery.holder_of(self._spec.port):
            return dataclasses.replace(signatures.table()["port-taken"], cause=rival.in_the_way, remedy=rival.takeover)
        return prerequisites.missing(self._spec) or self._gpu_problem(max_age)

    def _gpu_problem(self, max_age: float) -> Signature | None:
        return self._gpu.problem(max_age) if self._spec.backend == "cuda" else None

    # What others are told.

    def _block(self, problem: Signature) -> None:
        self._show_blocked(Fault(problem.name, problem.cause, problem.remedy))

    def _show_blocked(self, fault: Fault) -> None:
        if self.watch.condition != "blocked":
            self._add_incident(fault)
        self._show("blocked", f"{fault.what} {fault.remedy}")
        self._alert(f"{self._spec.name} is blocked. {self.watch.reason}")

    def _show(self, condition: Condition, reason: str = "") -> None:
        self.watch.condition = condition
        self.watch.reason = reason
        if condition not in ("healthy", "sleeping"):
            self._unwell_at = time.monotonic()

    def _alert(self, message: str) -> None:
        """Only the first until the service has recovered."""
        if not self.watch.alerted:
            self.watch.alerted = True
            self._alerts.send(message)

    def _recovered(self) -> None:
        if self.watch.alerted:
            self._alerts.send(f"{self._spec.name} has recovered.")
            journal.add(self._rig, "recovery", self._spec.name, "It has recovered.")
        self.watch.streak = 0
        self.watch.alerted = False

    def _add_incident(self, fault: Fault, log: Sequence[LogLine] = ()) -> Incident:
        generation = self.watch.generation
        return health_records.add_incident(
            self._rig, self._spec, generation, fault.kind, fault.what, log, fault.remedy, fault.suspected
        )

    def _write_watch(self) -> None:
        health_records.write_watch(self._rig, self._spec.name, self.watch)


def _has_exited(state: Looking | Started | Watching, presence: Presence) -> bool:
    if isinstance(state, Watching):
        return True  # or it would have been checked instead
    if isinstance(state, Started) and presence.state == "absent":
        return True
    return state.restarts is not None and presence.restarts > state.restarts  # too quickly to be seen


def _first_state(watch: Watch, record: Record) -> Looking | Started | Waiting:
    """Chooses where a monitor begins, given the last one's notes."""
    if watch.activated != record.activated:  # a server that dies just after its gate has crashed too
        return Started() if record.proof and verification.boot_of(record.proof) == processes.boot_id() else Looking()
    # A pause that the last watchdog made goes on, but for no longer than it was meant to last.
    left = min(watch.resume_at - time.time(), _pause_after(watch.streak))
    return Waiting(time.monotonic() + left) if left > 0 else Looking()


def _pause_after(streak: int) -> float:
    return min(2.0 ** min(streak - FREE_RESTARTS, 20), MAX_PAUSE_SECONDS)


def _resumed(watch: Watch, record: Record) -> Watch:
    """A new watchdog goes on where the last one was; a new activation starts afresh."""
    if watch.activated != record.activated:
        same_generation = watch.generation == record.current.number
        watch = Watch(
            generation=record.current.number,
            activated=record.activated,
            restarts=watch.restarts,
            failures=watch.failures if same_generation else 0,
            alerted=watch.alerted,
        )
    if not watch.boot:
        watch.boot = verification.boot_of(record.proof) if record.proof else processes.boot_id()
    return watch
