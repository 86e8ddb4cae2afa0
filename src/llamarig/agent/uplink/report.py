"""The state of each service, as gateways hear it."""

import contextlib
import dataclasses
import functools
import math
import time
from pathlib import Path

from llamarig.agent.on_demand import residency
from llamarig.agent.on_demand.residency import Residency
from llamarig.agent.runtimes import api
from llamarig.agent.store import health_records
from llamarig.agent.store.rig import Rig
from llamarig.agent.store.run_files import RunFile
from llamarig.agent.system import processes
from llamarig.agent.system.processes import Process
from llamarig.agent.uplink import haproxy
from llamarig.agent.uplink.connection import Connection
from llamarig.common import files, wire
from llamarig.protocol.gateway import HostWord, Uplink
from llamarig.protocol.health import Watch
from llamarig.protocol.spec import Spec
from llamarig.protocol.state import Proof, Record, State, Wanted
from llamarig.protocol.uplink import PATH, Reply, Report, ServiceReport

MAX_MESSAGE = 1000
RETRY_SECONDS = 60  # for the clients of a pause with no set end
CERTIFICATE_SECONDS = 5

_certificates: dict[str, tuple[float, str]] = {}  # by service: when its server was asked, and what it showed


def lease_file(rig: Rig) -> Path:
    """It has the names of the services that are changing, for as long as it is locked."""
    return rig.run_file(RunFile.CHANGING_LOCK)


def compose(rig: Rig) -> Report:
    stamp = time.monotonic_ns() // 1000  # first, so that no report outranks one that knew more
    leased = files.read(lease_file(rig)).split() if files.is_locked(lease_file(rig)) else []
    state = current_state(rig)
    loads = residency.read(rig)
    services = dict.fromkeys(leased, ServiceReport("changing"))
    for name, record in state.services.items():
        word = "changing" if name in leased else word_for(rig, state, loads, name)
        now = record.current
        certificate = _certificate(now.spec) if now.spec.kind.serves_a_model and word == "serving" else ""
        service = ServiceReport(word, now.figures.slots, now.context, now.shared_context, certificate)
        services[name] = _with_refusal(service, state, loads, name)
    return Report(processes.boot_id(), stamp, services)


def send(connection: Connection, report: Report) -> Reply:
    """Raises RigError. The gateway holds a poll for up to a second."""
    if connection.uplink.address and not connection.uplink.certificate:
        return haproxy.send(connection.uplink, report)
    return wire.loads(Reply, connection.post(PATH, wire.dumps(report)))


def send_once(uplink: Uplink, rig: Rig) -> Reply:
    with contextlib.closing(Connection(uplink)) as connection:
        return send(connection, compose(rig))


def current_state(rig: Rig) -> State:
    """It is decoded again only when its text has changed, since reports go out every second, or more often."""
    return _decoded_state(rig, files.read(rig.store.file))


def word_for(rig: Rig, state: State, loads: Residency, name: str) -> HostWord:
    record = state.services[name]
    watch = _watch_of(rig, name, record)
    has_passed = _still_runs(watch.proof or record.proof)
    if state.trial and name in state.trial.names:  # its job has died
        if files.is_locked(rig.activation_lock):
            return "changing"
        # Its undo may keep failing, and requests wait for a change without end. On a full disk the trial stays in the
        # state after it was undone.
        if not has_passed:
            return "loading"
    if state.wanted(name) is Wanted.PAUSED:
        return "paused"
    if state.wanted(name) is Wanted.ON_DEMAND:
        return _word_on_demand(loads, name, watch)
    if record.stopped or watch.condition == "stopped":
        return "stopped"
    if watch.condition == "blocked" or (watch.condition == "failing" and watch.streak):
        return "failing"
    if has_passed or watch.condition in ("healthy", "sleeping"):
        return "serving"
    return "unknown" if watch.condition == "failing" else "loading"  # the watchdog's own trouble says nothing of it


def _word_on_demand(loads: Residency, name: str, watch: Watch) -> HostWord:
    stay = loads.stays.get(name)
    if not stay or stay.leaving:
        return "unable" if loads.refusing(name, time.monotonic()) else "idle"
    if not _still_runs(stay.proof):
        return "waking"
    return "failing" if watch.condition == "blocked" else "serving"


def _with_refusal(service: ServiceReport, state: State, loads: Residency, name: str) -> ServiceReport:
    if service.state == "unable":
        unable = loads.unable[name]
        seconds, message = unable.until - time.monotonic(), f"{name} could not be loaded. {unable.cause}"
    elif service.state == "paused" and state.pause:
        seconds = state.pause.until - time.time() if state.pause.until else RETRY_SECONDS
        message = f"The host of {name} is paused {state.pause.end}."
    else:
        return service
    return dataclasses.replace(service, refusal=message[:MAX_MESSAGE], retry_after=max(1, math.ceil(seconds)))


def _certificate(spec: Spec) -> str:
    """Asks its server now and then, since one that has restarted may show a renewed certificate."""
    if not spec.tls:
        return ""
    asked, known = _certificates.get(spec.name, (-math.inf, ""))
    if time.monotonic() - asked > CERTIFICATE_SECONDS:
        known = api.certificate(spec) or known
        _certificates[spec.name] = time.monotonic(), known
    return known


@functools.lru_cache(maxsize=1)
def _decoded_state(rig: Rig, _text: str) -> State:
    return rig.state()


def _watch_of(rig: Rig, name: str, record: Record) -> Watch:
    """Right after an activation, the watchdog's note is still about the server before."""
    watch = health_records.read_watch(rig, name)
    return watch if watch.activated == record.activated else Watch()


def _still_runs(proof: Proof | None) -> bool:
    """The process that answered the test question."""
    process = Process.from_identity(proof.process) if proof else None
    return bool(process and process.alive)
