"""A time in which candidates run in place of what serves. An activation may promote them; `tune` never does.

The trial is written into the state before anything stops, so the host can undo one whose job has died.
"""

import contextlib
from collections.abc import Iterator, Sequence

from llamarig.agent import runtimes
from llamarig.agent.activation import draining, on_demand, recovery
from llamarig.agent.jobs.context import Context, see_it_through
from llamarig.agent.on_demand import residency, saved_slots
from llamarig.agent.store.rig import Rig
from llamarig.common import files
from llamarig.protocol.foreign import ForeignLaunch
from llamarig.protocol.spec import Kind, Spec
from llamarig.protocol.state import Trial, Wanted


@contextlib.contextmanager
def holding(context: Context, names: list[str]) -> Iterator[None]:
    """Keeps other trials and the watchdog from these services."""
    rig = context.rig
    try:
        with files.locked(rig.activation_lock):
            recovery.undo_abandoned(rig)
            with files.locked(*map(rig.service_lock, names)):
                yield
    finally:
        on_demand.wait_for_evicted(context)


def running(rig: Rig) -> list[str]:
    """The services that should have a server now."""
    state = rig.state()
    loaded = residency.read(rig).loaded
    return [*state.names(Wanted.RUNNING), *(name for name in state.names(Wanted.ON_DEMAND) if name in loaded)]


def drain(context: Context, names: list[str], candidates: list[Spec], is_urgent: bool = False) -> None:
    """Lets their requests finish. The caller holds the lease, so that the gateways send no new ones."""
    rig = context.rig
    state = rig.state()
    for name in running(rig):
        if name not in names or state.services[name].kind is Kind.GATEWAY:
            continue
        context.phase(f"letting {name} finish its requests")
        runtime = runtimes.runtime_for(rig, state.services[name].current.spec)
        has_finished = draining.wait(runtime, is_urgent)
        # Its prompts are of no use to a successor with another command.
        is_replaced = any(each.name == name and each.launch != runtime.spec.launch for each in candidates)
        if has_finished and not is_replaced and (stay := residency.read(rig).loaded.get(name)):
            saved_slots.save(runtime, stay.proof)


def begin(context: Context, names: list[str], candidates: list[Spec], replaced: Sequence[ForeignLaunch] = ()) -> None:
    """After this, the caller must promote the candidates or call `undo`."""
    with context.rig.changing_state() as state:
        state.trial = Trial(names, candidates, list(replaced))
    with residency.changing(context.rig) as models:
        models.begin_trial(names)


def undo(context: Context) -> str:
    """Says how it went. It cannot be cancelled."""
    see_it_through()
    context.phase("restoring what served before")
    return recovery.restore(context.rig)
