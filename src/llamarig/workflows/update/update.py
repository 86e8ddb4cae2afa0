"""rebuild and refresh: the newest versions of a service's engine and models."""

import dataclasses
import time
from dataclasses import dataclass

from llamarig.common import gitremote
from llamarig.common.errors import InputError, RigError, suggest
from llamarig.config.services import Host, Service
from llamarig.connections.fanout import Outcomes
from llamarig.connections.lab import Lab
from llamarig.connections.session import Session
from llamarig.planning.engine import selection
from llamarig.planning.pins import refreshed
from llamarig.planning.plan import Scope
from llamarig.protocol.pins import Pins
from llamarig.workflows.deploy import resolve
from llamarig.workflows.update.rollout import Options, Rollout


@dataclass(frozen=True)
class Target:
    """Which engines `rebuild` moves, and to what."""

    engine: str = ""
    ref: str = ""
    clean: bool = False
    min_age: float = 0  # of a commit, in seconds


def require_one_source(hosts: list[Host], scope: Scope, engine: str, ref: str) -> None:
    """Raises if no selected service has `engine`, or if `ref` would apply to several sources or to an archive."""
    services = [service for host in hosts for service in host.services.values() if scope.covers(service.name)]
    if engine and engine not in (names := {name for service in services for name in service.engines}):
        raise InputError(f"None of these services has the engine '{engine}'.", suggest(engine, names))
    engines = [service.engines.get(engine) if engine else next(iter(service.engines.values())) for service in services]
    sources = {entry.git or entry.source for entry in engines if entry and not entry.path}
    if ref and (len(sources) > 1 or "archive" in sources):
        raise InputError(f"--ref cannot mean {' and '.join(sorted(sources))}.", "Narrow it with --engine or --service.")


def rebuild(lab: Lab, hosts: list[Host], scope: Scope, target: Target, options: Options) -> Outcomes[None]:
    require_one_source(hosts, scope, target.engine, target.ref)
    cutoff = time.time() - target.min_age

    def move(session: Session, service: Service, pins: Pins) -> Pins | None:
        choice = selection.choose(service, session.probed)
        if target.engine not in ("", choice.name) or not choice.wanted:
            return None
        old = pins.engine if pins.engine and pins.engine.wanted == choice.wanted else None
        if not old and session.probed.unchanged(service):  # it runs on another of its engines
            return None
        if not (new := resolve.engine(session, choice, target.ref, must_be_current=True)):
            raise RigError(f"The host cannot look up {choice.wanted}.", "Run `provision`.")
        if target.min_age and choice.source == "git" and not (old and new.version == old.version):
            newest = gitremote.Commit(new.version, new.ref)
            aged = resolve.commit_before(session, choice.engine.git, old.version if old else "", newest, cutoff)
            if aged != newest:
                session.say.note(f"{service.name}: the newest commit, {new.short}, is younger than --min-age.")
            new = dataclasses.replace(new, version=aged.id or new.version)
        if old and target.clean and not choice.image:
            return dataclasses.replace(pins, engine=dataclasses.replace(new, clean_builds=old.clean_builds + 1))
        return pins if old and new.version == old.version else dataclasses.replace(pins, engine=new)

    lifts_hold = scope.force or bool(target.ref)
    options = dataclasses.replace(options, lifts_hold=lifts_hold, retries=lifts_hold or target.clean or options.accept)
    return Rollout(scope, "rebuild", move, options).run(lab, hosts)


def refresh(lab: Lab, hosts: list[Host], scope: Scope) -> Outcomes[None]:
    def move(session: Session, service: Service, pins: Pins) -> Pins | None:
        models = refreshed(service, pins.models, resolve.newest_models(session, service, pins.models))
        return dataclasses.replace(pins, models=models) if models else None

    options = Options(lifts_hold=scope.force, retries=scope.force)
    return Rollout(scope, "refresh", move, options).run(lab, hosts)
