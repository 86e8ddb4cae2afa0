"""rebuild and refresh: move pins, one service at a time, behind the stricter gate."""

import contextlib
import dataclasses
import time
from collections.abc import Callable
from dataclasses import dataclass

from llamarig.common import files, gitremote
from llamarig.common.errors import BrokenEngine, InputError, RigError, Unreachable, suggest
from llamarig.config.services import Host, Service
from llamarig.connections import fanout
from llamarig.connections.fanout import Outcomes
from llamarig.connections.lab import Lab
from llamarig.connections.session import Session
from llamarig.planning.engine import selection
from llamarig.planning.pins import refreshed
from llamarig.planning.plan import Scope
from llamarig.protocol import failures
from llamarig.protocol.names import slug
from llamarig.protocol.pins import Pins
from llamarig.protocol.spec import Spec
from llamarig.workflows.steps import activating, converging, gathering, resolving, workers
from llamarig.workflows.updating import idling

Mover = Callable[[Session, Service, Spec], Pins | None]  # None: the service is not among those meant


@dataclass(frozen=True)
class Caution:
    """In seconds; 0 for none."""

    min_age: float = 0  # of a commit
    wait: float = 0  # for each host to be idle, at most


def require_one_source(hosts: list[Host], scope: Scope, engine: str, ref: str) -> None:
    services = [each for host in hosts for each in host.services.values() if scope.covers(each.name)]
    if engine and engine not in (known := {name for service in services for name in service.engines}):
        raise InputError(f"None of these services has the engine '{engine}'.", suggest(engine, known))
    meant = [each.engines.get(engine) if engine else next(iter(each.engines.values())) for each in services]
    sources = {each.git or each.source for each in meant if each and not each.path}
    if ref and (len(sources) > 1 or "archive" in sources):
        raise InputError(f"--ref cannot mean {' and '.join(sorted(sources))}.", "Narrow it with --engine or --service.")


def rebuild(
    lab: Lab, hosts: list[Host], scope: Scope, engine: str, ref: str, clean: bool, caution: Caution
) -> Outcomes[None]:
    require_one_source(hosts, scope, engine, ref)
    made_before = time.time() - caution.min_age

    def move(session: Session, service: Service, serving: Spec) -> Pins | None:
        choice = selection.choose(service, session.probed)
        old = serving.pins.engine
        if engine not in ("", choice.name) or not old or old.wanted != choice.wanted:
            return None
        if not (new := resolving.engine(session, choice, ref, must_be_current=True)):
            raise RigError(f"The host cannot look up {choice.wanted}.", "Run `provision`.")
        if caution.min_age and choice.source == "git" and new.version != old.version:
            newest = gitremote.Commit(new.version, new.ref)
            aged = resolving.of_age(session, choice.engine.git, old.version, newest, made_before)
            if aged != newest:
                session.say.note(f"{service.name}: the newest commit, {new.short}, is younger than --min-age.")
            new = dataclasses.replace(new, version=aged.id)
        if clean and not choice.image:
            return dataclasses.replace(serving.pins, engine=dataclasses.replace(new, clean_builds=old.clean_builds + 1))
        return serving.pins if new.version == old.version else dataclasses.replace(serving.pins, engine=new)

    return _Rollout(scope, "rebuild", move, asked=scope.force or bool(ref) or clean, wait=caution.wait).over(lab, hosts)


def refresh(lab: Lab, hosts: list[Host], scope: Scope) -> Outcomes[None]:
    def move(session: Session, service: Service, serving: Spec) -> Pins | None:
        old = serving.pins.models
        models = refreshed(service, old, resolving.newest_models(session, service, old))
        return dataclasses.replace(serving.pins, models=models) if models else None

    return _Rollout(scope, "refresh", move, asked=scope.force).over(lab, hosts)


@dataclass
class _Rollout:
    scope: Scope
    reason: str
    move: Mover
    asked: bool  # to try again what was rejected
    wait: float = 0
    deadline: float = 0  # of that wait, on the present host
    stopped_at: dict[str, str] = dataclasses.field(default_factory=dict)  # version -> the host where it failed

    def over(self, lab: Lab, hosts: list[Host]) -> Outcomes[None]:
        return fanout.visit(lab, hosts, self._host, claim=True, in_turn=True)

    def _host(self, session: Session) -> None:
        activating.catch_up(session)
        if pause := session.facts.state.pause:
            session.say.note(f"The host is left out, as it is paused {pause.end} and an update could not be checked.")
            return
        errors = []
        self.deadline = 0
        for name, service in session.host.services.items():
            if self.scope.covers(name) and service.kind.serves_a_model:
                try:
                    self._service(session, service)
                except RigError as error:
                    errors.append(error)
                    if isinstance(error, Unreachable):
                        break
        for earlier in errors[:-1]:
            session.say.failed(earlier)
        if errors:
            raise errors[-1]

    def _service(self, session: Session, service: Service) -> None:
        name = service.name
        record = session.records().get(service.name)
        if not record or not _runs_as_written(record.current.spec, service, session.host):
            session.say.warn(
                f"{name} is left out, as the host does not run what the inventory says. Run `deploy` first."
            )
            return
        if record.stopped and not session.facts.state.running_in_place_of(name):
            session.say.note(f"{name} is left out, as it is stopped and an update could not be checked.")
            return
        serving = record.current.spec
        pins = self.move(session, service, serving)
        if pins is None:
            session.say.ok(f"{name} has nothing to {self.reason}")
        elif pins == serving.pins:
            session.say.ok(f"{name} is up to date, at {serving.build}")
        else:
            self._update(session, dataclasses.replace(serving, pins=pins), record.rejected)

    def _update(self, session: Session, wanted: Spec, rejected: dict[str, str]) -> None:
        host, engine = session.host.name, wanted.pins.engine
        # An engine that failed with one model is not tried with another on the next host.
        version = engine.version if engine and self.reason == "rebuild" else wanted.version
        failed_on = self.stopped_at.get(version)
        if failed_on and failed_on != host:
            session.say.warn(f"{wanted.name} stays as it is, since this update did not pass on {failed_on}.")
            return
        if wanted.version in rejected and not self.asked:
            self.stopped_at[version] = host
            session.say.ok(
                f"{wanted.name} stays as it is; this update was rejected before, and --force tries it again. "
                f"{rejected[wanted.version]}"
            )
            return
        try:
            self._promote(session, wanted)
        except RigError:
            self.stopped_at[version] = host
            with contextlib.suppress(RigError):
                _keep_report(session, wanted)
            raise

    def _promote(self, session: Session, wanted: Spec) -> None:
        scope = Scope(wanted.name, self.scope.force, updating=True)
        plan = gathering.plan_host(session, scope, {wanted.name: wanted.pins})
        try:
            plan = converging.prepare(session, plan)
        except BrokenEngine as error:
            session.ask.reject(plan.services[wanted.name].spec, failures.describe(error))
            raise
        if self.wait:
            self.deadline = self.deadline or time.monotonic() + self.wait
            if obstacle := idling.obstacle(session, self.deadline):
                session.say.warn(f"The update of {wanted.name} is built, and put off to the next run: {obstacle}.")
                return
        with workers.aligned(session, [plan.services[wanted.name].spec]):
            converging.apply(session, plan, self.reason)


def _runs_as_written(serving: Spec, service: Service, host: Host) -> bool:
    """With the same address and key, or the watchdog's revert of an update would bring back the old ones."""
    return (serving.inputs, serving.demand) == (service.inputs, service.demand) and host.gives_access_as(serving)


def _keep_report(session: Session, wanted: Spec) -> None:
    session.probe()
    if wanted.version in session.records()[wanted.name].rejected:
        name = f"{slug(session.host.name)}-{slug(wanted.name)}-{time.strftime('%Y%m%d-%H%M%S')}.md"
        file = session.lab.project.root / "reports" / name
        files.write_atomic(file, session.ask.report(wanted.name), 0o644)
        session.say.note(f"A report for the fork's tracker is in {file}")
