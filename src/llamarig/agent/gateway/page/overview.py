"""The models and the hosts, as the page draws them."""

from dataclasses import dataclass

from llamarig.agent.gateway.page.hosts import LatestSnapshot
from llamarig.protocol.gateway import Route
from llamarig.protocol.gauges import Gauges
from llamarig.protocol.page import Outcome, ServiceSnapshot
from llamarig.protocol.service_state import STATES, ServiceState, Traits, rank

NO_SNAPSHOT = ServiceSnapshot("", False, None, None, "", None, None)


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
    heard: float | None  # when the host last reported; None if never
    is_silent: bool
    pause: str
    problems: list[str]
    outcomes: list[Outcome]
    gauges: Gauges | None


def models(routes: list[Route], hosts: dict[str, LatestSnapshot], with_replicas: bool) -> list[ShownModel]:
    """Returns the models to show. While its port changes, a service has two routes, and the healthier one counts."""
    by_model: dict[str, dict[str, Route]] = {}
    for route in sorted(routes, key=lambda route: rank(route.state)):
        by_model.setdefault(route.replica.name, {}).setdefault(route.host, route)
    return [_model(list(by_model[name].values()), hosts, with_replicas) for name in sorted(by_model)]


def host(name: str, latest: LatestSnapshot | None) -> ShownHost:
    if not latest:
        return ShownHost(name, None, True, "", [], [], None)
    data = latest.snapshot
    return ShownHost(name, latest.at, latest.is_silent, data.pause, data.problems, data.outcomes, data.gauges)


def _model(routes: list[Route], hosts: dict[str, LatestSnapshot], with_replicas: bool) -> ShownModel:
    best, snapshot = routes[0], _snapshot_of(routes[0], hosts)
    serving = [route for route in routes if route.state == "healthy"] or [best]
    return ShownModel(
        name=best.replica.name,
        state=best.state,
        traits=STATES[best.state],
        task=best.replica.task,
        is_llama=best.replica.llama,
        model=snapshot.model,
        quant=snapshot.quant,
        context=min((route.replica.context for route in serving if route.replica.context), default=None),
        slots=sum(route.replica.slots or 0 for route in serving),
        busy=sum(route.requests for route in routes),
        waiting=best.waiting,
        tokens_per_second=snapshot.tokens_per_second,
        load_seconds=snapshot.load_seconds,
        replicas=[_replica(route, hosts) for route in sorted(routes, key=lambda route: route.host) if with_replicas],
    )


def _replica(route: Route, hosts: dict[str, LatestSnapshot]) -> ShownReplica:
    service = _snapshot_of(route, hosts)
    return ShownReplica(route.host, route.state, STATES[route.state], service.reason, service.build, service.on_demand)


def _snapshot_of(route: Route, hosts: dict[str, LatestSnapshot]) -> ServiceSnapshot:
    services = hosts[route.host].snapshot.services if route.host in hosts else {}
    return services.get(route.replica.name, NO_SNAPSHOT)
