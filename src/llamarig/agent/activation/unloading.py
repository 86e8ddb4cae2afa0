"""Ends a server that has been asked to leave, once it has nothing left to do. No request is cut for that."""

from collections.abc import Callable

from llamarig.agent.on_demand import residency, saved_slots
from llamarig.agent.on_demand.residency import LoadedModel
from llamarig.agent.runtimes.api import REFUSED, SILENT, busy_slots
from llamarig.agent.runtimes.base import Runtime
from llamarig.agent.store import journal
from llamarig.agent.system import sockets
from llamarig.agent.uplink import lease
from llamarig.common import files

RETRY_SECONDS = 0.1
UNLOADED = {
    "idle": "Unloaded, as it was idle.",
    "room": "Unloaded, to make room for another.",
    "fault": "Unloaded, after a failure.",
    "asked": "Unloaded.",
}


def attempt(runtime: Runtime, at_the_end: Callable[[LoadedModel], None] = lambda _: None) -> bool:
    """Says whether it is gone. A monitor and a trial may both try."""
    rig, name = runtime.rig, runtime.spec.name
    with files.locked(rig.service_lock(name), wait=False) as ours:
        stay = residency.read(rig).loaded.get(name)
        if not stay:
            return True
        if not (ours and stay.unload_reason and has_finished(runtime)):
            return False
        saved_slots.save(runtime, stay.proof)
        at_the_end(stay)
        runtime.stop()
        with residency.changing(rig) as loads:
            loads.release(name)
        journal.add(rig, "swap", name, UNLOADED[stay.unload_reason])
        return True


def has_finished(runtime: Runtime) -> bool:
    """For a service of which the gateways are now told to send it nothing."""
    if runtime.spec.name in lease.tell_gateways(runtime.rig):  # one may be on its way to a slot
        return False
    api = runtime.api()
    if api.sleeping():
        return True
    slots = api.slots(timeout=min(3, runtime.spec.health.drain))
    if slots.ok or slots.status in (SILENT, REFUSED):
        return slots.status != SILENT and not busy_slots(slots)
    # It lists no slots, or has a former key. A gateway counts neither direct requests nor those from before its reload.
    process = runtime.presence().process
    return not (process and runtime.spec.kind.serves_a_model and sockets.has_clients(process.pid, runtime.spec.port))
