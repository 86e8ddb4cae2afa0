"""Lists what `rebuild` and `refresh` would update. It changes nothing."""

import dataclasses

from llamarig.common.errors import InputError
from llamarig.common.gitremote import Commit
from llamarig.config.services import Service
from llamarig.connections.session import Session
from llamarig.planning import pins
from llamarig.planning.engine import selection
from llamarig.protocol.pins import ModelPin
from llamarig.protocol.reports import ByService
from llamarig.protocol.reports.update import EngineVersions, ModelVersions, SourceVersions, Updates
from llamarig.protocol.state import Record
from llamarig.workflows.deploy import resolve


def report(session: Session, only: str) -> ByService[Updates]:
    services = {}
    for name, record in session.records(only).items():
        service = session.host.services.get(name)
        if service and service.kind.serves_a_model:
            engine = _engine(session, service, record)
            models = _models(session, service, record)
            outdated = any(part.outdated for part in (engine, *models.values()) if part)
            services[name] = Updates(outdated, engine, models, held=record.held_inputs == service.inputs)
    return ByService(services)


def _engine(session: Session, service: Service, record: Record) -> EngineVersions | None:
    serving = record.current.spec
    choice = selection.choose(service, session.probed)
    old = serving.pins.engine
    if not old or old.wanted != choice.wanted:
        return None
    new = resolve.engine(session, choice, must_be_current=True)
    if not new:
        return None
    moved = dataclasses.replace(serving, pins=dataclasses.replace(serving.pins, engine=new))
    versions = EngineVersions(
        name=choice.name,
        current=old.version,
        latest=new.version,
        outdated=new.version != old.version,
        rejected=record.rejected.get(moved.version, ""),
    )
    if choice.source != "git":
        return versions
    # This is asked even at the same commit, since an engine that is pinned to a tag may have newer tags.
    news = resolve.news(session, choice.engine.git, old.version, Commit(new.version, new.ref))
    return SourceVersions(
        **dataclasses.asdict(versions),
        commits=news.commits,
        subjects=news.subjects,
        tags=news.tags,
        rewritten=news.rewritten,
        current_date=news.old_date,
        latest_date=news.new_date,
    )


def _models(session: Session, service: Service, record: Record) -> dict[str, ModelVersions]:
    serving = record.current.spec.pins.models
    gone = {}
    named: dict[str, ModelPin] = {}
    for part, old in serving.items():
        try:
            named |= resolve.newest_models(session, service, {part: old})
        except InputError as error:  # the name was right when it was deployed
            gone[part] = ModelVersions(old.wanted, old.revision, old.revision, outdated=False, gone=error.cause)
    newest = pins.with_companions(service, named)
    return gone | {
        part: ModelVersions(old.wanted, old.revision, newest[part].revision, newest[part].content != old.content)
        for part, old in serving.items()
        if part in newest
    }
