"""Measures a running service, and keeps the result with all that it depends on."""

import dataclasses
import time
from collections.abc import Callable
from pathlib import Path

from llamarig.common import files, wire
from llamarig.common.errors import InputError, RigError
from llamarig.connections.session import Session
from llamarig.protocol import secrets
from llamarig.protocol.jobs import Job
from llamarig.protocol.measurements import Benchmark, Measured, Row, mean_and_stdev
from llamarig.protocol.names import slug
from llamarig.protocol.reports import ByService, engine_version, format_time, model_versions
from llamarig.protocol.reports.measure import BenchRow, BenchRun, Figure, Hardware
from llamarig.protocol.service_state import ANSWERING
from llamarig.workflows import jobs

FORMAT = 1


def run(
    session: Session, only: str, work: Benchmark, compare: list[str], as_page: Callable[[list[BenchRun]], str]
) -> ByService[BenchRun]:
    folder = session.lab.project.root / "reports/bench"
    services = {}
    names = [only] if only else _chat_models(session)
    for name in names:
        require_running(session, name)
        prefix = f"{slug(session.host.name)}-{slug(name)}"
        earlier = [_load(saved, sorted(folder.glob(f"{prefix}-????????-??????.json"))) for saved in compare]
        job = Job.create(dataclasses.replace(work, service=name), f"bench {name}", name)
        result = _result(session, name, jobs.require(jobs.run(session, job)).measured or Measured())
        file = folder / f"{prefix}-{time.strftime('%Y%m%d-%H%M%S')}.json"
        page = file.with_suffix(".html")
        files.write_atomic(file, wire.dumps(result, indent=2) + "\n", 0o644)
        files.write_atomic(page, as_page([*earlier, result]), 0o644)
        services[name] = dataclasses.replace(result, file=str(file), page=str(page))
    return ByService(services)


def require_running(session: Session, name: str) -> None:
    if session.records(name)[name].current.spec.gate.kind != "chat":
        raise InputError(f"{name} is not a chat model.", "Only those can be measured.")
    state = session.facts.services[name].state
    if state == "idle":
        raise RigError(f"{name} is not loaded.", f"Load it with `start --service {name}`, and run again.")
    if state not in ANSWERING:
        raise RigError(f"{name} is {state}.", "Start it, or see `why`.")


def _chat_models(session: Session) -> list[str]:
    running = [record.current.spec for record in session.records().values() if not record.stopped]
    names = [spec.name for spec in running if spec.gate.kind == "chat"]
    names = [name for name in names if session.facts.services[name].state != "idle"] or names[:1]
    if not names:
        raise RigError(f"No chat model runs on {session.host.name}.", "Run `deploy`.")
    return names


def _result(session: Session, name: str, measured: Measured) -> BenchRun:
    facts, spec = session.facts, session.records()[name].current.spec
    gpus = [gpu.name for gpu in facts.nvidia.gpus]
    return BenchRun(
        format=FORMAT,
        at=format_time(time.time()),
        host=session.host.name,
        service=name,
        build=spec.build,
        version=engine_version(spec.pins),
        models=model_versions(spec.pins),
        argv=spec.launch.argv,
        env=secrets.without(spec.launch.env),
        hardware=Hardware(facts.cpu, facts.cores, facts.total_mib, gpus, facts.nvidia.driver),
        rows=[_row(row) for row in measured.rows],
        fill=measured.fill,
    )


def _row(row: Row) -> BenchRow:
    figures = {name: Figure(*mean_and_stdev(values), values) for name, values in row.samples.items()}
    shape = row.shape
    return BenchRow(shape.kind, shape.depth, shape.concurrency, shape.prompt, shape.output, row.skipped, **figures)


def _load(name: str, saved: list[Path]) -> BenchRun:
    if name == "last" and not saved:
        raise InputError("There is no earlier run of this service.", "Run without --compare.")
    file = saved[-1] if name == "last" else Path(name).expanduser()
    try:
        return wire.loads(BenchRun, file.read_bytes())
    except (OSError, ValueError, TypeError):
        remedy = "Name a JSON file under reports/bench, or `last`."
        raise InputError(f"{name} is not a result of `bench`.", remedy) from None
