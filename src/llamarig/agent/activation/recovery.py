"""Undoes an activation that did not finish, from nothing but the state file."""

import contextlib
import time

from llamarig.agent import runtimes
from llamarig.agent.activation import handover, takeover
from llamarig.agent.activation.gate import answers, loading, verification
from llamarig.agent.activation.gate.verdict import Wrong
from llamarig.agent.runtimes.foreign import control
from llamarig.agent.store import health_records, reserve
from llamarig.agent.store.rig import Rig
from llamarig.common import files
from llamarig.common.errors import RigError
from llamarig.protocol.spec import Spec
from llamarig.protocol.state import Proof, State, Wanted


def undo_abandoned(rig: Rig) -> None:
    """The caller holds the activation lock, so a trial in the state is one whose job has died."""
    state = rig.state()
    if not state.trial:
        return
    with files.locked(*map(rig.service_lock, state.trial.names)):
        outcome = restore(rig)
    control.remove_sudo_rules(state.trial.replaced)
    for name in set(state.trial.names) & set(state.services):
        current = state.services[name].current
        what = f"A change to this service was interrupted, and has been undone. {outcome}"
        health_records.add_incident(rig, current.spec, current.number, "interrupted", what, [])


def restore(rig: Rig) -> str:
    """Says how it went. What does not come back is left to the watchdog."""
    state = rig.state()
    if not state.trial:
        return ""
    reserve.spend(rig)
    troubles = _withdraw_candidates(rig, state, state.trial.candidates)
    of_the_foreign = takeover.bring_back(rig, state.trial.replaced)
    names = [name for name in state.names(Wanted.RUNNING) if name in state.trial.names]
    passed = {}
    for name in names:
        runtime = runtimes.runtime_for(rig, state.services[name].current.spec)
        try:
            runtime.install()
            start = loading.start(runtime)
            answers.check(runtime.api())
            passed[name] = verification.current(runtime, start.process)
        except (RigError, OSError) as error:
            troubles.append(f"{name} did not come back either: {error}")
        except Wrong as wrong:
            troubles.append(f"The previous generation of {name} fails too: {wrong}. Its model may be damaged.")
    on_demand = [name for name in state.names(Wanted.ON_DEMAND) if name in state.trial.names]
    for name in on_demand:
        with contextlib.suppress(RigError, OSError):  # its next load tries again
            runtimes.runtime_for(rig, state.services[name].current.spec).install()
    with rig.changing_state() as state:
        state.trial = None
        for name in on_demand:
            state.services[name].activated = time.time()
        for name in names:
            state.services[name].activated = time.time()
            state.services[name].proof = passed.get(name, Proof())
    return " ".join([*of_the_foreign, *(troubles or _good_news(names, on_demand))])


def _good_news(running: list[str], on_demand: list[str]) -> list[str]:
    if running:
        return [f"The previous generation of {', '.join(running)} is serving again."]
    if on_demand:
        return [f"Requests load the previous generation of {', '.join(on_demand)}, as before."]
    return []


def _withdraw_candidates(rig: Rig, state: State, candidates: list[Spec]) -> list[str]:
    troubles = []
    for candidate in candidates:
        runtime = runtimes.runtime_for(rig, candidate)
        returning = None
        if candidate.name in state.names(Wanted.RUNNING):
            returning = runtimes.runtime_for(rig, state.services[candidate.name].current.spec)
        try:
            if returning and returning.handle == runtime.handle:
                if not handover.withdraw(runtime, returning.spec):
                    runtime.stop()
            else:
                runtime.uninstall()
        except (RigError, OSError) as error:
            troubles.append(f"The new {candidate.name} could not be stopped: {error}")
    return troubles
