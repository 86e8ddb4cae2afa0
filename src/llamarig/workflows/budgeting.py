"""Reads the headers of a host's models, and sets them against its memory."""

from collections.abc import Mapping

from llamarig.config.services import worker_name
from llamarig.decisions.drafts import Draft, Request
from llamarig.decisions.fit import budget
from llamarig.decisions.fit.budget import Budget
from llamarig.decisions.fit.estimate import Subject
from llamarig.workflows import resolving
from llamarig.workflows.session import Session


def of(session: Session, wanted: Mapping[str, Draft]) -> Budget:
    capacity, subjects, shares = budget.capacity(session.facts), {}, {}
    for name, draft in wanted.items():
        if (request := draft.request) and draft.spec.llama:
            lent = {f"RPC {worker}": _lent_mib(session, worker, name) for worker in request.service.rpc}
            capacity |= lent
            subjects[name], shares[name] = _subject(session, draft, request, lent), draft.spec.share
    return Budget(capacity, subjects, shares, budget.pools(session.facts))


def _subject(session: Session, draft: Draft, request: Request, lent: dict[str, int]) -> Subject:
    read = {part: resolving.header(session, path, request.pins.models.get(part)) for part, path in draft.paths.items()}
    gpus = {budget.device_name(gpu): gpu.total_mib or session.facts.total_mib for gpu in request.choice.gpus}
    if request.choice.backend in ("rocm", "vulkan"):
        gpus = {"GPU": 0}  # of unknown size, so it is in no budget
    headers = {part: header for part, header in read.items() if header}
    return Subject(draft.args, headers, request.choice.engine, lent | gpus, tuple(read.keys() - headers.keys()))


def _lent_mib(session: Session, worker: str, service: str) -> int:
    """What the worker's host has free, and what the worker holds already."""

    def ask() -> int:
        with Session(session.lab, session.lab.project.host(worker)) as other:
            facts, own = other.facts, other.facts.services.get(worker_name(session.host.name, service))
        if facts.nvidia.gpus and not facts.nvidia.unified:
            return sum(gpu.free_mib or 0 for gpu in facts.nvidia.gpus) + ((own and own.gpu_mib) or 0)
        return (facts.available_mib or facts.total_mib) + ((own and (own.gpu_mib or own.memory_mib)) or 0)

    return session.lab.once((worker, session.host.name, service), ask)
