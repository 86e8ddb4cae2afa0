"""The monitor of a service that loads on demand.

It starts the server when the scheduler has given it room, and checks it like any other. It restarts nothing: a server
that fails is unloaded, and the next request loads it again.
"""

import time
from collections.abc import Callable

from llamarig.agent.activation import unloading
from llamarig.agent.activation.gate import answers, verification
from llamarig.agent.activation.gate.verdict import Wrong
from llamarig.agent.on_demand import residency, saved_slots
from llamarig.agent.on_demand.residency import Inability, Stay
from llamarig.agent.on_demand.scheduling import BLOCKED_SECONDS
from llamarig.agent.runtimes import salvage
from llamarig.agent.runtimes.base import Presence
from llamarig.agent.store import journal
from llamarig.agent.store.rig import Rig
from llamarig.agent.system.processes import Process
from llamarig.agent.watchdog import exam
from llamarig.agent.watchdog.alerts import Alerts
from llamarig.agent.watchdog.checkup import Checkup
from llamarig.agent.watchdog.fault import Fault
from llamarig.agent.watchdog.gpu import GpuWatch
from llamarig.agent.watchdog.monitor import (
    FREE_RESTARTS,
    MAX_PAUSE_SECONDS,
    POLL_SECONDS,
    Looking,
    Monitor,
    Started,
    Watching,
)
from llamarig.common import commands
from llamarig.common.errors import RigError
from llamarig.common.signatures import Signature
from llamarig.protocol import failures
from llamarig.protocol.state import Proof, State

LOADING_POLL_SECONDS = 0.02
SEARCH_SECONDS = 60  # for a server that someone else has started
PORT_INTERVALS = 6  # between two looks at the port of a model that is idle
FIRST_PAUSE_SECONDS = 30  # after a load that failed; it doubles with each further one
DRIVER_KNOWN_SECONDS = 3  # the scheduler has just asked


class OnDemandMonitor(Monitor):
    def __init__(
        self, rig: Rig, state: State, name: str, alerts: Alerts, gpu: GpuWatch, wake_scheduler: Callable[[], None]
    ) -> None:
        super().__init__(rig, state, name, alerts, gpu)
        self.state = Looking()
        self._name = name
        self._wake_scheduler = wake_scheduler
        self._stay: Stay | None = None  # as it was last read
        self._server_since = 0.0  # of the stay that the known server belongs to
        self._has_launched = False  # that server, itself
        self._next_search = 0.0
        self._next_look_at_port = 0.0
        self._port_holder: RigError | None = None  # while it is idle

    def step(self) -> None:
        try:
            self._step()
        except Exception as error:
            if self._stay and not self._stay.ready:  # its waiters must not wait for ever
                failure = failures.describe(error)
                self._release(Inability(time.monotonic() + FIRST_PAUSE_SECONDS, failure.cause, failure.remedy))
                self._next_search = 0  # its server may have started all the same
            raise

    def _step(self) -> None:
        stay = self._read_stay()
        if stay and stay.leaving and unloading.attempt(self._runtime, self._before_unloading):
            self._wake_scheduler()
            stay = self._read_stay()
        state = self.state
        if stay and isinstance(state, Watching) and state.checkup.process.alive:
            self._look_after(state, stay)
        elif stay or not isinstance(state, Looking) or time.monotonic() >= self._next_search:
            with self._turn() as ours:
                if ours:
                    self._find_server(self._runtime.presence())
        if not self._stay:
            self._show_unloaded()

    def _seconds_to_next_step(self) -> float:
        if self._stay and self._stay.leaving:
            return unloading.RETRY_SECONDS
        return LOADING_POLL_SECONDS if self._stay and not self._stay.ready else POLL_SECONDS

    def _read_stay(self) -> Stay | None:
        self._stay = residency.read(self._rig).stays.get(self._name)
        return self._stay

    # While no process is known to run.

    def _find_server(self, presence: Presence) -> None:
        stay = self._read_stay()
        if not stay or stay.since != self._server_since:  # the known server was unloaded, and did not fail
            self.state = Looking()
        state = self.state
        has_exited = isinstance(state, Watching) or (
            isinstance(state, Started) and (presence.state in ("absent", "halted") or presence.restarts > 0)
        )
        was_stopped_by_hand = presence.state == "halted" and stay and stay.ready
        if has_exited and not was_stopped_by_hand:
            self._replace(self._exit_fault(), presence.restarts)
        elif presence.process:
            self._watch(presence.process, stay or self._take_in())
        elif isinstance(state, Started):
            return  # it is about to appear
        elif stay and not (stay.ready or stay.leaving):
            self._load(stay)
        elif stay or presence.state == "restarting":
            self._runtime.stop()
            self._release()
        self._next_search = time.monotonic() + SEARCH_SECONDS

    def _take_in(self) -> Stay:
        """A server that runs with no stay, as Docker's do after a reboot, has one until it is idle."""
        now = time.monotonic()
        with residency.changing(self._rig) as loads:
            self._stay = loads.stays.setdefault(self._name, Stay(since=now, used=now))
        return self._stay

    def _load(self, stay: Stay) -> None:
        if problem := self._obstacle(DRIVER_KNOWN_SECONDS):
            self._release(Inability(time.monotonic() + BLOCKED_SECONDS, problem.cause, problem.remedy, problem.name))
            return
        self._server_since = stay.since
        try:
            salvage.require_port(self._rig, self._spec)
            self._launch()
        except (RigError, OSError) as error:
            failure = failures.describe(error)
            self._replace(Fault("start", failure.cause, failure.remedy), 0)

    def _watch(self, process: Process, stay: Stay) -> None:
        """A server is not asked the gate's question on files that have passed it, unless it has failed since."""
        self._has_launched = isinstance(self.state, Started)
        self._server_since = stay.since
        if stay.proof and stay.proof.process != process.identity:  # its runtime restarted it while nobody watched
            self._note_ready(None)
            stay.ready = 0
        passed = self.watch.proof or self._record.proof
        proof = stay.proof
        if self._has_launched and passed and self._record.current.is_gated and not self.watch.streak:
            proof = Proof(process.identity, passed.files)
        checkup = Checkup(self._runtime, process, self._cursor, loaded=bool(stay.ready), proof=proof)
        self._begin_watching(checkup, restarts=0)
        if not (stay.ready or self.watch.streak):
            self._show("loading")
        self.wake()

    # While its process runs.

    def _look_after(self, state: Watching, stay: Stay) -> None:
        checkup = state.checkup
        if not stay.ready:
            api = self._runtime.api()
            patience = self._spec.health.load_timeout
            has_news = commands.wait_until(
                lambda: not checkup.process.alive or api.health(1).ok, POLL_SECONDS, LOADING_POLL_SECONDS
            )
            if not has_news and checkup.process.uptime > patience:
                state.condemned = Fault(
                    "hang", f"It had not loaded after {patience:g} s.", "Raise health.load_timeout."
                )
        if checkup.process.alive and (state.condemned or not stay.ready or time.monotonic() >= state.next_look):
            self._check(state)
        if checkup.used > stay.used:
            with residency.changing(self._rig) as loads:
                if current := loads.stays.get(self._name):
                    current.used = max(current.used, checkup.used)

    def _show_serving(self, checkup: Checkup, problem: Signature | None) -> None:
        if self._stay and not self._stay.ready and (fault := self._lack_of_context(checkup)):
            self._runtime.stop()
            self._release(Inability(time.monotonic() + FIRST_PAUSE_SECONDS, fault.what, fault.remedy, fault.kind))
            return
        super()._show_serving(checkup, problem)
        if self._stay and not self._stay.ready:
            proof = verification.current(self._runtime, checkup.process)
            if self._has_launched:  # otherwise its slots may be in use
                saved_slots.restore(self._runtime, proof)
            self._write_watch()
            self._note_ready(proof)
            if self._has_launched:
                journal.add(self._rig, "swap", self._name, f"Loaded in {checkup.process.uptime:.1f} s.")

    def _note_ready(self, proof: Proof | None) -> None:
        """With a proof, the gateways may send it requests."""
        with residency.changing(self._rig) as loads:
            loads.unable.pop(self._name, None)
            self._stay = loads.stays.get(self._name)
            if self._stay:
                self._stay.ready, self._stay.proof = time.monotonic() if proof else 0, proof

    def _before_unloading(self, stay: Stay) -> None:
        """Most stays are too short for the watchdog's question. Now that it is idle, that costs nobody anything."""
        if not stay.ready:
            return
        try:
            if stay.leaving == "idle" and not self._runtime.api().sleeping():
                answers.check(self._runtime.api())
        except Wrong as wrong:
            self._note_failure(exam.fault_for(wrong), refuse=True)
        else:
            self._recovered()

    # After a failure.

    def _replace(self, fault: Fault, restarts: int) -> None:
        """Its waiters hear of it first, since a hung server takes seconds to end."""
        was_loading = not (self._stay and self._stay.ready)
        self._note_failure(fault, refuse=was_loading or self.watch.streak >= FREE_RESTARTS)
        self._runtime.stop()
        self._release()

    def _note_failure(self, fault: Fault, refuse: bool) -> None:
        incident = self._record_failure(fault, 0)
        pause = min(FIRST_PAUSE_SECONDS * 2 ** min(self.watch.streak - 1, 10), MAX_PAUSE_SECONDS)
        with residency.changing(self._rig) as loads:
            if stay := loads.stays.get(self._name):
                stay.leaving = "fault"
            if refuse:
                loads.unable[self._name] = Inability(time.monotonic() + pause, self.watch.reason, incident.remedy)

    def _release(self, unable: Inability | None = None) -> None:
        self.state, self._stay = Looking(), None
        with residency.changing(self._rig) as loads:
            loads.release(self._name)
            if unable:
                loads.unable[self._name] = unable
        self._wake_scheduler()

    def _show_unloaded(self) -> None:
        unable = residency.read(self._rig).unable.get(self._name)
        if time.monotonic() >= self._next_look_at_port or (self._port_holder and self.watch.condition != "blocked"):
            self._next_look_at_port = time.monotonic() + PORT_INTERVALS * self._spec.health.interval
            self._port_holder = salvage.port_taken_from_idle(self._rig, self._spec)
        if not unable and self._port_holder:
            self._show_blocked(Fault("port-taken", self._port_holder.cause, self._port_holder.remedy))
        elif not unable:
            self._show("idle")
        elif unable.obstacle:
            self._show_blocked(Fault(unable.obstacle, unable.cause, unable.remedy))
        else:
            self._show("failing", unable.cause)
