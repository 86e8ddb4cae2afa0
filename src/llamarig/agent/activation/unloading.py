"""Stops a server that is marked for unloading, once it has finished its requests. No request is cut off."""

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
MESSAGES = {
    "idle": "Unloaded, as it was idle.",
    "room": "Unloaded, to make room for another.",
    "fault": "Unloaded, after a failure.",
    "asked": "Unloaded.",
}


def try_unload(runtime: Runtime, before_stop: Callable[[LoadedModel], None] = lambda _: None) -> bool:
    """Unloads a marked model if it has no requests, and returns whether it is gone. A monitor and a trial may race."""
    rig, name = runtime.rig, runtime.spec.name
    with files.locked(rig.service_lock(name), wait=False) as is_held:
        model = residency.read(rig).loaded.get(name)
        if not model:
            return True
        if not (is_held and model.unload_reason and has_finished(runtime)):
            return False
        saved_slots.save(runtime, model.proof)
        before_stop(model)
        runtime.stop()
        with residency.changing(rig) as models:
            models.release(name)
        journal.add(rig, "swap", name, MESSAGES[model.unload_reason])
        return True


def has_finished(runtime: Runtime) -> bool:
    """Reports to the gateways, so that they send the service nothing more, and returns whether it has no requests."""
    if runtime.spec.name in lease.report_to_gateways(runtime.rig):  # a request may be on its way to a slot
        return False
    api = runtime.api()
    if api.sleeping():
        return True
    slots = api.slots(timeout=min(3, runtime.spec.health.drain))
    if slots.ok or slots.status in (SILENT, REFUSED):
        return slots.status != SILENT and not busy_slots(slots)
    # It lists no slots, or has an old key. Gateways count neither direct requests nor those from before their reload.
    process = runtime.presence().process
    return not (process and runtime.spec.kind.serves_a_model and sockets.has_clients(process.pid, runtime.spec.port))
