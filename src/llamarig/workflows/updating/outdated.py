"""What `rebuild` and `refresh` would move. It changes nothing."""

import dataclasses

from llamarig.common.gitremote import Commit
from llamarig.config.services import Service
from llamarig.connections.session import Session
from llamarig.planning import pins
from llamarig.planning.engine import selection
from llamarig.protocol.state import Record
from llamarig.workflows.reports import Report
from llamarig.workflows.steps import resolving


def report(session: Session, only: str) -> Report:
    services = {}
    for name, record in session.records(only).items():
        if (service := session.host.services.get(name)) and service.kind.serves_a_model:
            engine, models = _engine(session, service, record), _models(session, service, record)
            outdated = any(each["outdated"] for each in (engine, *models.values()) if each)
            services[name] = {"outdated": outdated, "engine": engine, "models": models}
    return {"services": services}


def _engine(session: Session, service: Service, record: Record) -> Report | None:
    serving, choice = record.current.spec, selection.choose(service, session.probed)
    old = serving.pins.engine
    if not old or old.wanted != choice.wanted or not (new := resolving.engine(session, choice, must_be_current=True)):
        return None
    moved = dataclasses.replace(serving, pins=dataclasses.replace(serving.pins, engine=new))
    found = {"name": choice.name, "current": old.version, "latest": new.version, "outdated": new.version != old.version}
    found["rejected"] = record.rejected.get(moved.version, "")
    if choice.source == "git":  # even at the same commit, since an engine that is pinned to a tag has newer tags
        found |= dataclasses.asdict(
            resolving.news(session, choice.engine.git, old.version, Commit(new.version, new.ref))
        )
    return found


def _models(session: Session, service: Service, record: Record) -> dict[str, Report]:
    serving = record.current.spec.pins.models
    newest = pins.with_companions(service, resolving.newest_models(session, service, serving))
    return {
        part: {
            "name": old.wanted,
            "current": old.revision,
            "latest": newest[part].revision,
            "outdated": newest[part].content != old.content,
        }
        for part, old in serving.items()
        if part in newest
    }
