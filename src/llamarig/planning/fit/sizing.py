"""Builds the memory budget for a host's planned services, and chooses the flags that depend on it."""

import dataclasses
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from llamarig.common.gguf import Header
from llamarig.planning import foreign
from llamarig.planning.fit import choices, footprint, memory, subjects
from llamarig.planning.fit.budget import Budget
from llamarig.planning.probed import ProbedHost
from llamarig.planning.service import server
from llamarig.planning.service.planned import PlannedService, Request
from llamarig.protocol.facts import Facts, ServiceFacts
from llamarig.protocol.spec import Kind

Services = dict[str, PlannedService]


@dataclass(frozen=True)
class Sizes:
    """The inputs of the budget that take I/O to gather."""

    neighbours: Services = field(default_factory=dict)  # the host's other services, which take memory too
    headers: dict[str, Header] = field(default_factory=dict)  # by path on the host; those that could be read
    rpc_mib: dict[str, dict[str, int]] = field(
        default_factory=dict
    )  # by service, and then by RPC worker: its available MiB
    context_mib: dict[str, int] = field(default_factory=dict)  # by card: a CUDA context, where it could be measured


def llama_servers(services: Services) -> dict[str, Request]:
    """Returns the requests of the services that run llama-server, since only their memory can be predicted."""
    return {
        name: planned.request
        for name, planned in services.items()
        if planned.request and planned.spec.kind is Kind.MODEL
    }


def rpc_worker_mib(worker: str, facts: Facts) -> int:
    """Returns the MiB that an RPC worker can use: what its host has free, and what it holds already."""
    observed = facts.services.get(worker, ServiceFacts("stopped"))
    if facts.nvidia.gpus and not facts.nvidia.unified:
        return sum(gpu.free_mib or 0 for gpu in facts.nvidia.gpus) + (observed.gpu_mib or 0)
    return (facts.available_mib or facts.total_mib) + (observed.gpu_mib or observed.memory_mib or 0)


def budget_for(services: Services, sizes: Sizes, probed: ProbedHost) -> Budget:
    facts = foreign.facts_after_takeover(probed)
    host = probed.host
    planned = sizes.neighbours | services
    requests = llama_servers({name: planned[name] for name in host.services if name in planned})
    # What these hold is counted in the budget, or is about to be freed. Other images and RPC workers keep their memory.
    budgeted = [name for name in facts.services if name in requests or name not in host.names]
    capacity = memory.capacity(facts, budgeted)
    by_service = {}
    for name, request in requests.items():
        rpc_mib = {f"RPC {worker}": mib for worker, mib in sizes.rpc_mib.get(name, {}).items()}
        capacity |= rpc_mib
        headers = {part: sizes.headers.get(path) for part, path in planned[name].paths.items()}
        by_service[name] = subjects.subject_for(planned[name], request, headers, rpc_mib, facts, sizes.context_mib)
    used = {device for subject in by_service.values() for device in subject.devices}
    for idle in {gpu.device for gpu in facts.amd} - used:  # such as the one in most Ryzens
        capacity.pop(idle, None)
    shares = {name: planned[name].spec.share for name in by_service}
    on_demand = [name for name in by_service if planned[name].spec.demand]
    return Budget(
        capacity, by_service, shares, memory.pools(facts), memory.other_programs(facts, budgeted), on_demand=on_demand
    )


def fit_services(
    services: Services, changing: Collection[str], sizes: Sizes, probed: ProbedHost
) -> tuple[Services, Budget]:
    """Returns the services, with chosen flags and footprints for those in `changing`, and their budget."""
    budget = budget_for(services, sizes, probed)
    for choose in (choices.slot_flags, choices.model_flags, choices.cache_flags):
        chosen = choose(llama_servers({name: services[name] for name in changing}), budget, probed)
        if any(chosen.values()):
            services = _with_flags(services, chosen, probed)
            budget = budget_for(services, sizes, probed)
    return with_footprints(services, changing, budget, probed), budget


def with_footprints(services: Services, names: Collection[str], budget: Budget, probed: ProbedHost) -> Services:
    updated = dict(services)
    for name, request in llama_servers(services).items():
        if name in names:
            expected = footprint.footprint_for(request.service, budget.subjects[name], budget.estimates[name])
            updated[name] = server.plan_server(dataclasses.replace(request, footprint=expected), probed)
    return updated


def _with_flags(services: Services, flags_by_service: Mapping[str, dict[str, str]], probed: ProbedHost) -> Services:
    updated = dict(services)
    for name, request in llama_servers(services).items():
        if flags := flags_by_service.get(name):
            chosen = request.chosen | flags
            if (serving := probed.facts.state.serving(name)) and serving.chosen == chosen:
                chosen = serving.chosen  # in another order, the same flags would cost a restart
            updated[name] = server.plan_server(dataclasses.replace(request, chosen=chosen), probed)
    return updated
