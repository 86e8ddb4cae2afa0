"""Reads the headers of a host's models, and sets them against its memory."""

from collections.abc import Mapping

from llamarig.config.services import worker_name
from llamarig.connections.session import Session
from llamarig.planning.fit import memory, subjects
from llamarig.planning.fit.budget import Budget
from llamarig.planning.service.planned import PlannedService
from llamarig.protocol.spec import Kind
from llamarig.workflows.steps import resolving


def budget_for(session: Session, wanted: Mapping[str, PlannedService]) -> Budget:
    facts, host = session.facts, session.host
    requests = {
        name: each.request
        for name in host.services
        if (each := wanted.get(name)) and each.request and each.spec.kind is Kind.MODEL
    }
    # What these hold is counted in the budget, or is about to be free. Other images and RPC workers keep theirs.
    ours = [name for name in facts.services if name in requests or name not in host.names]
    capacity, found = memory.capacity(facts, ours), {}
    for name, request in requests.items():
        lent = {f"RPC {worker}": _lent_mib(session, worker, name) for worker in request.service.rpc}
        capacity |= lent
        paths, pins = wanted[name].paths, request.pins.models
        headers = {part: resolving.header(session, path, pins.get(part)) for part, path in paths.items()}
        found[name] = subjects.subject_for(wanted[name], request, headers, lent, facts)
    shares = {name: wanted[name].spec.share for name in found}
    return Budget(capacity, found, shares, memory.pools(facts), memory.others(facts, ours))


def _lent_mib(session: Session, worker: str, service: str) -> int:
    """What the worker's host has free, and what the worker holds already."""

    def ask() -> int:
        with Session(session.lab, session.lab.project.host(worker)) as other:
            facts, own = other.facts, other.facts.services.get(worker_name(session.host.name, service))
        if facts.nvidia.gpus and not facts.nvidia.unified:
            return sum(gpu.free_mib or 0 for gpu in facts.nvidia.gpus) + ((own and own.gpu_mib) or 0)
        return (facts.available_mib or facts.total_mib) + ((own and (own.gpu_mib or own.memory_mib)) or 0)

    return session.lab.lookups.lent_mib.get((worker, worker_name(session.host.name, service)), ask)
