"""What the watchdog writes down. None of it may fail for want of disk space."""

import contextlib
import dataclasses
import time
from pathlib import Path

from llamarig.agent.store.rig import Rig
from llamarig.common import files, signatures, wire
from llamarig.common.signatures import Signature
from llamarig.protocol.facts import Incident, Watch
from llamarig.protocol.names import slug
from llamarig.protocol.spec import Spec

KEPT_INCIDENTS = 20
KEPT_LOG_LINES = 30
KEPT_LOG_BYTES = 6000


def read_watch(rig: Rig, name: str) -> Watch:
    try:
        return wire.loads(Watch, files.read(rig.run_file(f"{slug(name)}.watch")))
    except (ValueError, TypeError):
        return Watch()


def write_watch(rig: Rig, name: str, watch: Watch) -> None:
    files.write_note(rig.run_file(f"{slug(name)}.watch"), wire.dumps(watch))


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
    log: str,
    remedy: str = "",
    suspected: Signature | None = None,
) -> Incident:
    log = files.last_lines(log, KEPT_LOG_LINES)[-KEPT_LOG_BYTES:]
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
    )
    kept = incidents(rig, spec.name)
    is_repeat = kept and dataclasses.replace(kept[-1], at=incident.at, log=log, count=1) == incident
    if is_repeat:
        incident = dataclasses.replace(incident, count=kept.pop().count + 1)
    with contextlib.suppress(OSError):  # on a full disk the old records stay whole
        files.write_atomic(_incident_file(rig, spec.name), wire.dumps([*kept, incident][-KEPT_INCIDENTS:]))
    return incident


def hand_over(rig: Rig, former: str, name: str) -> None:
    """To a service's new name."""
    if kept := incidents(rig, former):
        with contextlib.suppress(OSError):
            files.write_atomic(_incident_file(rig, name), wire.dumps(kept))


def log(message: str) -> None:
    with contextlib.suppress(OSError):
        print(time.strftime("%Y-%m-%d %H:%M:%S"), message, flush=True)


def _incident_file(rig: Rig, name: str) -> Path:
    return Path(rig.names.service_file(name, "incidents.json"))
