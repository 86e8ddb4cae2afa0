"""What the watchdog writes down. None of it may fail for want of disk space."""

import contextlib
import dataclasses
import time
from collections.abc import Sequence
from pathlib import Path

from llamarig.agent.store import journal
from llamarig.agent.store.rig import Rig
from llamarig.agent.store.run_files import RunFile
from llamarig.common import evidence, files, signatures, wire
from llamarig.common.signatures import Signature
from llamarig.protocol.health import Incident, Watch
from llamarig.protocol.logs import TIME_FORMAT, LogLine
from llamarig.protocol.names import slug
from llamarig.protocol.spec import Spec

KEPT_INCIDENTS = 20
KEPT_LOG_LINES = 30
KEPT_LOG_BYTES = 6000


def watch_file(rig: Rig, name: str) -> Path:
    return rig.run_file(RunFile.SERVICE_HEALTH, slug(name))


def read_watch(rig: Rig, name: str) -> Watch:
    try:
        return wire.loads(Watch, files.read(watch_file(rig, name)))
    except (ValueError, TypeError):
        return Watch()


def write_watch(rig: Rig, name: str, watch: Watch) -> None:
    files.write_note(watch_file(rig, name), wire.dumps(watch))


def incidents(rig: Rig, name: str) -> list[Incident]:
    """Oldest first."""
    try:
        return wire.loads(list[Incident], files.read(_incident_file(rig, name)))
    except (ValueError, TypeError):
        return []


def add_incident(
    rig: Rig,
    spec: Spec,
    generation: int,
    kind: str,
    what: str,
    lines: Sequence[LogLine],
    remedy: str = "",
    suspected: Signature | None = None,
) -> Incident:
    lines = lines[-KEPT_LOG_LINES:]
    log = "\n".join(line.text for line in lines)[-KEPT_LOG_BYTES:]
    known = signatures.match(log) or suspected
    incident = Incident(
        at=time.time(),
        kind=kind,
        build=spec.build,
        generation=generation,
        what=what,
        cause=known.cause if known else "",
        remedy=known.remedy if known else remedy,
        log=log,
        log_times=[line.at for line in lines[-len(log.split("\n")) :]],
    )
    journal.add(rig, "incident", spec.name, incident.summary, at=incident.at)
    kept = incidents(rig, spec.name)
    is_repeat = (
        kept
        and dataclasses.replace(kept[-1], at=incident.at, log=log, log_times=incident.log_times, count=1) == incident
    )
    if is_repeat:
        incident = dataclasses.replace(incident, count=kept.pop().count + 1)
    with contextlib.suppress(OSError):  # on a full disk the old records stay whole
        files.write_atomic(_incident_file(rig, spec.name), wire.dumps([*kept, incident][-KEPT_INCIDENTS:]))
    return incident


def clean_incidents(rig: Rig, name: str) -> None:
    """Takes users' text out of the evidence that an earlier release kept."""
    if kept := incidents(rig, name):
        logs = ["\n".join(map(evidence.cleaned, incident.log.split("\n"))) for incident in kept]
        cleaned = [dataclasses.replace(incident, log=log) for incident, log in zip(kept, logs, strict=True)]
        files.write_atomic(_incident_file(rig, name), wire.dumps(cleaned))


def hand_over(rig: Rig, former: str, name: str) -> None:
    """To a service's new name."""
    if kept := incidents(rig, former):
        with contextlib.suppress(OSError):
            files.write_atomic(_incident_file(rig, name), wire.dumps(kept))


def log(message: str) -> None:
    with contextlib.suppress(OSError):
        print(time.strftime(TIME_FORMAT), message, flush=True)


def _incident_file(rig: Rig, name: str) -> Path:
    return Path(rig.names.service_file(name, "incidents.json"))
