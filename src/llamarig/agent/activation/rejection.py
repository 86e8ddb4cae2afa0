"""Remembers an update that failed, and writes a report fit for the fork's tracker."""

import os
import shlex
from pathlib import Path

from llamarig.agent.store import notes
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import nvidia, processes
from llamarig.common import files
from llamarig.protocol import secrets
from llamarig.protocol.jobs import Comparison, Failure
from llamarig.protocol.spec import Spec

KEPT_REJECTIONS = 50


def report_file(rig: Rig, name: str) -> Path:
    return Path(rig.names.service_file(name, "report.md"))


def remember(rig: Rig, spec: Spec, failure: Failure, comparison: Comparison | None = None) -> None:
    with rig.changing_state() as state:
        record = state.services[spec.name]
        record.rejected = dict([*record.rejected.items(), (spec.version, failure.cause)][-KEPT_REJECTIONS:])
    good = record.current if record.current.spec.version != spec.version else record.rollback_target
    report = _report(good.spec if good else spec, spec, failure, comparison or Comparison())
    for secret in filter(None, (rig.key_file.first(), *spec.launch.secret_env.values())):
        report = report.replace(secret, "[secret]")
    report = report.replace(str(rig.root), "$RIG_ROOT").replace(f"{Path.home()}/", "~/")
    files.write_atomic(report_file(rig, spec.name), report)
    notes.add_incident(rig, spec, record.current.number, "rejected", failure.cause, failure.detail)


def _report(old: Spec, new: Spec, failure: Failure, comparison: Comparison) -> str:
    found, system = nvidia.query(), os.uname()
    gpus = ", ".join(f"{gpu.name} (sm_{gpu.capability})" for gpu in found.gpus)
    rows = [("works", _versions(old)), ("fails", _versions(new))]
    rows += [("GPUs", f"{gpus}; driver {found.driver}" if gpus else "none"), ("toolkit", new.toolkit or "none")]
    rows += [
        (
            "host",
            f"{system.machine}, {os.cpu_count()} cores, {processes.memory_mib('MemTotal')} MiB, Linux {system.release}",
        )
    ]
    variables = [f"{name}={shlex.quote(value)}" for name, value in secrets.without(new.launch.env).items()]
    lines = [f"# {new.build}: {failure.cause}", "", *(f"- {label}: {value}" for label, value in rows)]
    lines += ["", "## Command line", "", _indented(" ".join([*variables, shlex.join(new.launch.argv)]))]
    if comparison.rows():
        lines += ["", "## Measurements", "", "| | works | fails |", "| --- | --- | --- |"]
        lines += [f"| {' | '.join(row)} |" for row in comparison.rows()]
    return "\n".join([*lines, "", "## Evidence", "", _indented(failure.detail or failure.cause), ""])


def _versions(spec: Spec) -> str:
    engine = f"{spec.pins.engine.wanted} at {spec.pins.engine.version}" if spec.pins.engine else spec.engine
    return "; ".join([engine, *(f"{part} {pin.wanted} at {pin.revision}" for part, pin in spec.pins.models.items())])


def _indented(text: str) -> str:
    return "\n".join(f"    {line}" for line in text.splitlines())
