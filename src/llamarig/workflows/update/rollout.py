"""Takes new versions through the gate for updates: one host after another, and one service at a time."""

import contextlib
import dataclasses
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from llamarig.common.errors import BrokenEngine, MiscomputingEngine, PutOff, RigError, Unreachable
from llamarig.common.times import Window
from llamarig.config.services import Host, Service
from llamarig.connections import fanout
from llamarig.connections.fanout import Outcomes
from llamarig.connections.lab import Lab
from llamarig.connections.session import Session
from llamarig.planning import ownership
from llamarig.planning.plan import Plan, Scope
from llamarig.planning.service import server
from llamarig.protocol import failures
from llamarig.protocol.activation import Update, UpdateReason
from llamarig.protocol.pins import Pins
from llamarig.protocol.spec import Spec
from llamarig.protocol.state import Record
from llamarig.workflows.deploy import activate, apply, deploy, gather, rpc_workers
from llamarig.workflows.deploy.gather import LookUp
from llamarig.workflows.update import bisect, history, idle_wait, prune

Mover = Callable[[Session, Service, Pins], Pins | None]  # returns the new pins, or None to skip the service


@dataclass(frozen=True)
class Options:
    accept: bool = False  # accept a build that computes other numbers
    bisect: bool = False
    wait: float = 0  # the most seconds to wait for each host to be idle
    window: Window | None = None  # outside it, nothing is restarted
    is_unattended: bool = False  # if so, nothing new is deployed: the inventory may be half edited
    lifts_hold: bool = False
    retries: bool = False  # try again what was rejected before


@dataclass
class Rollout:
    scope: Scope
    reason: UpdateReason  # the task's name
    move: Mover
    options: Options
    _deadline: float = 0  # when the wait for the current host ends
    _failed_on: dict[str, str] = field(default_factory=dict)  # version -> host
    _miscomputed_in: dict[str, str] = field(default_factory=dict)  # version -> service, on the current host
    _built: set[str] = field(default_factory=set)  # on the current host; kept for the next try

    def run(self, lab: Lab, hosts: list[Host]) -> Outcomes[None]:
        return fanout.run(lab, hosts, self._update_host, claim=True, in_turn=True)

    def _update_host(self, session: Session) -> None:
        activate.catch_up(session)
        if pause := session.facts.state.pause:
            session.say.note(f"The host is left out, as it is paused {pause.end} and an update could not be checked.")
            return
        errors = []
        self._deadline, self._miscomputed_in, self._built = 0, {}, set()
        for name, service in session.host.services.items():
            if self.scope.covers(name) and service.kind.serves_a_model:
                try:
                    self._update_service(session, service)
                except RigError as error:
                    errors.append(error)
                    if isinstance(error, Unreachable):
                        break
        if self._built and self.reason == "rebuild":
            with contextlib.suppress(RigError):  # this fails while another job runs; the next update frees them
                prune.free_old_engines(session, keep=self._built)
        for earlier in errors[:-1]:
            session.say.failed(earlier)
        if errors:
            raise errors[-1]

    def _update_service(self, session: Session, service: Service) -> None:
        name, say = service.name, session.say
        record = session.records().get(name)
        is_held = bool(record and record.held_inputs == service.inputs)
        if bisect.is_pending(session, name, also_finished=self.options.bisect):
            if self.options.bisect:
                bisect.follow(session, name)
            else:
                say.note(f"{name} is left out, as it is being bisected. `rebuild --bisect` attaches to that.")
        elif record and is_held and not self.options.lifts_hold:
            say.ok(self._hold_message(session, record))
        elif record and record.stopped and not session.facts.state.running_in_place_of(name):
            say.note(f"{name} is left out, as it is stopped and an update could not be checked.")
        elif record and _runs_as_written(record.current.spec, service, session.host):
            self._update_if_outdated(session, service, record, is_held)
        elif not self._may_deploy(session, name, record, is_held):
            otherwise = f", or `{self.reason} --service {name}` if it needs the newest versions"
            say.warn(
                f"{name} is left out, as the host does not run what the inventory says. "
                f"Run `deploy` first{'' if self.scope.only else otherwise}."
            )
        else:
            self._deploy(session, service)

    def _hold_message(self, session: Session, record: Record) -> str:
        current = record.current
        flags = "--force, or --ref with a version that you trust," if self.reason == "rebuild" else "--force"
        return (
            f"{current.spec.name} is held at {current.spec.build}, where a {current.reason} put it. "
            f"`{self.reason} --host {session.host.name} --service {current.spec.name}` with {flags} lifts the hold."
        )

    def _may_deploy(self, session: Session, name: str, record: Record | None, is_held: bool) -> bool:
        """Returns whether this task may deploy an entry that the host does not run as written.

        What has run before is deployed only if the user asked for it. Only `deploy` changes an address or a key.
        """
        if self.options.is_unattended:
            return False
        if record:
            return bool(self.scope.only or is_held) and session.host.has_same_access(record.current.spec)
        has_run = session.checkout.host_record.destroyed or name in ownership.predecessors(session.probed)
        return bool(self.scope.only) or not has_run

    def _deploy(self, session: Session, service: Service) -> None:
        """Deploys an entry that has not run yet at the newest versions, since it may not run on those of `deploy`."""
        current = gather.request_for(session, service, LookUp.MODELS).pins
        pins = self.move(session, service, current)
        if pins is None or (pins == current and self.reason == "refresh"):
            session.say.warn(f"{service.name} has nothing to {self.reason}, and is not deployed yet. Run `deploy`.")
            return
        before = ownership.records_by_new_name(session.probed).get(service.name)
        has_same_model = bool(before and _has_same_model(before.current.spec, service, pins, session))
        scope = Scope(service.name, self.scope.force, updating=True, compare=has_same_model)
        deploy.converge(session, scope, {service.name: pins})

    def _update_if_outdated(self, session: Session, service: Service, record: Record, is_held: bool) -> None:
        serving = record.current.spec
        pins = self.move(session, service, serving.pins)
        if pins is None:
            session.say.ok(f"{service.name} has nothing to {self.reason}")
        elif pins == serving.pins:
            session.say.ok(f"{service.name} is up to date, at {serving.build}")
            if is_held:
                session.ask.adjust([], [service.name], {})
                session.say.changed(f"lift the hold on {service.name}")
        else:
            self._update(session, dataclasses.replace(serving, pins=pins), record)

    def _update(self, session: Session, wanted: Spec, record: Record) -> None:
        host, engine = session.host.name, wanted.pins.engine
        # An engine that failed with one model is not tried with another on the next host.
        version = engine.version if engine and self.reason == "rebuild" else wanted.version
        failed_on = self._failed_on.get(version)
        if failed_on and failed_on != host:
            session.say.warn(f"{wanted.name} stays as it is, since this update did not pass on {failed_on}.")
        elif wanted.version in record.rejected and not (self.options.retries or self.options.bisect):
            self._failed_on[version] = host
            session.say.ok(
                f"{wanted.name} stays as it is; this update was rejected before, and --force tries it again. "
                f"{record.rejected[wanted.version]}"
            )
        elif other := self._miscomputing_service(session, version):
            self._failed_on[version] = host
            session.say.ok(
                f"{wanted.name} stays as it is, since this build failed for its output with {other}. "
                f"`rebuild --service {wanted.name} --force` tries it all the same."
            )
        else:
            self._try_update(session, wanted, version)

    def _miscomputing_service(self, session: Session, version: str) -> str:
        """Returns the service with which this version gave wrong output on this host, if that rules the version out."""
        if self.options.bisect:
            return ""
        earlier = [name for name, record in session.records().items() if version in record.miscomputing]
        return self._miscomputed_in.get(version) or ("" if self.options.retries else next(iter(earlier), ""))

    def _try_update(self, session: Session, wanted: Spec, version: str) -> None:
        scope = Scope(wanted.name, self.scope.force, updating=True)
        update = Update(self.reason, force=self.scope.force, accept=self.options.accept)
        try:
            plan = gather.plan_host(session, scope, {wanted.name: wanted.pins})
            spec = plan.services[wanted.name].spec
            self._built |= {*spec.artefacts, spec.launch.image}
            if self.options.bisect:
                if not bisect.run(session, plan, update):
                    self._failed_on[version] = session.host.name
            else:
                self._promote(session, plan, update)
        except PutOff as delay:
            session.say.warn(f"The update of {wanted.name} is built, and put off to the next run: {delay.cause}.")
        except RigError as error:
            self._failed_on[version] = session.host.name
            if isinstance(error, MiscomputingEngine):
                self._miscomputed_in[version] = wanted.name
            with contextlib.suppress(RigError):
                if wanted.version in session.records()[wanted.name].rejected:
                    history.fetch_rejection_report(session, wanted.name)
            raise

    def _promote(self, session: Session, plan: Plan, update: Update) -> None:
        name, options = plan.scope.only, self.options
        try:
            plan = apply.prepare(session, plan)
        except BrokenEngine as error:
            session.ask.reject(plan.services[name].spec, failures.describe(error))
            raise
        self._deadline = self._deadline or time.monotonic() + options.wait
        idle_wait.wait(session, self._deadline if options.wait else 0, options.window)
        with rpc_workers.on_same_build(session, [plan.services[name].spec]):
            within = options.window.closes_in() if options.window else None
            apply.apply(session, plan, dataclasses.replace(update, within=within))


def _has_same_model(serving: Spec, service: Service, pins: Pins, session: Session) -> bool:
    """Returns whether the model stays the same. Another model may well be slower, so it is not compared."""
    path = server.model_paths(service, pins.models, session.probed).get("model")
    return path in serving.launch.argv


def _runs_as_written(serving: Spec, service: Service, host: Host) -> bool:
    """Compares the entry, address and key. If those differed, a revert of the update would bring back the old ones."""
    return (serving.inputs, serving.demand) == (service.inputs, service.demand) and host.has_same_access(serving)
