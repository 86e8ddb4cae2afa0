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
    """Oldest first. The journal has every incident, and a service's own file the evidence for the latest."""
    found = {(event.at, event.service): event for event in journal.read(rig, latest)}
    for name, record in state.services.items():
        own = [_of_incident(name, incident) for incident in health_records.incidents(rig, name)]
        own += [_of_generation(name, record, generation) for generation in record.generations]
        found |= {(event.at, name): event for event in own}
    in_order = sorted(found.values(), key=lambda event: event.at)
    return in_order[-latest:] if latest else in_order


def version(rig: Rig) -> str:
    """It changes with the events, and takes no reading of them."""
    sources = [journal.file(rig), rig.store.file, *sorted(rig.root.glob("services/*/incidents.json"))]
    return wire.digest(machine.stamps([str(each) for each in sources]))


def _of_incident(name: str, incident: Incident) -> Event:
    return Event(incident.at, "incident", name, incident.summary, incident.remedy, incident.evidence[-EVIDENCE_LINES:])


def _of_generation(name: str, record: Record, generation: Generation) -> Event:
    build = generation.spec.build
    before = record.generation(generation.number - 1)
    if before and before.spec.build != build:
        build = f"{before.spec.build} to {build}"
    what = f"{generation.reason.capitalize()} by {generation.by}: generation {generation.number}, {build}."
    figures = [LogLine(None, f"{label}: {value}") for label, value in generation.figures.shown().items()]
    return Event(generation.at, "deploy", name, what, evidence=figures)
