"""doctor --report: what a host is and does, in a file that can be attached to a public bug."""

import dataclasses
import json
import platform
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llamarig
from llamarig.common import files, wire
from llamarig.connections.session import Session
from llamarig.planning import redaction
from llamarig.planning.fit import memory
from llamarig.planning.plan import Scope
from llamarig.protocol import failures
from llamarig.protocol.facts import Facts
from llamarig.protocol.names import slug
from llamarig.protocol.reports import engine_version, format_time, model_versions
from llamarig.protocol.reports.setup import Finding
from llamarig.protocol.spec import RAM
from llamarig.workflows.deploy import preview
from llamarig.workflows.measure import fit

FORMAT = 1
PRIVATE = (
    "state",
    "other_rigs",
    "foreign",
    "listeners",
    "access",
)  # these facts hold secrets, or describe the user's programs


def write(session: Session, findings: list[Finding]) -> Path:
    report = {
        "format": FORMAT,
        "at": format_time(time.time()),
        "llamarig": llamarig.__version__,
        "controller": f"Python {platform.python_version()} on {platform.platform()}",
        "findings": findings,
        "probe": _probe(session.facts),
        "plan": _result_or_error(lambda: _plan(session)),
        "services": {name: _service(session, name) for name in session.records()},
        "memory": _result_or_error(lambda: _memory(session)),
        "fit": _result_or_error(lambda: fit.report(session, "")),
    }
    cleaned = redaction.redact(json.loads(wire.dumps(report)), redaction.secrets_of(session.probed))
    file = session.lab.project.root / f"reports/doctor-{slug(session.host.name)}-{time.strftime('%Y%m%d-%H%M%S')}.json"
    files.write_atomic(file, json.dumps(cleaned, indent=2) + "\n", 0o644)
    return file


def _result_or_error(gather: Callable[[], object]) -> object:
    """Returns the result, or the error: what fails here may be the very bug that is reported."""
    try:
        return gather()
    except Exception as error:
        return {"error": failures.describe(error)}


def _probe(facts: Facts) -> dict[str, object]:
    shown = {field.name: getattr(facts, field.name) for field in dataclasses.fields(facts) if field.name not in PRIVATE}
    services = {name: dataclasses.replace(status, definition="") for name, status in facts.services.items()}
    return shown | {"services": services}


def _plan(session: Session) -> object:
    """Returns the plan without units and Compose files, whose quoting would hide a secret from the redaction."""
    planned = preview.report(session, Scope())
    services = {name: dataclasses.replace(service, diff="") for name, service in planned.services.items()}
    return dataclasses.replace(planned, services=services)


def _service(session: Session, name: str) -> dict[str, Any]:
    """Describes a service. Incidents' logs are left out, since this file is meant to be made public."""
    current = session.records()[name].current
    return {
        "build": current.spec.build,
        "version": engine_version(current.spec.pins),
        "models": model_versions(current.spec.pins),
        "argv": current.spec.launch.argv,
        "gate": current.figures,
        "incidents": [dataclasses.replace(incident, log="", log_times=[]) for incident in session.ask.incidents(name)],
    }


def _memory(session: Session) -> dict[str, Any]:
    """Returns the predicted and measured MiB by service and device. A value is None if it was not measured."""
    facts = session.facts
    services = {}
    for name, predicted in fit.predictions(session).items():
        at_gate: dict[str, float | None] = {}
        now: dict[str, float | None] = {}
        if record := facts.state.services.get(name):
            figures = record.current.figures
            at_gate = {**memory.by_device(figures.gpu_mib, facts), RAM: figures.ram_mib}
            now = {**memory.by_device(facts.gpu_mib_of(name), facts), RAM: facts.services[name].memory_mib}
        services[name] = {
            device: {"predicted": predicted.get(device), "at_gate": at_gate.get(device), "now": now.get(device)}
            for device in predicted | at_gate | now
        }
    return services
