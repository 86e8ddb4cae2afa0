"""The gate's checks of memory: whether a model can load at all, and whether a new build takes another's room."""

import collections

from llamarig.agent.activation.gate.verdict import Wrong
from llamarig.agent.on_demand import residency, survey
from llamarig.agent.on_demand.eviction import Room, conflict
from llamarig.agent.on_demand.residency import Need
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import gpus, nvidia
from llamarig.agent.system.processes import Process
from llamarig.common import signatures
from llamarig.common.signatures import Signature
from llamarig.protocol.spec import RAM, Kind, Spec
from llamarig.protocol.state import Wanted

NOISE_MIB, NOISE_SHARE = 64, 0.01
REMEDY = "To make room, lower its ctx-size or ubatch-size; `fit` shows what the host can hold."


def held_by(server: Process, spec: Spec) -> dict[str, int]:
    """MiB by device."""
    if spec.backend == "cpu":
        return {RAM: server.memory_mib()}
    return survey.held_by(server, gpus.cards(), gpus.holders())


def check(rig: Rig, spec: Spec, old: dict[str, int], new: dict[str, int]) -> None:
    """Call it while the new server runs."""
    growth = {
        device: mib - old.get(device, 0)
        for device, mib in new.items()
        if old and mib - old.get(device, 0) > max(NOISE_MIB, NOISE_SHARE * mib)
    }
    if not growth:
        return
    state, loads = rig.state(), residency.read(rig)
    room = survey.take(rig, state, loads, gpus.cards(), gpus.holders(), for_candidate=True)
    own = room.needs.get(spec.name) or Need(spec.name, spec.port, spec.share)
    others = [need for name, need in room.needs.items() if name != spec.name and not conflict(own, need)]
    on_demand = [need for need in others if state.wanted(need.name) is Wanted.ON_DEMAND]
    running = [need for need in others if need in room.fixed and state.services[need.name].kind is not Kind.GATEWAY]
    together = [need for need in on_demand if need.name in (*loads.loaded, *loads.evicted)]
    if loss := lost_room(room, growth, running, [*([need] for need in on_demand), together]):
        device, names = loss
        what = f"it takes {growth[device]:,} MiB more of {device}, which leaves too little for {' and '.join(names)}"
        raise Wrong(what, REMEDY)


def lost_room(
    room: Room, growth: dict[str, int], running: list[Need], loadable: list[list[Need]]
) -> tuple[str, list[str]] | None:
    """The device and the models that had room before this growth, and now have none.

    `loadable` has the sets of models on demand that may be asked for together. Those that run hold their memory
    already, and need only some to spare.
    """
    for models in (*([need] for need in running), *loadable):
        wanted: collections.Counter[str] = collections.Counter()
        for need in models:
            wanted.update({} if need in running else need.mib)
        for device, mib in growth.items():
            if device in room.free and any(need.mib.get(device) for need in models):
                spare = max(need.spare_mib.get(device, 0) for need in models)
                if 0 < wanted[device] + spare - room.usable(device, without=room.loaded) <= mib:
                    return device, [need.name for need in models]
    return None


def shortage(spec: Spec) -> Signature | None:
    """Only where it is certain. Ask just before the server starts, while it holds nothing itself."""
    planned = spec.footprint
    if spec.backend != "cuda" or not planned or planned.placed_by_server:
        return None
    gpus = nvidia.query().gpus
    figures = [gpu.free_mib for gpu in gpus if gpu.free_mib is not None]
    if not gpus or len(figures) < len(gpus) or planned.gpu_mib <= sum(figures):
        return None
    return signatures.table()["gpu-memory-at-load"]
