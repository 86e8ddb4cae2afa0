"""A host's generations, incidents and journal, as one list."""

from llamarig.agent.store import health_records, journal
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import machine
from llamarig.common import wire
from llamarig.protocol.health import Incident
from llamarig.protocol.logs import LogLine
from llamarig.protocol.state import Generation, Record, State
from llamarig.protocol.timeline import EVIDENCE_LINES, Event


def events(rig: Rig, state: State, latest: int | None = None) -> list[Event]:
    """Returns the host's events, oldest first. Events of one service at the same moment are merged into one."""
    entries = journal.read(rig, latest)
    for name in state.restored | state.services:
        entries += [event for incident in health_records.incidents(rig, name) for event in _of_incident(name, incident)]
    for name, record in state.services.items():
        entries += [_of_generation(name, record, generation) for generation in record.generations]
    unique = {(event.at, event.service): event for event in entries}
    in_order = sorted(unique.values(), key=lambda event: event.at)
    return in_order[-latest:] if latest else in_order


def version(rig: Rig) -> str:
    """Returns a digest that changes whenever the events do, without reading them."""
    sources = [journal.file(rig), rig.store.file, *sorted(rig.root.glob("services/*/incidents.json"))]
    return wire.digest(machine.stamps([str(path) for path in sources]))


def _of_incident(name: str, incident: Incident) -> list[Event]:
    last = Event(incident.at, "incident", name, incident.summary, incident.remedy, incident.evidence[-EVIDENCE_LINES:])
    return [*(Event(at, "incident", name, incident.summary) for at in incident.earlier), last]


def _of_generation(name: str, record: Record, generation: Generation) -> Event:
    build = generation.spec.build
    before = record.generation(generation.number - 1)
    if before and before.spec.build != build:
        build = f"{before.spec.build} to {build}"
    description = f"{generation.reason.capitalize()} by {generation.by}: generation {generation.number}, {build}."
    figures = [LogLine(None, f"{label}: {value}") for label, value in generation.figures.shown().items()]
    return Event(generation.at, "deploy", name, description, evidence=figures)
