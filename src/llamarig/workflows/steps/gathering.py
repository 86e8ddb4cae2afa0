"""Gathers what the decisions need, and makes a host's plan."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from llamarig.common.errors import RigError
from llamarig.config.services import Service
from llamarig.connections.session import Session
from llamarig.planning import ownership, pins, plan
from llamarig.planning.engine import cuda, selection
from llamarig.planning.fit import advice, choices, footprint
from llamarig.planning.fit.budget import Budget
from llamarig.planning.plan import Plan, Scope
from llamarig.planning.service import cautions, haproxy, known_bad, rpc, server
from llamarig.planning.service.planned import PlannedService, Request
from llamarig.protocol import failures
from llamarig.protocol.facts import Facts
from llamarig.protocol.gateway import GATEWAY
from llamarig.protocol.pins import ModelPin, Pins
from llamarig.protocol.spec import Kind
from llamarig.workflows.steps import budgeting, resolving


@dataclass
class Planner:
    session: Session
    scope: Scope = field(default_factory=Scope)
    moved: dict[str, Pins] = field(default_factory=dict)  # pins that stand in for the lock's, by service
    spellings: dict[str, dict[str, str]] = field(default_factory=dict)  # as the binaries took them
    strict: bool = True  # whether a missing file or a taken port is an error already
    needs_engines: bool = True
    warnings: list[str] = field(default_factory=list)  # about the latest plan

    def __post_init__(self) -> None:
        self._earlier_work = [job.pins for job in self.session.facts.jobs]  # a later probe no longer lists them

    def plan(self) -> Plan:
        """Only for services that change does it read headers and look for trouble."""
        session, self.warnings = self.session, []
        self._object(ownership.refusals(session.probed, self.scope.only))
        wanted = self.drafts()
        if unmeasured := [name for name, each in wanted.items() if _lacks_footprint(each, session.facts)]:
            wanted = self._with_footprints(wanted, unmeasured, budgeting.budget_for(session, wanted))
        found = plan.compare(wanted, session.probed, self.scope)
        if changing := [planned.spec.name for planned in found.changing]:
            self._object(self._obstacles(found))
            wanted, budget = self.fitted(wanted, changing)
            for name in changing:
                headers = budget.subjects[name].headers if name in budget.subjects else {}
                self.warnings += known_bad.check(wanted[name], headers, session.probed)
                self.warnings += cautions.warnings_for(wanted[name], session.probed)
                if name in budget.subjects:
                    self.warnings += advice.check(budget, name, self.scope.force)
                    self.warnings += choices.warnings(wanted[name], budget.subjects[name])
            found = plan.compare(wanted, session.probed, self.scope)
        return found

    def left_alone(self) -> list[str]:
        """A warning for each service that is on the host, and that this checkout never had."""
        strangers = ownership.strangers(self.session.probed)
        return [
            ownership.left_alone(name, who) for name, who in strangers.items() if name not in self.session.host.names
        ]

    def drafts(self) -> dict[str, PlannedService]:
        host, probed = self.session.host, self.session.probed
        found = {name: self.draft(each) for name, each in host.services.items() if self.scope.covers(name)}
        if host.variables.rig_gateway and self.scope.covers(GATEWAY):
            found[GATEWAY] = haproxy.plan_gateway(haproxy.gateway_settings(host.variables.rig_gateway, probed), probed)
        return found

    def draft(self, service: Service, resolve: bool = True) -> PlannedService:
        session, probed = self.session, self.session.probed
        record = session.facts.state.services.get(service.name)
        resolve = resolve and not session.lab.offline and not (record and self.scope.holds(record, service.inputs))
        sources = [self.moved[service.name]] if service.name in self.moved else self._known(service)
        models = self._models(service, sources, resolve)
        choice = selection.choose(service, probed, self._tensor_types(service, models))
        engine = pins.engine(choice, sources)
        if resolve and not engine and choice.wanted and self.needs_engines:
            engine = resolving.engine(session, choice)
        serving = record.current.spec if record else None
        unchanged = probed.unchanged(service)
        same_model = bool(unchanged and unchanged.pins.models == models)
        chosen = {
            flag: value
            for flag, value in (serving.chosen if serving else {}).items()
            if flag not in service.args and (same_model or flag in choices.CACHE_FLAGS)
        }
        spellings, expected = self.spellings.get(service.name), unchanged.footprint if unchanged else None
        request = Request(service, choice, Pins(engine, models), chosen, spellings, expected)
        make = rpc.plan_worker if service.kind is Kind.RPC_WORKER else server.plan_server
        found = make(request, probed)
        if found.supplied.toolkit and found.supplied.jobs and self.needs_engines:
            self._try_toolkits()
            found = make(request, session.probed)
        return found

    def fitted(
        self, wanted: dict[str, PlannedService], changing: Iterable[str]
    ) -> tuple[dict[str, PlannedService], Budget]:
        """With the flags that llamarig chooses for those that change, and with their footprints."""
        session, wanted, neighbours = self.session, dict(wanted), {}
        for name, service in session.host.services.items():
            if name not in wanted:
                with contextlib.suppress(RigError):  # its trouble is not this task's
                    neighbours[name] = self.draft(service, resolve=False)
        budget = budgeting.budget_for(session, neighbours | wanted)
        names = [name for name in changing if name in budget.subjects]
        for choose in (choices.for_the_models, choices.caches):
            requests = {name: request for name in names if (request := wanted[name].request)}
            picked = {name: flags for name, flags in choose(requests, budget, session.probed).items() if flags}
            for name, flags in picked.items():
                wanted[name] = self._redraft(requests[name], chosen=requests[name].chosen | flags)
            budget = budgeting.budget_for(session, neighbours | wanted) if picked else budget
        return self._with_footprints(wanted, names, budget), budget

    def _object(self, objections: Iterable[RigError]) -> None:
        for objection in objections:
            if self.strict:
                raise objection
            self.warnings.append(str(objection))

    def _with_footprints(
        self, wanted: dict[str, PlannedService], names: list[str], budget: Budget
    ) -> dict[str, PlannedService]:
        requests = {name: request for name in names if name in budget.subjects and (request := wanted[name].request)}
        return wanted | {
            name: self._redraft(request, footprint=footprint.footprint_for(request.service, budget.subjects[name]))
            for name, request in requests.items()
        }

    def _redraft(self, request: Request, **changes: Any) -> PlannedService:
        return server.plan_server(dataclasses.replace(request, **changes), self.session.probed)

    def _try_toolkits(self) -> None:
        """Only before a build, as each trial takes a second or two."""
        session = self.session
        for toolkit in cuda.worth_trying(session.facts):
            if toolkit.root not in session.toolkit_trials:
                compiler = cuda.host_compiler(toolkit, session.facts) or ""
                session.toolkit_trials[toolkit.root] = session.ask.try_toolkit(toolkit.root, compiler)

    def _known(self, service: Service) -> list[Pins]:
        lock = self.session.lab.project.lock
        locked = pins.reconciled(lock.services(self.session.host.name), self.session.facts)
        if service.lent_to and (borrower := lock.services(service.lent_to[0]).get(service.lent_to[1])):
            locked.setdefault(service.name, borrower)
        if former := ownership.predecessors(self.session.probed).get(service.name):
            locked[service.name] = locked[former]
        return pins.known(service, locked, self._earlier_work)

    def _models(self, service: Service, sources: list[Pins], resolve: bool) -> dict[str, ModelPin]:
        session, named = self.session, pins.models(service, sources)
        if resolve:
            hub_parts = {part: ref for part, ref in service.models.items() if ref.repo}
            named = {part: named.get(part) or resolving.model(session, ref, part) for part, ref in hub_parts.items()}
            if "model" in named and named["model"].companions is None and not session.probed.unchanged(service):
                named["model"] = resolving.with_companions(session, named["model"])
        return pins.with_companions(service, named)

    def _tensor_types(self, service: Service, models: dict[str, ModelPin]) -> list[str]:
        """Only where they can decide between engines."""
        session = self.session
        if len(service.engines) == 1 or session.probed.unchanged(service):
            return []
        paths = server.model_paths(service, models, session.probed)
        headers = [resolving.header(session, path, models.get(part)) for part, path in paths.items()]
        return [kind for header in headers if header for kind in header.tensor_types]

    def _obstacles(self, found: Plan) -> Iterator[RigError]:
        facts = self.session.facts
        leaving = [facts.state.services.get(name) for name in (*found.start, *found.stop, *found.remove)]
        freed = {record.current.spec.port for record in leaving if record and not record.stopped}
        if former := ownership.former_root(self.session.probed):  # a deploy takes them over first
            freed |= {record.current.spec.port for record in facts.other_rigs[former].services.values()}
        for planned in found.changing if facts.python else []:
            spec = planned.spec
            for path in server.missing_paths(planned, self.session.probed):
                yield RigError(f"{spec.name} needs {path}, which is not on the host.", "Put it there, or correct that.")
            taken = any(listener.blocks(spec.bind, spec.port) for listener in facts.listeners)
            if taken and spec.name in found.start and spec.port not in freed:
                yield failures.revive(self.session.ask.port_is_held(spec.name, spec.port))


def _lacks_footprint(planned: PlannedService, facts: Facts) -> bool:
    """A deployed service whose entry has changed, or one on a GPU from the first release, which stored none."""
    spec = planned.spec
    matters = spec.kind is Kind.MODEL and (spec.backend != "cpu" or spec.edition >= 1)
    return matters and not spec.footprint and spec.name in facts.state.services
