"""Measures the host's memory: what is free, what each server holds, and what each has yet to take."""

import collections
import contextlib

from llamarig.agent import runtimes
from llamarig.agent.on_demand import needs
from llamarig.agent.on_demand.eviction import Room
from llamarig.agent.on_demand.residency import Need, Residency
from llamarig.agent.store import health_records
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import gpus, processes, unified_memory
from llamarig.agent.system.processes import Process
from llamarig.common.errors import RigError
from llamarig.protocol.cards import Cards, Holder, by_card
from llamarig.protocol.spec import RAM, Spec
from llamarig.protocol.state import State, Wanted


def measure(
    rig: Rig, state: State, models: Residency, cards: Cards, holders: list[Holder], for_candidate: bool = False
) -> Room:
    """Measures the host's memory. Services in a trial keep their room for the undo; only its candidate may use that."""
    all_needs = {name: needs.of_generation(record.current, cards) for name, record in state.services.items()}
    in_trial = state.trial.names if state.trial and for_candidate else []
    always = [name for name in state.names(Wanted.RUNNING) if name not in in_trial]
    loaded = [name for name in models.loaded if name in all_needs]
    promises = {name: (state.services[name].current.spec, all_needs[name]) for name in (*always, *loaded)}
    fixed = [all_needs[name] for name in always]
    if (reserved := models.candidate) and not for_candidate and (candidate := _candidate_spec(state, reserved)):
        promises[reserved.name] = (candidate, reserved)
        fixed.append(reserved)

    free = collections.Counter({gpu.device: gpu.free_mib for gpu in cards.gpus if gpu.free_mib is not None})
    free[RAM] = unified_memory.available_mib()
    keep_free = state.watchdog.min_available_mib or default_floor_mib()
    sizes = {}
    our_pids: set[int] = set()
    for name, (spec, need) in promises.items():
        process = _process_of(rig, state, models, spec)
        held = collections.Counter(_held(process, need, cards, holders) if process else {})
        sizes[name] = held | collections.Counter(need.mib)  # the larger of each
        free.subtract({device: mib for device, mib in (sizes[name] - held).items() if device in free})
        if process:
            keep_free += process.memory_mib("RssFile")  # Linux counts a mapped model as available
            our_pids.update(process.family())
    return Room(
        free=dict(free),
        keep_free={RAM: keep_free},
        needs=all_needs,
        fixed=fixed,
        loaded={name: dict(sizes[name]) for name in loaded},
        others={f"{app.program} (PID {app.pid})": app.mib for app in holders if app.mib and app.pid not in our_pids},
    )


def held_by(process: Process, cards: Cards, holders: list[Holder]) -> dict[str, int]:
    """Returns the MiB that the process and its children hold, by device."""
    on_cards = needs.by_device(by_card(gpus.held_by(process.family(), holders)), cards)
    return needs.pooled(on_cards | {RAM: process.memory_mib()}, cards)


def default_floor_mib() -> int:
    """Returns how much RAM to keep available, for an inventory that does not set it."""
    return max(512, min(processes.memory_mib("MemTotal") * 3 // 100, 4096))


def _candidate_spec(state: State, reserved: Need) -> Spec | None:
    return next((spec for spec in state.trial.candidates if spec.name == reserved.name), None) if state.trial else None


def _process_of(rig: Rig, state: State, models: Residency, spec: Spec) -> Process | None:
    """Returns the service's process. It tries the stored proofs first, since asking the runtime can take a command."""
    model, record = models.loaded.get(spec.name), state.services.get(spec.name)
    for proof in (model and model.proof, record and record.proof, health_records.read_watch(rig, spec.name).proof):
        if proof and (process := Process.from_identity(proof.process)) and process.alive:
            return process
    with contextlib.suppress(RigError):  # a broken Docker must not keep other models from loading
        return runtimes.runtime_for(rig, spec).presence().process
    return None


def _held(process: Process, need: Need, cards: Cards, holders: list[Holder]) -> dict[str, int]:
    """Returns what a server holds. If nvidia-smi lists no processes, as under WSL2, assumes that this is its need."""
    if not any(holder.mib for holder in holders):
        return need.mib | {RAM: process.memory_mib()}
    return held_by(process, cards, holders)
