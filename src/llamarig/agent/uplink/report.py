"""Builds and sends this host's report to a gateway, which has the state of each service."""

import contextlib
import dataclasses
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
from llamarig.protocol.gateway import Uplink
from llamarig.protocol.health import Watch
from llamarig.protocol.service_state import ANSWERING, FAULTY, ServiceState
from llamarig.protocol.spec import Spec
from llamarig.protocol.state import Proof, Record, State, Wanted
from llamarig.protocol.uplink import PATH, Reply, Report, ServiceReport

MAX_MESSAGE = 1000
RETRY_SECONDS = 60  # for the clients of a pause with no set end
CERTIFICATE_SECONDS = 5

_certificates: dict[str, tuple[float, str]] = {}  # by service: when it was last fetched, and its fingerprint


def lease_file(rig: Rig) -> Path:
    """Returns the file that lists the changing services. Its content counts only while it is locked."""
    return rig.run_file(RunFile.CHANGING_LOCK)


def compose(rig: Rig) -> Report:
    stamp = time.monotonic_ns() // 1000  # taken first, so that a later stamp never comes with older facts
    leased = files.read(lease_file(rig)).split() if files.is_locked(lease_file(rig)) else []
    state, models = rig.cached_state(), residency.read(rig)
    services = dict.fromkeys(leased, ServiceReport("changing"))
    for name, record in state.services.items():
        report = ServiceReport("changing") if name in leased else _report_of(rig, state, models, name)
        current = record.current
        is_answering = current.spec.kind.serves_a_model and report.state == "healthy"
        services[name] = dataclasses.replace(
            report,
            slots=current.figures.slots,
            context=current.context,
            shared_context=current.shared_context,
            certificate=_certificate(current.spec) if is_answering else "",
        )
    return Report(processes.boot_id(), stamp, services)


def send(connection: Connection, report: Report) -> Reply:
    """Sends the report, and returns the reply. Raises RigError. The gateway holds a poll for up to a second."""
    if connection.uplink.address and not connection.uplink.certificate:
        return haproxy.send(connection.uplink, report)
    return wire.loads(Reply, connection.post(PATH, wire.dumps(report)))


def send_once(uplink: Uplink, rig: Rig) -> Reply:
    with contextlib.closing(Connection(uplink)) as connection:
        return send(connection, compose(rig))


def _report_of(rig: Rig, state: State, models: Residency, name: str) -> ServiceReport:
    """Returns the state of a service that no running activation has leased."""
    record = state.services[name]
    watch = _watch_of(rig, name, record)
    has_passed = _still_runs(watch.proof or record.proof)
    if state.trial and name in state.trial.names:  # its job has died
        if files.is_locked(rig.activation_lock):
            return ServiceReport("changing")
        # The undo may keep failing, and requests would wait for a "changing" service for ever. On a full disk the trial
        # even stays in the state after it was undone.
        if not has_passed:
            return ServiceReport("loading")
    if state.pause and state.wanted(name) is Wanted.PAUSED:
        seconds = state.pause.until - time.time() if state.pause.until else RETRY_SECONDS
        return _refusal("paused", f"The host of {name} is paused {state.pause.end}.", seconds)
    if state.wanted(name) is Wanted.ON_DEMAND:
        return _report_on_demand(models, name, watch)
    if record.stopped or watch.state == "stopped":
        return ServiceReport("stopped")
    if watch.state in FAULTY and (watch.state != "failing" or watch.streak):
        return ServiceReport(watch.state)
    if has_passed or watch.state in ANSWERING:
        return ServiceReport("healthy")
    return ServiceReport(None if watch.state == "failing" else "loading")  # None: the watchdog cannot check it


def _report_on_demand(models: Residency, name: str, watch: Watch) -> ServiceReport:
    model = models.loaded.get(name)
    if model and not model.unload_reason:
        if not _still_runs(model.proof):
            return ServiceReport("loading", loads_on_request=True)
        # A failure unloads it. One that is still noted is of an earlier server, or is the watchdog's own.
        return ServiceReport(watch.state if watch.state in FAULTY and watch.state != "failing" else "healthy")
    if failure := models.recent_failure(name):
        return _refusal(failure.state, f"{name} could not be loaded. {failure.cause}", failure.until - models.now)
    return ServiceReport("idle", loads_on_request=True)


def _refusal(state: ServiceState, message: str, seconds: float) -> ServiceReport:
    return ServiceReport(state, refusal=message[:MAX_MESSAGE], retry_after=max(1, math.ceil(seconds)))


def _certificate(spec: Spec) -> str:
    """Returns the fingerprint of the server's certificate. It is cached briefly, since a restart may renew it."""
    if not spec.tls:
        return ""
    fetched_at, fingerprint = _certificates.get(spec.name, (-math.inf, ""))
    if time.monotonic() - fetched_at > CERTIFICATE_SECONDS:
        fingerprint = api.certificate(spec) or fingerprint
        _certificates[spec.name] = time.monotonic(), fingerprint
    return fingerprint


def _watch_of(rig: Rig, name: str, record: Record) -> Watch:
    """Returns the watchdog's record of the service, or an empty one if that is from before the latest activation."""
    watch = health_records.read_watch(rig, name)
    return watch if watch.activated == record.activated else Watch()


def _still_runs(proof: Proof | None) -> bool:
    """Returns whether the process that passed the test question is still alive."""
    process = Process.from_identity(proof.process) if proof else None
    return bool(process and process.alive)
