"""Makes room for the servers of a trial among the models that load on demand, and sees that those come back."""

import contextlib
import time
from collections.abc import Iterator

from llamarig.agent import runtimes
from llamarig.agent.activation import unloading
from llamarig.agent.activation.gate import verification
from llamarig.agent.jobs.context import Context
from llamarig.agent.on_demand import needs, residency, saved_slots, survey
from llamarig.agent.on_demand.eviction import Room
from llamarig.agent.on_demand.residency import SETTLE_SECONDS, Stay
from llamarig.agent.runtimes.base import Runtime
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import gpus
from llamarig.common import commands
from llamarig.protocol.spec import Spec
from llamarig.protocol.state import Wanted


def take_over(rig: Rig, names: list[str]) -> None:
    """These are in a trial from now on, which stops and starts them itself."""
    with residency.changing(rig) as loads:
        loads.guest = None
        for name in names:
            loads.unable.pop(name, None)
            if stay := loads.stays.pop(name, None):
                loads.displaced[name] = stay.used


@contextlib.contextmanager
def room_for(context: Context, spec: Spec) -> Iterator[None]:
    """Meanwhile, a request loads another model only if that fits beside this one."""
    rig = context.rig
    state = rig.state()
    if not (spec.kind.serves_a_model and state.names(Wanted.ON_DEMAND)):
        yield
        return
    need = needs.of_candidate(spec, state.services.get(spec.name), gpus.cards())
    with residency.changing(rig) as loads:
        loads.guest = need
    try:
        room = _survey(rig)
        victims = room.victims(need, residency.read(rig).first_to_go())
        _displace(context, victims, spec.name)
        if room.lacking(need) and not room.lacking(need, without=victims):
            commands.wait_until(lambda: not _survey(rig).lacking(need), SETTLE_SECONDS, every=0.1)
        yield
    finally:
        with residency.changing(rig) as loads:
            loads.guest = None
            loads.freed = time.monotonic()


def hold_room(rig: Rig, name: str) -> None:
    """For a guest that is to stay loaded, until `hand_back`."""
    now = time.monotonic()
    with residency.changing(rig) as loads:
        loads.admit(name, Stay(since=now, used=now, is_put_back=True))


def hand_back(rig: Rig, loaded: Runtime | None) -> None:
    """After a promotion. `loaded` is a candidate that stays so. What is now stopped or paused is not put back."""
    on_demand = rig.state().names(Wanted.ON_DEMAND)
    proof = verification.current(loaded, loaded.presence().process) if loaded else None
    if loaded and proof:
        saved_slots.restore(loaded, proof)
    now = time.monotonic()
    with residency.changing(rig) as loads:
        loads.displaced = {name: used for name, used in loads.displaced.items() if name in on_demand}
        if loaded:
            loads.admit(loaded.spec.name, Stay(since=now, used=now, ready=now, proof=proof))


def await_the_displaced(context: Context) -> None:
    """After a trial. The watchdog loads them, as far as they still fit, and reports one that fails."""
    rig = context.rig
    loads = residency.read(rig)
    returning = [*loads.displaced, *(name for name, stay in loads.stays.items() if stay.is_put_back and not stay.ready)]
    if not returning:
        return
    state = rig.state()
    for name in state.names(Wanted.ON_DEMAND):
        if name in returning:
            context.phase(f"putting {name} back")
            _await_return(rig, state.services[name].current.spec)


def _await_return(rig: Rig, spec: Spec) -> None:
    def has_settled() -> bool:
        stay = residency.read(rig).stays.get(spec.name)
        return not stay or bool(stay.ready)

    commands.wait_until(lambda: spec.name not in residency.read(rig).displaced, 2 * SETTLE_SECONDS, every=0.05)
    commands.wait_until(has_settled, spec.health.load_timeout, every=0.05)


def _survey(rig: Rig) -> Room:
    return survey.take(rig, rig.state(), residency.read(rig), gpus.cards(), gpus.holders(), for_guest=True)


def _displace(context: Context, names: list[str], guest: str) -> None:
    """Their running requests take as long as they take. `cancel` ends the wait."""
    rig = context.rig
    with residency.changing(rig) as loads:
        for name in loads.stays.keys() & names:
            stay = loads.stays[name]
            if not stay.leaving:
                stay.leaving, loads.displaced[name] = "room", stay.used
    for name in names:
        context.phase(f"unloading {name} once its requests are done, to check {guest} in its room")
        runtime = runtimes.runtime_for(rig, rig.state().services[name].current.spec)
        while not unloading.attempt(runtime):
            time.sleep(unloading.RETRY_SECONDS)
