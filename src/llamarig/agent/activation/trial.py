"""Runs a trial: a period in which candidates run in place of what serves. Only an activation promotes them.

The trial is written into the state before anything stops, so the host can undo one whose job has died.
"""

import contextlib
from collections.abc import Iterator, Sequence

from llamarig.agent import runtimes
from llamarig.agent.activation import draining, on_demand, recovery
from llamarig.agent.jobs.context import Context, ignore_cancellation
from llamarig.agent.on_demand import residency, saved_slots
from llamarig.agent.store.rig import Rig
from llamarig.common import files
from llamarig.protocol.foreign import ForeignLaunch
from llamarig.protocol.spec import Kind, Spec
from llamarig.protocol.state import Trial, Wanted


@contextlib.contextmanager
def locked(context: Context, names: list[str]) -> Iterator[None]:
    """Locks these services against other trials and the watchdog. On exit, waits for evicted models to load again."""
    rig = context.rig
    try:
        with files.locked(rig.activation_lock):
            recovery.undo_abandoned(rig)
            with files.locked(*map(rig.service_lock, names)):
                yield
    finally:
        on_demand.wait_for_evicted(context)


def running_services(rig: Rig) -> list[str]:
    """Returns the names of the services that should have a server now."""
    state = rig.state()
    loaded = residency.read(rig).loaded
    return [*state.names(Wanted.RUNNING), *(name for name in state.names(Wanted.ON_DEMAND) if name in loaded)]


def drain(context: Context, names: list[str], candidates: list[Spec], is_urgent: bool = False) -> None:
    """Drains the servers, and saves their slots. The caller holds the lease, so the gateways send no new requests."""
    rig = context.rig
    state = rig.state()
    for name in running_services(rig):
        if name not in names or state.services[name].kind is Kind.GATEWAY:
            continue
        context.phase(f"letting {name} finish its requests")
        runtime = runtimes.runtime_for(rig, state.services[name].current.spec)
        has_finished = draining.wait(runtime, is_urgent)
        # A successor with another command could not use the saved slots.
        is_replaced = any(spec.name == name and spec.launch != runtime.spec.launch for spec in candidates)
        if has_finished and not is_replaced and (model := residency.read(rig).loaded.get(name)):
            saved_slots.save(runtime, model.proof)


def begin(context: Context, names: list[str], candidates: list[Spec], replaced: Sequence[ForeignLaunch] = ()) -> None:
    """Writes the trial into the state. The caller must then promote the candidates or call `undo`."""
    with context.rig.changing_state() as state:
        state.trial = Trial(names, candidates, list(replaced))
    with residency.changing(context.rig) as models:
        models.begin_trial(names)


def undo(context: Context) -> str:
    """Restores what served before, and returns a message on the outcome. It cannot be cancelled."""
    ignore_cancellation()
    context.phase("restoring what served before")
    return recovery.restore(context.rig)
