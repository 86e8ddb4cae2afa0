"""A time in which candidates run in place of what serves. An activation may promote them; `tune` never does.

The trial is written into the state before anything stops, so the host can undo one whose job has died.
"""

import contextlib
from collections.abc import Iterator

from llamarig.agent import runtimes
from llamarig.agent.activation import recovery
from llamarig.agent.jobs.context import Context, see_it_through
from llamarig.agent.runtimes.api import SILENT, busy_slots
from llamarig.agent.runtimes.base import Runtime
from llamarig.agent.store.rig import Rig
from llamarig.agent.uplink import lease
from llamarig.common import commands, files
from llamarig.protocol.spec import Spec
from llamarig.protocol.state import Trial, Wanted


@contextlib.contextmanager
def holding(rig: Rig, names: list[str]) -> Iterator[None]:
    """Keeps other trials, the watchdog and the gateways' new requests from these services."""
    with files.locked(rig.activation_lock):
        recovery.undo_abandoned(rig)
        with files.locked(*map(rig.service_lock, names)), lease.held(rig, names):
            yield


def begin(context: Context, names: list[str], candidates: list[Spec]) -> None:
    """After this, the caller must promote the candidates or call `undo`."""
    before = context.rig.state()
    for name in before.names(Wanted.RUNNING):
        if name in names:
            context.phase(f"letting {name} finish its requests")
            _drain(runtimes.runtime_for(context.rig, before.services[name].current.spec))
    with context.rig.changing_state() as state:
        state.trial = Trial(names, candidates)


def undo(context: Context) -> str:
    """Says how it went. It cannot be cancelled."""
    see_it_through()
    context.phase("restoring what served before")
    return recovery.restore(context.rig)


def _drain(runtime: Runtime) -> None:
    api = runtime.api()
    patience = runtime.spec.health.drain

    def has_finished() -> bool:
        if runtime.spec.name in lease.tell_gateways(runtime.rig):  # one may be on its way to a slot
            return False
        slots = api.slots(timeout=min(3, patience))
        return slots.status != SILENT and not busy_slots(slots)

    if not api.sleeping():
        commands.wait_until(has_finished, patience, every=0.1)
