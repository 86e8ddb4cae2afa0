"""The gate's checks of memory: whether a model can load at all, and whether a new build takes another's room."""

import collections

from llamarig.agent.activation.gate.verdict import CheckFailed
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
    """Returns the MiB that the server holds, by device."""
    if spec.backend == "cpu":
        return {RAM: server.memory_mib()}
    return survey.held_by(server, gpus.cards(), gpus.holders())


def check(rig: Rig, spec: Spec, old: dict[str, int], new: dict[str, int]) -> None:
    """Raises CheckFailed if the new server has grown into another model's room. Call it while that server runs."""
    growth = {
        device: mib - old.get(device, 0)
        for device, mib in new.items()
        if old and mib - old.get(device, 0) > max(NOISE_MIB, NOISE_SHARE * mib)
    }
    if not growth:
        return
    state, models = rig.state(), residency.read(rig)
    room = survey.measure(rig, state, models, gpus.cards(), gpus.holders(), for_candidate=True)
    own = room.needs.get(spec.name) or Need(spec.name, spec.port, spec.share)
    others = [need for name, need in room.needs.items() if name != spec.name and not conflict(own, need)]
    on_demand = [need for need in others if state.wanted(need.name) is Wanted.ON_DEMAND]
    running = [need for need in others if need in room.fixed and state.services[need.name].kind is not Kind.GATEWAY]
    together = [need for need in on_demand if need.name in (*models.loaded, *models.evicted)]
    if loss := lost_room(room, growth, running, [*([need] for need in on_demand), together]):
        device, names = loss
        cause = f"it takes {growth[device]:,} MiB more of {device}, which leaves too little for {' and '.join(names)}"
        raise CheckFailed(cause, REMEDY)


def lost_room(
    room: Room, growth: dict[str, int], running: list[Need], loadable: list[list[Need]]
) -> tuple[str, list[str]] | None:
    """Returns a device and the models that fitted on it before this growth and no longer do, or None.

    `loadable` has the sets of on-demand models that may be asked for together. The `running` ones hold their memory
    already, and need only their margin.
    """
    for models in (*([need] for need in running), *loadable):
        needed: collections.Counter[str] = collections.Counter()
        for need in models:
            needed.update({} if need in running else need.mib)
        for device, mib in growth.items():
            if device in room.free and any(need.mib.get(device) for need in models):
                spare = max(need.spare_mib.get(device, 0) for need in models)
                if 0 < needed[device] + spare - room.usable(device, without=room.loaded) <= mib:
                    return device, [need.name for need in models]
    return None


def shortage(spec: Spec) -> Signature | None:
    """Returns the out-of-memory signature if the GPUs certainly have too little free. Call it just before the start."""
    planned = spec.footprint
    if spec.backend != "cuda" or not planned or planned.placed_by_server:
        return None
    gpus = nvidia.query().gpus
    free = [gpu.free_mib for gpu in gpus if gpu.free_mib is not None]
    if not gpus or len(free) < len(gpus) or planned.gpu_mib <= sum(free):
        return None
    return signatures.table()["gpu-memory-at-load"]
