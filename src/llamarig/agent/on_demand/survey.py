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


def take(
    rig: Rig, state: State, loads: Residency, cards: Cards, holders: list[Holder], for_candidate: bool = False
) -> Room:
    """The services in a trial keep their room, so that it can be undone. Only the trial's own guest may take that."""
    known = {name: needs.of_generation(record.current, cards) for name, record in state.services.items()}
    in_trial = state.trial.names if state.trial and for_candidate else []
    always = [name for name in state.names(Wanted.RUNNING) if name not in in_trial]
    loaded = [name for name in loads.loaded if name in known]
    promises = {name: (state.services[name].current.spec, known[name]) for name in (*always, *loaded)}
    fixed = [known[name] for name in always]
    if (guest := loads.candidate) and not for_candidate and (candidate := _candidate(state, guest)):
        promises[guest.name] = (candidate, guest)
        fixed.append(guest)

    free = collections.Counter({gpu.device: gpu.free_mib for gpu in cards.gpus if gpu.free_mib is not None})
    free[RAM] = unified_memory.available_mib()
    keep_free = state.watchdog.min_available_mib or default_floor_mib()
    takes = {}
    ours: set[int] = set()
    for name, (spec, need) in promises.items():
        process = _process_of(rig, state, loads, spec)
        held = collections.Counter(_held(process, need, cards, holders) if process else {})
        takes[name] = held | collections.Counter(need.mib)  # the larger of each
        free.subtract({device: mib for device, mib in (takes[name] - held).items() if device in free})
        if process:
            keep_free += process.memory_mib("RssFile")  # Linux counts a mapped model as available
            ours.update(process.family())
    return Room(
        free=dict(free),
        keep_free={RAM: keep_free},
        needs=known,
        fixed=fixed,
        loaded={name: dict(takes[name]) for name in loaded},
        others={f"{each.program} (PID {each.pid})": each.mib for each in holders if each.mib and each.pid not in ours},
    )


def held_by(process: Process, cards: Cards, holders: list[Holder]) -> dict[str, int]:
    """MiB by device."""
    on_cards = needs.by_device(by_card(gpus.held_by(process.family(), holders)), cards)
    return needs.pooled(on_cards | {RAM: process.memory_mib()}, cards)


def default_floor_mib() -> int:
    """Of available memory, where the inventory sets none."""
    return max(512, min(processes.memory_mib("MemTotal") * 3 // 100, 4096))


def _candidate(state: State, guest: Need) -> Spec | None:
    return next((spec for spec in state.trial.candidates if spec.name == guest.name), None) if state.trial else None


def _process_of(rig: Rig, state: State, loads: Residency, spec: Spec) -> Process | None:
    """The runtime is asked only where no note says, since that can take a command."""
    stay, record = loads.loaded.get(spec.name), state.services.get(spec.name)
    for proof in (stay and stay.proof, record and record.proof, health_records.read_watch(rig, spec.name).proof):
        if proof and (process := Process.from_identity(proof.process)) and process.alive:
            return process
    with contextlib.suppress(RigError):  # Docker's trouble is not that of every model
        return runtimes.runtime_for(rig, spec).presence().process
    return None


def _held(process: Process, need: Need, cards: Cards, holders: list[Holder]) -> dict[str, int]:
    """Where nvidia-smi lists no processes, as under WSL2, one that runs is taken to hold what it needs."""
    if not any(each.mib for each in holders):
        return need.mib | {RAM: process.memory_mib()}
    return held_by(process, cards, holders)
