"""Makes a host's plan from what was gathered about it. No I/O."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from llamarig.common.errors import RigError
from llamarig.config.services import Service
from llamarig.planning import ownership
from llamarig.planning.engine import selection
from llamarig.planning.engine.selection import Choice
from llamarig.planning.fit import advice, choices, loading, sizing
from llamarig.planning.fit.budget import Budget
from llamarig.planning.fit.estimate import Subject
from llamarig.planning.fit.layers import Geometry
from llamarig.planning.fit.sizing import Services, Sizes
from llamarig.planning.plan import Plan, Scope, compare
from llamarig.planning.probed import ProbedHost
from llamarig.planning.provision import power
from llamarig.planning.service import cautions, gateway, known_bad, refusals, rpc, server
from llamarig.planning.service.planned import PlannedService, Request
from llamarig.protocol import shortcomings
from llamarig.protocol.facts import Facts
from llamarig.protocol.names import GATEWAY
from llamarig.protocol.pins import Pins
from llamarig.protocol.spec import Kind, Spec


@dataclass(frozen=True)
class Inputs:
    probed: ProbedHost
    scope: Scope
    requests: dict[str, Request]  # of the services in scope
    sizes: Sizes = field(default_factory=Sizes)  # gathered only where `needs_sizes`
    port_holders: dict[str, RigError] = field(default_factory=dict)  # for each of `blocked_ports`, by service


def make_plan(inputs: Inputs) -> Plan:
    """Returns the host's plan. Only the services that change are checked for problems."""
    probed = inputs.probed
    power.check(probed)
    services = plan_services(inputs)
    outline = compare(services, probed, inputs.scope)
    if not needs_sizes(outline, probed.facts):
        return outline
    missing = list(_missing_files(outline, probed))
    taken = list(inputs.port_holders.values())
    obstacles = missing + taken if inputs.scope.starts else missing
    if obstacles and inputs.scope.strict:
        raise obstacles[0]
    changing = [planned.spec.name for planned in outline.changing]
    services, budget = sizing.fit_services(services, changing, inputs.sizes, probed)
    services = sizing.with_footprints(services, _lacking_footprints(services, probed.facts), budget, probed)
    plan = compare(services, probed, inputs.scope)
    plan.warnings = [str(obstacle) for obstacle in (*missing, *taken)]
    for name in changing:
        plan.warnings += _check(services[name], budget, inputs)
    if changing:
        plan.warnings += cautions.about_host(probed.facts)
    return plan


def request_for(
    service: Service, choice: Choice, pins: Pins, spellings: dict[str, str] | None, probed: ProbedHost
) -> Request:
    """Returns the service's request, with llamarig's earlier choices for it as far as they still hold."""
    serving = probed.facts.state.serving(service.name)
    unchanged = probed.unchanged(service)
    same_model = bool(unchanged and unchanged.pins.models == pins.models)
    earlier = serving.chosen if serving else {}
    chosen = {
        flag: value
        for flag, value in earlier.items()
        if flag not in service.args and (same_model or flag in choices.CACHE_FLAGS)
    }
    choice = selection.as_pulled(choice, pins.engine, probed.facts)
    return Request(service, choice, pins, chosen, spellings, footprint=unchanged.footprint if unchanged else None)


def plan_service(request: Request, probed: ProbedHost) -> PlannedService:
    if request.service.kind is Kind.RPC_WORKER:
        return rpc.plan_worker(request, probed)
    return server.plan_server(request, probed)


def plan_services(inputs: Inputs) -> Services:
    """Plans the services in scope, before they are fitted to memory."""
    probed = inputs.probed
    services = {name: plan_service(request, probed) for name, request in inputs.requests.items()}
    if (wanted := probed.host.variables.rig_gateway) and inputs.scope.covers(GATEWAY):
        services[GATEWAY] = gateway.plan_gateway(gateway.gateway_settings(wanted, probed), probed)
    return services


def needs_sizes(outline: Plan, facts: Facts) -> bool:
    return bool(outline.changing or _lacking_footprints(outline.services, facts))


def blocked_ports(plan: Plan, probed: ProbedHost) -> list[Spec]:
    """Returns the services that are to start on a port that something holds, and will go on holding."""
    facts = probed.facts
    leaving = (*plan.start, *plan.stop, *plan.remove)
    freed = set()
    for name, record in facts.state.services.items():
        spec = record.current.spec
        makes_way = facts.services[name].pid if spec.demand else name in leaving and not record.stopped
        if makes_way:
            freed.add(spec.port)
    if former := ownership.former_root(probed):  # a deploy takes its services over first
        freed |= {record.current.spec.port for record in facts.other_rigs[former].services.values()}
    freed -= {server.port for server in facts.foreign if server.pids}
    freed |= {server.port for server in probed.replaced}
    starting = [plan.services[name].spec for name in plan.start]
    return [
        spec
        for spec in starting
        if spec.port not in freed and any(listener.blocks(spec.bind, spec.port) for listener in facts.listeners)
    ]


def left_alone(probed: ProbedHost) -> list[str]:
    """Returns a warning for each service on the host that this checkout neither knows nor lists."""
    unknown = ownership.unknown_services(probed)
    return [ownership.left_alone(name, deployer) for name, deployer in unknown.items() if name not in probed.host.names]


def _missing_files(plan: Plan, probed: ProbedHost) -> Iterator[RigError]:
    if not probed.facts.python:  # without Python, the probe could not look at the files
        return
    for planned in plan.changing:
        name = planned.spec.name
        for path in server.missing_paths(planned, probed):
            yield RigError(f"{name} needs {path}, which is not on the host.", "Put it there, or correct that.")


def _check(planned: PlannedService, budget: Budget, inputs: Inputs) -> list[str]:
    """Raises for what cannot work, and returns warnings."""
    name = planned.spec.name
    subject = budget.subjects.get(name)
    refusals.check(planned, inputs.probed.facts)
    warnings = known_bad.check(planned, subject.headers if subject else {}, inputs.probed)
    warnings += cautions.warnings_for(planned, inputs.probed)
    if subject:
        warnings += advice.check(budget, name, inputs.scope.force)
        warnings += choices.warnings(planned, subject)
        warnings += _lost_context(name, subject, inputs.probed)
    return warnings


def _lost_context(name: str, subject: Subject, probed: ProbedHost) -> list[str]:
    record = ownership.records_by_new_name(probed).get(name)
    model = subject.headers.get("model")
    if not (record and model) or loading.leaves_context_open(subject):
        return []
    planned = Geometry.from_flags(subject.args, model).slot_context
    return shortcomings.lost_context(name, record.current.figures.slot_context, planned)


def _lacking_footprints(services: Services, facts: Facts) -> list[str]:
    """Returns the deployed services whose memory is not worked out, as after a change to their entries."""
    deployed = [services[name].spec for name in sizing.llama_servers(services) if name in facts.state.services]
    return [spec.name for spec in deployed if not spec.footprint]
