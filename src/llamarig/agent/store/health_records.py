"""The watchdog's records: each service's health and incidents, and its log. A full disk must not make them fail."""

import contextlib
import dataclasses
import time
from collections.abc import Sequence
from pathlib import Path

from llamarig.agent.store.rig import Rig
from llamarig.agent.store.run_files import RunFile
from llamarig.common import files, signatures, wire
from llamarig.common.signatures import Signature
from llamarig.protocol.health import Incident, Watch
from llamarig.protocol.logs import TIME_FORMAT, LogLine
from llamarig.protocol.names import slug
from llamarig.protocol.spec import Spec

KEPT_INCIDENTS = 200  # per service
KEPT_WITH_EVIDENCE = 20  # only this many of the latest keep their log
KEPT_LOG_LINES = 30
KEPT_LOG_BYTES = 6000


def watch_file(rig: Rig, name: str) -> Path:
    return rig.run_file(RunFile.SERVICE_HEALTH, slug(name))


def read_watch(rig: Rig, name: str) -> Watch:
    return wire.read(Watch, watch_file(rig, name), Watch())


def write_watch(rig: Rig, name: str, watch: Watch) -> None:
    files.write_note(watch_file(rig, name), wire.dumps(watch))


def incidents(rig: Rig, name: str) -> list[Incident]:
    """Returns a service's incidents, oldest first."""
    return wire.read(list[Incident], _incident_file(rig, name), [])


def add_incident(
    rig: Rig,
    spec: Spec,
    generation: int,
    kind: str,
    description: str,
    lines: Sequence[LogLine],
    remedy: str = "",
    suspected: Signature | None = None,
) -> Incident:
    lines = lines[-KEPT_LOG_LINES:]
    log = "\n".join(line.text for line in lines)[-KEPT_LOG_BYTES:]
    signature = signatures.match(log) or suspected
    incident = Incident(
        at=time.time(),
        kind=kind,
        build=spec.build,
        generation=generation,
        what=description,
        cause=signature.cause if signature else "",
        remedy=signature.remedy if signature else remedy,
        log=log,
        log_times=[line.at for line in lines[-len(log.split("\n")) :]],
    )
    records = incidents(rig, spec.name)
    if records and incident.repeats(last := records[-1]):
        earlier = [*records.pop().earlier, last.at][-KEPT_INCIDENTS:]
        incident = dataclasses.replace(incident, count=last.count + 1, earlier=earlier)
    records = [*records, incident][-KEPT_INCIDENTS:]
    older = [dataclasses.replace(old, log="", log_times=[]) for old in records[:-KEPT_WITH_EVIDENCE]]
    with contextlib.suppress(OSError):  # on a full disk the old records stay intact
        write_incidents(rig, spec.name, older + records[-KEPT_WITH_EVIDENCE:])
    return incident


def write_incidents(rig: Rig, name: str, records: list[Incident]) -> None:
    if records:
        files.write_atomic(_incident_file(rig, name), wire.dumps(records))


def copy_incidents(rig: Rig, former: str, name: str) -> None:
    """Gives a renamed service the incidents of its former name."""
    with contextlib.suppress(OSError):
        write_incidents(rig, name, incidents(rig, former))


def log(message: str) -> None:
    with contextlib.suppress(OSError):
        print(time.strftime(TIME_FORMAT), message, flush=True)


def _incident_file(rig: Rig, name: str) -> Path:
    return Path(rig.names.service_file(name, "incidents.json"))
