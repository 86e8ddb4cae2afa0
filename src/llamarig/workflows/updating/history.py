"""The generations that a host remembers."""

from llamarig.connections.session import Session
from llamarig.planning import differences
from llamarig.protocol.reports import ByService, engine_version, model_versions, moment
from llamarig.protocol.reports.updating import History, ShownGeneration
from llamarig.protocol.state import Generation, Record


def report(session: Session, only: str) -> ByService[History]:
    return ByService({name: _history(record) for name, record in session.records(only).items()})


def _history(record: Record) -> History:
    pairs = zip([None, *record.generations], record.generations, strict=False)
    oldest_first = [_shown(generation, before) for before, generation in pairs]
    return History(oldest_first[::-1], rollback_to=record.current.replaces or None, rejected=record.rejected)


def _shown(generation: Generation, before: Generation | None) -> ShownGeneration:
    spec = generation.spec
    return ShownGeneration(
        number=generation.number,
        at=moment(generation.at),
        by=generation.by,
        reason=generation.reason,
        build=spec.build,
        version=engine_version(spec.pins),
        models=model_versions(spec.pins),
        changes=differences.between(before.spec, spec) if before else [],
        figures=generation.figures,
    )
