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

POLL_SECONDS = 1


def wait(runtime: Runtime, is_urgent: bool) -> bool:
    """Waits for the server's requests, and returns whether all finished. If urgent, waits at most health.drain."""
    health = runtime.spec.health

    def has_finished() -> bool:
        return unloading.has_finished(runtime)

    if is_urgent:
        return commands.wait_until(has_finished, health.drain, unloading.RETRY_SECONDS)
    if has_finished():
        return True
    progress = RequestProgress(runtime.api(), ServerActivity(runtime))
    return wait_while_advancing(
        health, has_finished, lambda: progress.has_advanced(runtime.spec.name in lease.report_to_gateways(runtime.rig))
    )


def wait_while_advancing(health: Health, has_finished: Callable[[], bool], has_advanced: Callable[[], bool]) -> bool:
    """Returns whether all requests finish. Gives up after health.drain without progress, or at health.drain_limit."""
    began = advanced = time.monotonic()
    while not commands.wait_until(has_finished, POLL_SECONDS, unloading.RETRY_SECONDS):
        if has_advanced():
            advanced = time.monotonic()
        now = time.monotonic()
        if now - advanced > health.drain or now - began > max(health.drain, health.drain_limit):
            return False
    return True


class RequestProgress:
    """Tracks the progress of the requests that a server has now. Direct clients may never stop sending new ones."""

    def __init__(self, api: Api, activity: ServerActivity | None = None) -> None:
        self._api, self._activity = api, activity
        self._before = api.slots()
        self._awaited = _task_ids(self._before)

    def has_advanced(self, counts_new: bool = False) -> bool:
        """Returns whether a request advanced since the last call. A silent server may spin, so only its log counts."""
        slots = self._api.slots()
        if not slots.ok:
            if not self._activity:
                return False
            return self._activity.has_logged_work() if slots.status == SILENT else self._activity.has_worked()
        before, self._before = self._before, slots
        self._awaited = self._awaited or _task_ids(slots)
        return (counts_new or bool(self._awaited & _task_ids(slots))) and busy_slots(slots) != busy_slots(before)


def _task_ids(slots: Reply) -> set[object]:
    return {slot.get("id_task") for slot in busy_slots(slots)}
