"""The generations that a host remembers, and the timeline of the lab."""

import time

from llamarig.common import files
from llamarig.connections import fanout
from llamarig.connections.fanout import Outcomes
from llamarig.connections.session import Session
from llamarig.planning import differences
from llamarig.protocol.names import slug
from llamarig.protocol.reports import ByService, engine_version, format_time, model_versions
from llamarig.protocol.reports.monitor import LabEvent, Timeline
from llamarig.protocol.reports.update import History, ShownGeneration
from llamarig.protocol.state import Generation, Record
from llamarig.protocol.timeline import Event


def report(session: Session, only: str) -> ByService[History]:
    return ByService({name: _history(record) for name, record in session.records(only).items()})


def timeline(outcomes: Outcomes[list[Event]], only: str) -> Timeline:
    """Merges the hosts' events by time. An event of a whole host counts for each of its services."""
    events = [
        LabEvent.on(host, event)
        for host, host_events in fanout.succeeded(outcomes).items()
        for event in host_events
        if not only or event.service in ("", only)
    ]
    return Timeline(sorted(events, key=lambda event: event.at), fanout.failed(outcomes))


def _history(record: Record) -> History:
    pairs = zip([None, *record.generations], record.generations, strict=False)
    oldest_first = [_shown_generation(generation, before) for before, generation in pairs]
    return History(oldest_first[::-1], rollback_to=record.current.replaces or None, rejected=record.rejected)


def _shown_generation(generation: Generation, before: Generation | None) -> ShownGeneration:
    spec = generation.spec
    return ShownGeneration(
        number=generation.number,
        at=format_time(generation.at),
        by=generation.by,
        reason=generation.reason,
        build=spec.build,
        version=engine_version(spec.pins),
        models=model_versions(spec.pins),
        changes=differences.between(before.spec, spec) if before else [],
        figures=generation.figures,
    )


def fetch_rejection_report(session: Session, service: str) -> None:
    name = f"{slug(session.host.name)}-{slug(service)}-{time.strftime('%Y%m%d-%H%M%S')}.md"
    file = session.lab.project.root / "reports" / name
    files.write_atomic(file, session.ask.rejection_report(service), 0o644)
    session.say.note(f"A report for the fork's tracker is in {file}")
