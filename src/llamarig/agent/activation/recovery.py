"""Undoes an activation that did not finish, using only the state file."""

import contextlib
import time

from llamarig.agent import runtimes
from llamarig.agent.activation import handover, takeover
from llamarig.agent.activation.gate import answers, loading, verification
from llamarig.agent.activation.gate.verdict import CheckFailed
from llamarig.agent.runtimes.foreign import control
from llamarig.agent.store import health_records, reserve
from llamarig.agent.store.rig import Rig
from llamarig.common import files
from llamarig.common.errors import RigError
from llamarig.protocol.spec import Spec
from llamarig.protocol.state import Proof, State, Wanted


def undo_abandoned(rig: Rig) -> None:
    """Undoes the trial in the state, if any. The caller holds the activation lock, so that trial's job has died."""
    state = rig.state()
    if not state.trial:
        return
    with files.locked(*map(rig.service_lock, state.trial.names)):
        outcome = restore(rig)
    control.remove_sudo_rules(state.trial.replaced)
    for name in set(state.trial.names) & set(state.services):
        current = state.services[name].current
        message = f"A change to this service was interrupted, and has been undone. {outcome}"
        health_records.add_incident(rig, current.spec, current.number, "interrupted", message, [])


def restore(rig: Rig) -> str:
    """Undoes the trial, and returns a message on the outcome. The watchdog retries servers that do not come back."""
    state = rig.state()
    if not state.trial:
        return ""
    reserve.free_if_disk_full(rig)
    problems = _withdraw_candidates(rig, state, state.trial.candidates)
    foreign_outcomes = takeover.restore(rig, state.trial.replaced)
    names = [name for name in state.names(Wanted.RUNNING) if name in state.trial.names]
    proofs = {}
    for name in names:
        runtime = runtimes.runtime_for(rig, state.services[name].current.spec)
        try:
            runtime.install()
            start = loading.start(runtime)
            answers.check(runtime.api())
            proofs[name] = verification.current(runtime, start.process)
        except (RigError, OSError) as error:
            problems.append(f"{name} did not come back either: {error}")
        except CheckFailed as failure:
            problems.append(f"The previous generation of {name} fails too: {failure}. Its model may be damaged.")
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
            state.services[name].proof = proofs.get(name, Proof())
    return " ".join([*foreign_outcomes, *(problems or _success_messages(names, on_demand))])


def _success_messages(running: list[str], on_demand: list[str]) -> list[str]:
    if running:
        return [f"The previous generation of {', '.join(running)} is serving again."]
    if on_demand:
        return [f"Requests load the previous generation of {', '.join(on_demand)}, as before."]
    return []


def _withdraw_candidates(rig: Rig, state: State, candidates: list[Spec]) -> list[str]:
    problems = []
    for candidate in candidates:
        runtime = runtimes.runtime_for(rig, candidate)
        previous = None
        if candidate.name in state.names(Wanted.RUNNING):
            previous = runtimes.runtime_for(rig, state.services[candidate.name].current.spec)
        try:
            if previous and previous.handle == runtime.handle:
                if not handover.withdraw(runtime, previous.spec):
                    runtime.stop()
            else:
                runtime.uninstall()
        except (RigError, OSError) as error:
            problems.append(f"The new {candidate.name} could not be stopped: {error}")
    return problems
