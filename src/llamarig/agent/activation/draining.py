"""Waits for the requests that a server is answering, before it is stopped."""

import time
from collections.abc import Callable

from llamarig.agent.activation import unloading
from llamarig.agent.runtimes.activity import ServerActivity
from llamarig.agent.runtimes.api import SILENT, Api, Reply, busy_slots
from llamarig.agent.runtimes.base import Runtime
from llamarig.agent.uplink import lease
from llamarig.common import commands
from llamarig.protocol.spec import Health

LOOK_SECONDS = 1


def wait(runtime: Runtime, is_urgent: bool) -> bool:
    """Says whether all have finished. Where it is urgent, they get no more than health.drain."""
    health = runtime.spec.health

    def has_finished() -> bool:
        return unloading.has_finished(runtime)

    if is_urgent:
        return commands.wait_until(has_finished, health.drain, unloading.RETRY_SECONDS)
    if has_finished():
        return True
    flow = Flow(runtime.api(), ServerActivity(runtime))
    return while_flowing(
        health, has_finished, lambda: flow.has_moved(runtime.spec.name in lease.tell_gateways(runtime.rig))
    )


def while_flowing(health: Health, has_finished: Callable[[], bool], has_moved: Callable[[], bool]) -> bool:
    """Gives up when nothing has moved for health.drain, or after health.drain_limit. Says whether all finished."""
    began = moved = time.monotonic()
    while not commands.wait_until(has_finished, LOOK_SECONDS, unloading.RETRY_SECONDS):
        if has_moved():
            moved = time.monotonic()
        now = time.monotonic()
        if now - moved > health.drain or now - began > max(health.drain, health.drain_limit):
            return False
    return True


class Flow:
    """Follows the answers that a server is giving now. Clients of its own port may never stop sending further ones."""

    def __init__(self, api: Api, activity: ServerActivity | None = None) -> None:
        self._api, self._activity = api, activity
        self._before = api.slots()
        self._awaited = _tasks(self._before)

    def has_moved(self, also_later_ones: bool = False) -> bool:
        """Since the last look. A silent server may be in a long batch, which shows in its log, or be spinning."""
        slots = self._api.slots()
        if not slots.ok:
            if not self._activity:
                return False
            return self._activity.has_logged_work() if slots.status == SILENT else self._activity.has_worked()
        before, self._before = self._before, slots
        self._awaited = self._awaited or _tasks(slots)
        return (also_later_ones or bool(self._awaited & _tasks(slots))) and busy_slots(slots) != busy_slots(before)


def _tasks(slots: Reply) -> set[object]:
    return {slot.get("id_task") for slot in busy_slots(slots)}
