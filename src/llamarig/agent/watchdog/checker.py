"""Checks and starts one service's server, and records how the service is doing. Its monitor decides when."""

import contextlib
import dataclasses
import signal
import time
from collections.abc import Iterator, Sequence
from typing import Literal

from llamarig.agent import runtimes
from llamarig.agent.activation.gate import memory, verification
from llamarig.agent.runtimes import prerequisites
from llamarig.agent.runtimes.foreign import discovery
from llamarig.agent.store import health_records, journal
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import machine, processes
from llamarig.agent.system.processes import Process
from llamarig.agent.watchdog import repairs
from llamarig.agent.watchdog.alerts import Alerts
from llamarig.agent.watchdog.checkup import Checkup
from llamarig.agent.watchdog.fault import Fault
from llamarig.agent.watchdog.gpu import GpuWatch
from llamarig.common import evidence, files, signatures
from llamarig.common.signatures import Signature
from llamarig.protocol import shortcomings
from llamarig.protocol.health import Incident, Watch
from llamarig.protocol.logs import LogLine
from llamarig.protocol.service_state import ANSWERING, ServiceState
from llamarig.protocol.state import Proof, Record, State

STABLE_INTERVALS = 12  # healthy for this long, a service has recovered
GPU_QUERY_INTERVALS = 6


class Checker:
    """Checks one service, from one activation of it to the next."""

    def __init__(self, rig: Rig, state: State, name: str, alerts: Alerts, gpu: GpuWatch) -> None:
        self.rig = rig
        self.record = state.services[name]
        self.wanted = state.wanted(name)
        self.spec = self.record.current.spec
        self.runtime = runtimes.runtime_for(rig, self.spec)
        last_watch = health_records.read_watch(rig, name)
        self.is_new_activation = last_watch.activated != self.record.activated
        self.watch = _resume_watch(last_watch, self.record)
        self._saved: Watch | None = None
        self._alerts = alerts
        self._gpu = gpu
        self._gpu_warning = ""  # from the latest check
        self._cursor = self.runtime.log_end()  # where the log of the next process begins
        self._oom_kills = machine.oom_kills()
        self._shortage: Signature | None = None  # of GPU memory, when the server that is now loading was started
        self._unhealthy_at = time.monotonic()

    def is_current(self, state: State) -> bool:
        """Returns whether its service is still as it was when this checker was made."""
        record = state.services.get(self.spec.name)
        if not record or state.wanted(self.spec.name) is not self.wanted:
            return False
        return (record.activated, record.current.spec) == (self.record.activated, self.spec)

    @contextlib.contextmanager
    def lock(self) -> Iterator[bool]:
        """Yields whether the server may be started or stopped: no activation holds the service or has replaced it."""
        with files.locked(self.rig.service_lock(self.spec.name), wait=False) as is_held:
            yield is_held and self.is_current(self.rig.cached_state())

    # Starting.

    def obstacle(self, max_age: float = 0) -> Signature | None:
        """Returns what a server would lack if it started now: its port, a file or its GPU."""
        if server := discovery.holder_of(self.spec.port):
            return dataclasses.replace(
                signatures.table()["port-taken"], cause=server.port_conflict, remedy=server.takeover_hint
            )
        return prerequisites.missing(self.spec) or self.gpu_problem(max_age)

    def gpu_problem(self, max_age: float) -> Signature | None:
        return self._gpu.problem(max_age) if self.spec.backend == "cuda" else None

    def note_free_memory(self) -> None:
        """Notes whether the GPU is too full for the next load, which would explain its failure."""
        self._shortage = memory.shortage(self.spec)

    def launch(self) -> None:
        self._cursor = self.runtime.log_end()
        self._oom_kills = machine.oom_kills()
        if not self.runtime.definition():  # as after a pause
            self.runtime.install()
        self.runtime.start()
        self.watch.resume_at = 0
        if not self.watch.streak:
            self.set_state("loading")

    # While its process runs.

    def new_checkup(self, process: Process, is_loaded: bool, proof: Proof | None) -> Checkup:
        return Checkup(self.runtime, process, self._cursor, is_loaded, proof)

    def check(self, checkup: Checkup, fault: Fault | None) -> Fault | Literal["unwell", "loading", "serving"]:
        """Checks the process once, unless a `fault` is known already. Returns the fault if the server must end.

        For "unwell" and "loading" it has set the state. For "serving", the monitor then calls `set_serving`.
        """
        self._discount_oom_kills(checkup.process)
        fault = fault or checkup.inspect()
        problem = self.gpu_problem(max_age=0 if fault else GPU_QUERY_INTERVALS * self.spec.health.interval)
        if problem and (problem.name == "gpu-lost" or (fault and fault.still_answers and checkup.first_check.failure)):
            self.set_blocked(Fault.from_signature(problem))
            return "unwell"
        if fault and not (fault.still_answers and problem):  # otherwise a new process would find no GPU
            return fault
        if checkup.detector.state == "loading" or (checkup.first_check.pending and self.watch.state != "healthy"):
            if self.watch.streak:
                self.set_state("failing", self.watch.reason)
            else:
                self.set_state("loading")
            return "loading"
        self._gpu_warning = f"{problem.cause} It works, so it is left alone." if problem else ""
        return "serving"

    def set_serving(self, checkup: Checkup) -> None:
        """Records the state and the figures of a server that has passed its check."""
        watch = self.watch
        self._shortage = None
        self.set_state(checkup.detector.state, self._gpu_warning)
        watch.tokens_per_second = checkup.log.tokens_per_second or watch.tokens_per_second
        watch.draft_acceptance = checkup.log.draft_acceptance or watch.draft_acceptance
        watch.proof = checkup.first_check.passed
        if checkup.gpu_share and not watch.gpu_share:
            cause = shortcomings.partly_on_gpu(checkup.gpu_share)
            self._report(Fault(shortcomings.PARTLY_ON_GPU, cause, shortcomings.PARTLY_ON_GPU_REMEDY))
        watch.gpu_share = checkup.gpu_share
        if fault := self.lack_of_context(checkup):
            self._report(fault)
        if time.monotonic() - self._unhealthy_at >= STABLE_INTERVALS * self.spec.health.interval:
            self.record_recovery()

    def lack_of_context(self, checkup: Checkup) -> Fault | None:
        """Returns a fault if a server that chooses its own context has less than its clients were told. Checks once."""
        if not self.spec.chooses_its_context or checkup.context_is_checked:
            return None
        promised, context = self.record.current.context, self.runtime.api().slots_and_context()[1]
        checkup.context_is_checked = bool(context)
        if not (promised and context and context < promised):
            return None
        return Fault(
            "less-context",
            f"It found room for only {context:,} tokens of context, and its clients count on {promised:,}.",
            "`fit` says which program holds the GPU. End that, or set a smaller ctx-size and run `deploy`.",
        )

    def _discount_oom_kills(self, process: Process) -> None:
        """Ignores the OOM kills that the server has survived. The kernel counts them for the whole host."""
        kills = machine.oom_kills()
        if kills > self._oom_kills and not process.dying:
            self._oom_kills = kills

    # Failures.

    def exit_fault(self) -> Fault:
        """Returns why the server has exited."""
        before = self._oom_kills
        self._oom_kills = machine.oom_kills()
        if self._oom_kills > before:
            remedy = "Lower its cache-ram, ctx-checkpoints or ctx-size."
            return Fault("oom", "The kernel killed the server because the host ran out of memory.", remedy)
        status = self.runtime.exit_status(self._cursor)
        cause = f"The server {processes.describe_exit(status)}"
        if status in (None, -signal.SIGKILL):  # what an OOM kill would look like
            cause += "; the kernel logged no OOM kill"
        remedy = "If it repeats, try another build with `rebuild` or `rollback`."
        return Fault("crash", f"{cause}.", remedy, suspected=self._shortage)

    def record_failure(self, fault: Fault) -> Incident:
        """Writes the incident, sends an alert, and asks for a revert if an update keeps failing."""
        watch = self.watch
        lines = self.runtime.latest_lines(health_records.KEPT_LOG_LINES).lines
        if self.spec.kind.serves_a_model:
            lines = [LogLine(line.at, evidence.redact(line.text)) for line in lines]
        incident = self._add_incident(fault, lines)
        watch.restarts += 1
        watch.streak += 1
        watch.failures += 1
        self._cursor = self.runtime.log_end()
        self.set_state("failing", incident.summary)
        self.alert(f"{self.spec.name} failed. {watch.reason} {incident.remedy}")
        self.save()
        if message := repairs.revert_if_due(self.rig, self.record, watch, incident):
            self._alerts.send(message)
        return incident

    def record_recovery(self) -> None:
        if self.watch.alerted:
            self._alerts.send(f"{self.spec.name} has recovered.")
            journal.add(self.rig, "recovery", self.spec.name, "It has recovered.")
        self.watch.streak = 0
        self.watch.alerted = False

    # Reporting.

    def set_state(self, state: ServiceState, reason: str = "") -> None:
        self.watch.state = state
        self.watch.reason = reason
        if state not in ANSWERING:
            self._unhealthy_at = time.monotonic()

    def set_blocked(self, fault: Fault) -> None:
        if self.watch.state != "blocked":
            self._add_incident(fault)
        self.set_state("blocked", f"{fault.cause} {fault.remedy}")
        self.alert(f"{self.spec.name} is blocked. {self.watch.reason}")

    def alert(self, message: str) -> None:
        """Sends the message, unless one was sent since the service last recovered."""
        if not self.watch.alerted:
            self.watch.alerted = True
            self._alerts.send(message)

    def save(self) -> None:
        """Writes the watch for `status` and the gateways, if it has changed or its file is gone."""
        if self.watch != self._saved or not health_records.watch_file(self.rig, self.spec.name).exists():
            self._saved = dataclasses.replace(self.watch)
            health_records.write_watch(self.rig, self.spec.name, self.watch)

    def _report(self, fault: Fault) -> None:
        """Records a fault and sends an alert, without a restart: a new server would find the GPU just as full."""
        self._add_incident(fault)
        self._alerts.send(f"{self.spec.name}: {fault.cause} {fault.remedy}")

    def _add_incident(self, fault: Fault, log: Sequence[LogLine] = ()) -> Incident:
        return health_records.add_incident(
            self.rig, self.spec, self.watch.generation, fault.kind, fault.cause, log, fault.remedy, fault.suspected
        )


def _resume_watch(watch: Watch, record: Record) -> Watch:
    """Returns the watch to go on with. A new watchdog takes over the last one's, and a new activation starts afresh."""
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
