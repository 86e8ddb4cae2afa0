"""The models and the hosts, as the page draws them."""

from dataclasses import dataclass

from llamarig.agent.gateway.page.hosts import Heard
from llamarig.protocol.gateway import Route
from llamarig.protocol.gauges import Gauges
from llamarig.protocol.page import Outcome, ServiceSnapshot
from llamarig.protocol.service_state import STATES, ServiceState, Traits, rank

UNHEARD_OF = ServiceSnapshot("", False, None, None, "", None, None)


@dataclass(frozen=True)
class ShownReplica:
    host: str
    state: ServiceState
    traits: Traits
    reason: str
    build: str
    on_demand: bool


@dataclass(frozen=True)
class ShownModel:
    name: str
    state: ServiceState
    traits: Traits
    task: str
    is_llama: bool
    model: str | None
    quant: str | None
    context: int | None
    slots: int
    busy: int
    waiting: int
    tokens_per_second: float | None
    load_seconds: float | None
    replicas: list[ShownReplica]  # only for an admin


@dataclass(frozen=True)
class ShownHost:
    name: str
    heard: float | None  # when; None if never
    is_silent: bool
    pause: str
    problems: list[str]
    outcomes: list[Outcome]
    gauges: Gauges | None


def models(routes: list[Route], heard: dict[str, Heard], with_replicas: bool) -> list[ShownModel]:
    """While its port changes, a service has two routes, of which the better counts."""
    by_model: dict[str, dict[str, Route]] = {}
    for route in sorted(routes, key=lambda route: rank(route.state)):
        by_model.setdefault(route.replica.name, {}).setdefault(route.host, route)
    return [_model(list(by_model[name].values()), heard, with_replicas) for name in sorted(by_model)]


def host(name: str, heard: Heard | None) -> ShownHost:
    if not heard:
        return ShownHost(name, None, True, "", [], [], None)
    said = heard.snapshot
    return ShownHost(name, heard.at, heard.is_silent, said.pause, said.problems, said.outcomes, said.gauges)


def _model(routes: list[Route], heard: dict[str, Heard], with_replicas: bool) -> ShownModel:
    best, said = routes[0], _said_of(routes[0], heard)
    serving = [route for route in routes if route.state == "healthy"] or [best]
    return ShownModel(
        name=best.replica.name,
        state=best.state,
        traits=STATES[best.state],
        task=best.replica.task,
        is_llama=best.replica.llama,
        model=said.model,
        quant=said.quant,
        context=min((route.replica.context for route in serving if route.replica.context), default=None),
        slots=sum(route.replica.slots or 0 for route in serving),
        busy=sum(route.requests for route in routes),
        waiting=best.waiting,
        tokens_per_second=said.tokens_per_second,
        load_seconds=said.load_seconds,
        replicas=[_replica(route, heard) for route in sorted(routes, key=lambda route: route.host) if with_replicas],
    )


def _replica(route: Route, heard: dict[str, Heard]) -> ShownReplica:
    said = _said_of(route, heard)
    return ShownReplica(route.host, route.state, STATES[route.state], said.reason, said.build, said.on_demand)


def _said_of(route: Route, heard: dict[str, Heard]) -> ServiceSnapshot:
    services = heard[route.host].snapshot.services if route.host in heard else {}
    return services.get(route.replica.name, UNHEARD_OF)
