"""Sets a host's planned services against its memory, and settles the flags that depend on that."""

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
    """What has to be read or asked for that."""

    neighbours: Services = field(default_factory=dict)  # the host's other services, which take memory too
    headers: dict[str, Header] = field(default_factory=dict)  # by path on the host; those that could be read
    lent_mib: dict[str, dict[str, int]] = field(default_factory=dict)  # by service, and then by its RPC worker
    context_mib: dict[str, int] = field(default_factory=dict)  # by card: a CUDA context, where it could be measured


def llama_servers(services: Services) -> dict[str, Request]:
    """Only their memory can be predicted."""
    return {name: each.request for name, each in services.items() if each.request and each.spec.kind is Kind.MODEL}


def lendable_mib(worker: str, facts: Facts) -> int:
    """What an RPC worker's host has free, and what the worker holds already."""
    seen = facts.services.get(worker, ServiceFacts("stopped"))
    if facts.nvidia.gpus and not facts.nvidia.unified:
        return sum(gpu.free_mib or 0 for gpu in facts.nvidia.gpus) + (seen.gpu_mib or 0)
    return (facts.available_mib or facts.total_mib) + (seen.gpu_mib or seen.memory_mib or 0)


def budget_for(services: Services, sizes: Sizes, probed: ProbedHost) -> Budget:
    facts = foreign.as_if_gone(probed)
    host = probed.host
    everything = sizes.neighbours | services
    requests = llama_servers({name: everything[name] for name in host.services if name in everything})
    # What these hold is counted in the budget, or is about to be free. Other images and RPC workers keep theirs.
    ours = [name for name in facts.services if name in requests or name not in host.names]
    capacity = memory.capacity(facts, ours)
    found = {}
    for name, request in requests.items():
        lent = {f"RPC {worker}": mib for worker, mib in sizes.lent_mib.get(name, {}).items()}
        capacity |= lent
        headers = {part: sizes.headers.get(path) for part, path in everything[name].paths.items()}
        found[name] = subjects.subject_for(everything[name], request, headers, lent, facts, sizes.context_mib)
    used = {device for subject in found.values() for device in subject.devices}
    for idle in {gpu.device for gpu in facts.amd} - used:  # such as the one in most Ryzens
        capacity.pop(idle, None)
    shares = {name: everything[name].spec.share for name in found}
    on_demand = [name for name in found if everything[name].spec.demand]
    return Budget(capacity, found, shares, memory.pools(facts), memory.others(facts, ours), on_demand=on_demand)


def fitted(services: Services, changing: Collection[str], sizes: Sizes, probed: ProbedHost) -> tuple[Services, Budget]:
    """With the flags that llamarig chooses for those that change, and with their footprints."""
    budget = budget_for(services, sizes, probed)
    for choose in (choices.slots, choices.for_the_models, choices.caches):
        picked = choose(llama_servers({name: services[name] for name in changing}), budget, probed)
        if any(picked.values()):
            services = _with_flags(services, picked, probed)
            budget = budget_for(services, sizes, probed)
    return with_footprints(services, changing, budget, probed), budget


def with_footprints(services: Services, names: Collection[str], budget: Budget, probed: ProbedHost) -> Services:
    found = dict(services)
    for name, request in llama_servers(services).items():
        if name in names:
            expected = footprint.footprint_for(request.service, budget.subjects[name], budget.estimates[name])
            found[name] = server.plan_server(dataclasses.replace(request, footprint=expected), probed)
    return found


def _with_flags(services: Services, picked: Mapping[str, dict[str, str]], probed: ProbedHost) -> Services:
    found = dict(services)
    for name, request in llama_servers(services).items():
        if flags := picked.get(name):
            chosen = request.chosen | flags
            if (serving := probed.facts.state.serving(name)) and serving.chosen == chosen:
                chosen = serving.chosen  # in another order, the same flags would cost a restart
            found[name] = server.plan_server(dataclasses.replace(request, chosen=chosen), probed)
    return found
