"""Gathers the inputs of a host's plan: pins, toolkit trials, engines' options, models' headers and ports' holders."""

import contextlib
import dataclasses
import enum
from collections.abc import Mapping

from llamarig.common.errors import RigError
from llamarig.common.gguf import Header
from llamarig.config.lock import Locked
from llamarig.config.services import Service, worker_name
from llamarig.connections.session import Session
from llamarig.planning import ownership, pins, planner
from llamarig.planning.engine import cuda, selection
from llamarig.planning.fit import sizing
from llamarig.planning.fit.sizing import Services, Sizes
from llamarig.planning.plan import Plan, Scope, compare
from llamarig.planning.planner import Inputs
from llamarig.planning.service import server
from llamarig.planning.service.planned import PlannedService, Request
from llamarig.protocol import failures
from llamarig.protocol.pins import ModelPin, Pins
from llamarig.protocol.spec import Kind
from llamarig.workflows.deploy import resolve

Spellings = Mapping[str, dict[str, str]]  # by service: those that its binary accepted


class LookUp(enum.Enum):
    """Which names that have no pin yet are looked up."""

    NOTHING = enum.auto()
    MODELS = enum.auto()
    MODELS_AND_ENGINES = enum.auto()


def plan_host(
    session: Session, scope: Scope, pinned: Mapping[str, Pins] | None = None, spellings: Spellings | None = None
) -> Plan:
    """Gathers the inputs and returns the host's plan. `pinned` overrides the lock file, by service."""
    if scope.strict and (refusals := ownership.refusals(session.probed, scope.only)):
        raise refusals[0]
    return planner.make_plan(gather(session, scope, pinned or {}, spellings or {}))


def plan_again(session: Session, earlier: Plan, spellings: Spellings | None = None) -> Plan:
    """Plans from the host as it is now, with the versions of the earlier plan."""
    requests = {name: planned.request for name, planned in earlier.services.items() if planned.request}
    pinned = {name: request.pins for name, request in requests.items()}
    accepted = {name: request.spellings for name, request in requests.items() if request.spellings is not None}
    return plan_host(session, earlier.scope, pinned, {**accepted, **(spellings or {})})


def gather(session: Session, scope: Scope, pinned: Mapping[str, Pins], spellings: Spellings) -> Inputs:
    """Returns the planner's inputs. Options, headers and ports are looked up only if a service is to change."""
    requests = {
        name: request_for(session, service, _look_up(session, scope, service), pinned.get(name), spellings.get(name))
        for name, service in session.host.services.items()
        if scope.covers(name)
    }
    inputs = Inputs(session.probed, scope, requests)
    services = planner.plan_services(inputs)
    outline = compare(services, inputs.probed, scope)
    if not planner.needs_sizes(outline, session.facts):
        return inputs
    for name in sizing.llama_servers({planned.spec.name: planned for planned in outline.changing}):
        services[name] = _with_options(session, services[name])
    requests = {name: services[name].request or request for name, request in requests.items()}
    holders = {
        spec.name: failures.to_exception(session.ask.describe_port_holder(spec.name, spec.port))
        for spec in planner.blocked_ports(outline, inputs.probed)
    }
    return dataclasses.replace(inputs, requests=requests, sizes=sizes_for(session, services), port_holders=holders)


def plan_service(session: Session, service: Service, look_up: LookUp) -> PlannedService:
    """Plans one service by itself, without fitting it into memory."""
    planned = planner.plan_service(request_for(session, service, look_up), session.probed)
    needs_options = look_up is not LookUp.NOTHING and service.kind is Kind.MODEL
    return _with_options(session, planned) if needs_options else planned


def request_for(
    session: Session,
    service: Service,
    look_up: LookUp,
    pinned: Pins | None = None,
    spellings: dict[str, str] | None = None,
) -> Request:
    """Chooses a service's engine and resolves its pins, as a request to the planner."""
    candidates = [pinned] if pinned else _known_pins(session, service)
    if not pinned and look_up is not LookUp.NOTHING:
        candidates.insert(0, _own_models(session, service, candidates))
    if session.lab.offline:
        look_up = LookUp.NOTHING
    models = _models(session, service, candidates, look_up, may_relocate=not pinned)
    choice = selection.choose(service, session.probed, _tensor_types(session, service, models))
    engine = pins.engine(choice, candidates)
    if not engine and choice.wanted and look_up is LookUp.MODELS_AND_ENGINES:
        engine = resolve.engine(session, choice)
    request = planner.request_for(service, choice, Pins(engine, models), spellings, session.probed)
    if choice.source == "git" and choice.backend == "cuda":
        _try_toolkits(session, request)
    return request


def sizes_for(session: Session, services: Services) -> Sizes:
    uses_cuda = any(planned.spec.backend == "cuda" for planned in services.values())
    sizes = Sizes(context_mib=resolve.context_mib(session) if uses_cuda else {})
    for name, service in session.host.services.items():
        if name in services:
            _add_sizes(session, services[name], sizes)
        else:
            with contextlib.suppress(RigError):  # another service's error must not fail this task
                neighbour = plan_service(session, service, LookUp.NOTHING)
                _add_sizes(session, neighbour, sizes)
                sizes.neighbours[name] = neighbour
    return sizes


def _with_options(session: Session, planned: PlannedService) -> PlannedService:
    assert planned.request
    request = dataclasses.replace(planned.request, options=resolve.options(session, planned))
    return planner.plan_service(request, session.probed)


def _look_up(session: Session, scope: Scope, service: Service) -> LookUp:
    record = session.facts.state.services.get(service.name)
    is_held = record and scope.holds(record, service.inputs)
    return LookUp.NOTHING if is_held else LookUp.MODELS_AND_ENGINES


def _known_pins(session: Session, service: Service) -> list[Pins]:
    """Returns the pins that the service may reuse, from the lock file and from the host."""
    lock = session.lab.project.lock
    locked = pins.reconciled(lock.services(session.host.name), session.facts)
    if service.lent_to:
        host, client = service.lent_to
        if client_pins := lock.services(host).get(client):
            locked.setdefault(service.name, client_pins)
    if former := ownership.predecessors(session.probed).get(service.name):
        locked[service.name] = locked[former]
    if restored := session.facts.state.restored.get(service.name):
        locked.setdefault(service.name, Locked(restored.current.number, restored.current.spec.pins))
    return pins.candidates(service, locked, [job.pins for job in session.facts.jobs])


def _own_models(session: Session, service: Service, candidates: list[Pins]) -> Pins:
    """Pins the models that are files on the controller. Each is taken as it is now, like a file on the host."""
    before = pins.models(service, candidates)
    own = {part: ref for part, ref in service.models.items() if ref.is_sent}
    return Pins(models={part: resolve.own_model(session, ref, before.get(part)) for part, ref in own.items()})


def _models(
    session: Session, service: Service, candidates: list[Pins], look_up: LookUp, may_relocate: bool
) -> dict[str, ModelPin]:
    named = pins.models(service, candidates)
    if look_up is not LookUp.NOTHING:
        on_the_hub = {part: ref for part, ref in service.models.items() if ref.repo}
        if may_relocate:
            named = {part: resolve.relocated(session, service.models[part], pin) for part, pin in named.items()}
        named = {part: named.get(part) or resolve.model(session, ref, part) for part, ref in on_the_hub.items()}
        if "model" in named and named["model"].companions is None and not session.probed.unchanged(service):
            named["model"] = resolve.with_companions(session, named["model"])
    return pins.with_companions(service, named)


def _tensor_types(session: Session, service: Service, models: dict[str, ModelPin]) -> list[str]:
    """Returns the models' tensor types, but only if they can decide between engines."""
    if len(service.engines) == 1 or session.probed.unchanged(service):
        return []
    headers = _headers(session, server.model_paths(service, models, session.probed), models)
    return [kind for header in headers.values() for kind in header.tensor_types]


def _try_toolkits(session: Session, request: Request) -> None:
    """Tests the host's CUDA toolkits, but only before a build, since each test takes a second or two."""
    if not planner.plan_service(request, session.probed).supplied.jobs:
        return
    for toolkit in cuda.candidate_toolkits(session.facts):
        if toolkit.root not in session.toolkit_errors:
            compiler = cuda.host_compiler(toolkit, session.facts) or ""
            session.toolkit_errors[toolkit.root] = session.ask.try_toolkit(toolkit.root, compiler)


def _add_sizes(session: Session, planned: PlannedService, sizes: Sizes) -> None:
    name, request = planned.spec.name, planned.request
    if request and planned.spec.kind is Kind.MODEL:
        sizes.rpc_mib[name] = {host: _rpc_worker_mib(session, host, name) for host in request.service.rpc}
        sizes.headers.update(_headers(session, planned.paths, request.pins.models))


def _headers(session: Session, paths: dict[str, str], models: dict[str, ModelPin]) -> dict[str, Header]:
    headers = {path: resolve.header(session, path, models.get(part)) for part, path in paths.items()}
    return {path: header for path, header in headers.items() if header}


def _rpc_worker_mib(session: Session, host: str, service: str) -> int:
    worker = worker_name(session.host.name, service)

    def ask() -> int:
        with Session(session.lab, session.lab.project.host(host)) as worker_session:
            return sizing.rpc_worker_mib(worker, worker_session.facts)

    return session.lab.lookups.rpc_mib.get((host, worker), ask)
