"""The reports of status and why."""

from dataclasses import dataclass, field

from llamarig.protocol.gauges import Gauges
from llamarig.protocol.health import Delivery, Readings
from llamarig.protocol.logs import LogLine
from llamarig.protocol.service_state import ServiceState, is_well
from llamarig.protocol.spec import Load, RuntimeName

# A first request, by the kind of a service's gate: its route under /v1, and its body without the model.
EXAMPLES: dict[str, tuple[str, dict[str, object]]] = {
    "chat": ("chat/completions", {"messages": [{"role": "user", "content": "Hello"}]}),
    "completion": ("completions", {"prompt": "Once upon a time", "max_tokens": 32}),
    "embedding": ("embeddings", {"input": "Hello"}),
    "rerank": ("rerank", {"query": "Hello", "documents": ["Hi", "Bye"]}),
}


@dataclass(frozen=True)
class NotDeployed:
    state: ServiceState = "stopped"
    wanted: bool = True
    url: None = None
    restarts: int = 0
    drift: str = "It is not deployed."
    load: Load = "always"


@dataclass(frozen=True)
class ServiceStatus(Readings):
    state: ServiceState
    wanted: bool  # false once llamarig has stopped it
    url: str
    restarts: int
    reason: str
    runtime: RuntimeName
    build: str
    generation: int
    uptime_seconds: int | None
    gpu_share: float | None
    tokens_per_second: float | None
    draft_acceptance: float | None
    drift: str  # how it differs from the inventory
    load: Load
    model: str | None
    quant: str | None
    context: int | None  # of one slot
    slots: int | None
    queue: int | None  # the requests for its model that wait in a gateway


@dataclass(frozen=True)
class RunningJob:
    title: str
    by: str


@dataclass(frozen=True)
class ScheduleStatus:
    when: str
    checkout: str  # user@machine:folder
    last_run: str | None
    outcome: str | None  # of that run
    missed: bool


@dataclass(frozen=True)
class Status:
    services: dict[str, ServiceStatus | NotDeployed]
    watchdog: bool | None  # whether it runs; None where there is nothing to watch
    alerts: Delivery
    gauges: Gauges | None  # None where the host has no Python yet
    task: str | None = None  # who is running what on the host, and since when
    jobs: list[RunningJob] = field(default_factory=list)  # they go on when their task has gone
    schedule: ScheduleStatus | None = None

    @property
    def is_unhealthy(self) -> bool:
        """Returns whether the watchdog is down or a service is unhealthy. One that was stopped on purpose is fine."""
        wanted = [service for service in self.services.values() if service.wanted]
        are_well = all(is_well(service.state, service.load == "on_demand") for service in wanted)
        return self.watchdog is False or not are_well


@dataclass(frozen=True)
class ShownIncident:
    at: str
    kind: str
    build: str
    generation: int
    what: str
    cause: str
    remedy: str
    log: str
    count: int
    evidence: list[LogLine]  # the same lines, with their times


@dataclass(frozen=True)
class Incidents:
    state: ServiceState
    reason: str
    incidents: list[ShownIncident]  # newest first
