"""Measures a running service, and keeps the result with all that it depends on."""

import dataclasses
import json
import time
from pathlib import Path

from llamarig.common import files, wire
from llamarig.common.errors import InputError, RigError
from llamarig.connections.session import Session
from llamarig.planning import page
from llamarig.protocol import secrets
from llamarig.protocol.jobs import Job
from llamarig.protocol.measurements import Benchmark, Measured, Row, spread
from llamarig.protocol.names import slug
from llamarig.workflows.reports import Report, moment
from llamarig.workflows.steps import jobs

FORMAT = 1


def run(session: Session, only: str, work: Benchmark, compare: list[str]) -> Report:
    services, folder = {}, session.lab.project.root / "reports/bench"
    names = (
        [only]
        if only
        else [
            name
            for name, each in session.records().items()
            if not each.stopped and each.current.spec.gate.kind == "chat"
        ]
    )
    if not names:
        raise RigError(f"No chat model runs on {session.host.name}.", "Run `deploy`.")
    for name in names:
        require_running(session, name)
        prefix = f"{slug(session.host.name)}-{slug(name)}"
        earlier = [_load(each, sorted(folder.glob(f"{prefix}-????????-??????.json"))) for each in compare]
        job = Job.create(dataclasses.replace(work, service=name), f"bench {name}", name)
        result = _result(session, name, jobs.require(jobs.run(session, job)).measured or Measured())
        file = folder / f"{prefix}-{time.strftime('%Y%m%d-%H%M%S')}.json"
        files.write_atomic(file, wire.dumps(result, indent=2) + "\n", 0o644)
        files.write_atomic(file.with_suffix(".html"), page.render([*earlier, result]), 0o644)
        services[name] = result | {"file": str(file), "page": str(file.with_suffix(".html"))}
    return {"services": services}


def require_running(session: Session, name: str) -> None:
    if session.records(name)[name].current.spec.gate.kind != "chat":
        raise InputError(f"{name} is not a chat model.", "Only those can be measured.")
    if (condition := session.facts.services[name].condition) not in ("healthy", "sleeping"):
        raise RigError(f"{name} is {condition}.", "Start it, or see `why`.")


def _result(session: Session, name: str, measured: Measured) -> Report:
    facts, spec = session.facts, session.records()[name].current.spec
    return {
        "format": FORMAT,
        "at": moment(time.time()),
        "host": session.host.name,
        "service": name,
        "build": spec.build,
        "version": spec.pins.engine and spec.pins.engine.version,
        "models": {part: f"{pin.wanted} at {pin.revision}" for part, pin in spec.pins.models.items()},
        "argv": spec.launch.argv,
        "env": secrets.without(spec.launch.env),
        "hardware": {
            "cpu": facts.cpu,
            "cores": facts.cores,
            "memory_mib": facts.total_mib,
            "gpus": [gpu.name for gpu in facts.nvidia.gpus],
            "driver": facts.nvidia.driver,
        },
        "rows": [_row(row) for row in measured.rows],
        "fill": measured.fill and dataclasses.asdict(measured.fill),
    }


def _row(row: Row) -> Report:
    figures = {
        name: dict(zip(("mean", "std"), spread(values), strict=True)) | {"values": values}
        for name, values in row.samples.items()
    }
    return dataclasses.asdict(row.shape) | figures | {"skipped": row.skipped}


def _load(name: str, saved: list[Path]) -> Report:
    if name == "last" and not saved:
        raise InputError("There is no earlier run of this service.", "Run without --compare.")
    try:
        found: Report = json.loads((saved[-1] if name == "last" else Path(name).expanduser()).read_bytes())
        page.render([found])
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        raise InputError(
            f"{name} is not a result of `bench`.", "Name a JSON file under reports/bench, or `last`."
        ) from None
    return found
