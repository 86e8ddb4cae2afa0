"""Waits for the requests that a server is answering, before it is stopped."""

import time

from llamarig.agent.demand import unloading
from llamarig.agent.runtimes.activity import ServerActivity
from llamarig.agent.runtimes.api import SILENT, Reply, busy_slots
from llamarig.agent.runtimes.base import Runtime
from llamarig.agent.uplink import lease
from llamarig.common import commands

LOOK_SECONDS = 1


def wait(runtime: Runtime, is_urgent: bool) -> bool:
    """Says whether all have finished.

    Each gets health.drain. Unless it is urgent, an answer that still flows then gets up to health.drain_limit.
    """
    health, api = runtime.spec.health, runtime.api()
    if unloading.has_finished(runtime):
        return True
    began = flowed = time.monotonic()
    activity, before = ServerActivity(runtime), api.slots()
    awaited = _tasks(before)
    while not commands.wait_until(lambda: unloading.has_finished(runtime), LOOK_SECONDS, unloading.RETRY_SECONDS):
        slots = api.slots()
        # Clients of its own port may never stop sending, so requests that came later are not waited for.
        is_awaited = not (slots.ok and before.ok and awaited) or bool(awaited & _tasks(slots))
        if not is_urgent and (is_awaited or runtime.spec.name in lease.tell_gateways(runtime.rig)):
            flowed = time.monotonic() if _has_moved(before, slots, activity) else flowed
        if slots.ok:
            before, awaited = slots, awaited or _tasks(slots)
        now = time.monotonic()
        if now - flowed > health.drain or now - began > max(health.drain, health.drain_limit):
            return False
    return True


def _has_moved(before: Reply, now: Reply, activity: ServerActivity) -> bool:
    """A server that is silent may be in a long batch, or be spinning. Only the first shows in its log."""
    if now.ok:
        return busy_slots(now) != busy_slots(before)
    return activity.has_logged_work() if now.status == SILENT else activity.has_worked()


def _tasks(slots: Reply) -> set[object]:
    return {slot.get("id_task") for slot in busy_slots(slots)}
