"""Records an update that failed, and writes a report for the fork's issue tracker."""

import os
import shlex
from pathlib import Path

from llamarig.agent.store import health_records
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import nvidia, processes
from llamarig.common import files
from llamarig.common.errors import MiscomputingEngine
from llamarig.protocol import secrets
from llamarig.protocol.jobs import Comparison, Failure
from llamarig.protocol.logs import untimed
from llamarig.protocol.spec import Spec
from llamarig.protocol.state import Record

KEPT_REJECTIONS = 50


def report_file(rig: Rig, name: str) -> Path:
    return Path(rig.names.service_file(name, "report.md"))


def mark_rejected(
    rig: Rig, spec: Spec, failure: Failure, comparison: Comparison | None = None, finding: str = ""
) -> None:
    """Marks the version as rejected, and writes its report and an incident. `finding` is a bisection's result."""
    with rig.changing_state() as state:
        record = state.services[spec.name]
        rejections = [*record.rejected.items(), (spec.version, failure.cause)]
        record.rejected = dict(rejections[-KEPT_REJECTIONS:])
        if spec.pins.engine and failure.kind == MiscomputingEngine.__name__ and _has_same_models(record, spec):
            record.miscomputing = [*record.miscomputing, spec.pins.engine.version][-KEPT_REJECTIONS:]
    good = record.current if record.current.spec.version != spec.version else record.rollback_target
    report = _report(good.spec if good else spec, spec, failure, comparison or Comparison(), finding)
    report = secrets.masked(report, [rig.key_file.first(), *spec.launch.secret_env.values()])
    report = report.replace(str(rig.root), "$RIG_ROOT").replace(f"{Path.home()}/", "~/")
    files.write_atomic(report_file(rig, spec.name), report)
    health_records.add_incident(rig, spec, record.current.number, "rejected", failure.cause, untimed(failure.detail))


def _has_same_models(record: Record, spec: Spec) -> bool:
    return record.current.spec.pins.models == spec.pins.models


def _report(old: Spec, new: Spec, failure: Failure, comparison: Comparison, finding: str) -> str:
    cards = nvidia.query()
    gpus = ", ".join(f"{gpu.name} (sm_{gpu.capability})" for gpu in cards.gpus)
    system = os.uname()
    memory = processes.memory_mib("MemTotal")
    variables = [f"{name}={shlex.quote(value)}" for name, value in secrets.without(new.launch.env).items()]
    lines = [
        f"# {new.build}: {failure.cause}",
        "",
        *(
            [finding, "The figures under *works* are of the build that served when the search began.", ""]
            if finding
            else []
        ),
        f"- works: {_versions(old)}",
        f"- fails: {_versions(new)}",
        f"- GPUs: {gpus}; driver {cards.driver}" if gpus else "- GPUs: none",
        f"- toolkit: {new.toolkit or 'none'}",
        f"- host: {system.machine}, {os.cpu_count()} cores, {memory} MiB, {system.sysname} {system.release}",
        "",
        "## Command line",
        "",
        _indented(" ".join([*variables, shlex.join(new.launch.argv)])),
    ]
    if rows := comparison.rows():
        lines += ["", "## Measurements", "", "| | works | fails |", "| --- | --- | --- |"]
        lines += [f"| {' | '.join(row)} |" for row in rows]
    lines += ["", "## Evidence", "", _indented(failure.detail or failure.cause), ""]
    return "\n".join(lines)


def _versions(spec: Spec) -> str:
    engine = f"{spec.pins.engine.wanted} at {spec.pins.engine.version}" if spec.pins.engine else spec.engine
    return "; ".join([engine, *(f"{part} {pin.wanted} at {pin.revision}" for part, pin in spec.pins.models.items())])


def _indented(text: str) -> str:
    return "\n".join(f"    {line}" for line in text.splitlines())
