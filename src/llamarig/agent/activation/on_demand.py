"""Evicts on-demand models to make room for a trial's candidates, and waits until they are loaded again."""

import contextlib
import time
from collections.abc import Iterator

from llamarig.agent import runtimes
from llamarig.agent.activation import unloading
from llamarig.agent.activation.gate import verification
from llamarig.agent.jobs.context import Context
from llamarig.agent.on_demand import needs, residency, saved_slots, survey
from llamarig.agent.on_demand.eviction import Room
from llamarig.agent.on_demand.residency import SETTLE_SECONDS
from llamarig.agent.runtimes.base import Runtime
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import gpus
from llamarig.common import commands
from llamarig.protocol.spec import Spec
from llamarig.protocol.state import Wanted


@contextlib.contextmanager
def room_for(context: Context, spec: Spec) -> Iterator[None]:
    """Evicts what is in a candidate's way. Meanwhile, a request loads another model only if that fits beside it."""
    rig = context.rig
    state = rig.state()
    if not (spec.kind.serves_a_model and state.names(Wanted.ON_DEMAND)):
        yield
        return
    need = needs.of_candidate(spec, state.services.get(spec.name), gpus.cards())
    with residency.changing(rig) as models:
        models.reserve_for_candidate(need)
    try:
        room = _survey(rig)
        victims = room.victims(need, residency.read(rig).eviction_order())
        _evict(context, victims, spec.name)
        if room.lacking(need) and not room.lacking(need, without=victims):
            commands.wait_until(lambda: not _survey(rig).lacking(need), SETTLE_SECONDS, every=0.1)
        yield
    finally:
        with residency.changing(rig) as models:
            models.release_candidate()


def keep_loaded(rig: Rig, name: str) -> None:
    """Keeps the room of a candidate that is to stay loaded, until `finish_trial`."""
    with residency.changing(rig) as models:
        models.drop_evicted([name])
        models.admit(name, is_put_back=True)


def finish_trial(rig: Rig, loaded: Runtime | None) -> None:
    """Opens the candidate that stays loaded to requests, after a promotion. Stopped services are not put back."""
    on_demand = rig.state().names(Wanted.ON_DEMAND)
    proof = verification.current(loaded, loaded.presence().process) if loaded else None
    if loaded and proof:
        saved_slots.restore(loaded, proof)
    with residency.changing(rig) as models:
        models.drop_evicted(models.evicted.keys() - on_demand)
        if loaded:
            models.admit(loaded.spec.name)
            models.mark_ready(loaded.spec.name, proof)


def wait_for_evicted(context: Context) -> None:
    """Waits until the watchdog has loaded what a trial evicted, as far as it still fits."""
    rig = context.rig
    models = residency.read(rig)
    loading = [name for name, model in models.loaded.items() if model.is_put_back and not model.ready_at]
    if not (returning := [*models.evicted, *loading]):
        return
    state = rig.state()
    for name in state.names(Wanted.ON_DEMAND):
        if name in returning:
            context.phase(f"putting {name} back")
            _wait_for_load(rig, state.services[name].current.spec)


def _wait_for_load(rig: Rig, spec: Spec) -> None:
    def is_over() -> bool:
        model = residency.read(rig).loaded.get(spec.name)
        return not model or bool(model.ready_at)

    commands.wait_until(lambda: spec.name not in residency.read(rig).evicted, 2 * SETTLE_SECONDS, every=0.05)
    commands.wait_until(is_over, spec.health.load_timeout, every=0.05)


def _survey(rig: Rig) -> Room:
    return survey.measure(rig, rig.state(), residency.read(rig), gpus.cards(), gpus.holders(), for_candidate=True)


def _evict(context: Context, names: list[str], candidate: str) -> None:
    """Unloads those models once their requests are done, however long that takes. `cancel` ends the wait."""
    rig = context.rig
    with residency.changing(rig) as models:
        models.evict_for_candidate(names)
    for name in names:
        context.phase(f"unloading {name} once its requests are done, to check {candidate} in its room")
        runtime = runtimes.runtime_for(rig, rig.state().services[name].current.spec)
        while not unloading.try_unload(runtime):
            time.sleep(unloading.RETRY_SECONDS)
