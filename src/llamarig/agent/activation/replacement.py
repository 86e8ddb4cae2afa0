"""Replaces a set of services as one: all of the new generations serve afterwards, or all of the old ones."""

import dataclasses
from pathlib import Path

from llamarig.agent import runtimes
from llamarig.agent.activation import promotion, rejection, trial
from llamarig.agent.activation.gate import admission, loading, proofs
from llamarig.agent.activation.gate.verdict import Rejected
from llamarig.agent.jobs.context import Context, see_it_through
from llamarig.agent.runtimes import salvage
from llamarig.agent.store import notes, removal
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import nvidia, sockets
from llamarig.common import commands, signatures
from llamarig.common.errors import Cancelled, RigError
from llamarig.protocol import failures, orders
from llamarig.protocol.jobs import Activation, Comparison
from llamarig.protocol.spec import Kind, Spec
from llamarig.protocol.state import Figures, Generation, Record, State, Wanted

STAYS_PAUSED = "The host stays paused. If a service is at fault, `stop` or `rollback` it, and `start` again."


def run(context: Context, work: Activation) -> None:
    rig = context.rig
    with trial.holding(rig, work.names):
        state = rig.state()
        work = _as_a_pause_allows(state, work)
        candidates = [*work.start, *work.checked]
        old = {name: state.services[name] for name in work.names if name in state.services}
        _require_as_planned(state, work)
        _require_inputs(rig, candidates)
        context.status.gates = {spec.name: Comparison() for spec in candidates}
        if work.is_update:
            _measure_baselines(context, {spec.name: old[spec.name] for spec in candidates if _differs(spec, old)})
        trial.begin(context, work.names, candidates)
        try:
            refused = _replace(context, work, old)
            _promote(context, work, refused)
        except Exception as error:
            raise _undo(context, work, error) from error
        for name, former in work.renamed.items():
            notes.hand_over(rig, former, name)
        for name in work.remove:
            removal.remove_service(rig, name)
    if refused:
        errors = list(refused.values())
        for refusal in errors:
            _remember_a_failed_update(context, work, refusal)
        causes = " ".join(error.cause for error in errors)
        rest = "All else was deployed." if work.reason == "deploy" else "It stays as it was."
        raise RigError(f"{causes} {rest}", errors[0].remedy, errors[0].detail)


def _as_a_pause_allows(state: State, work: Activation) -> Activation:
    """Nothing is gated while the GPUs are someone else's. An update is of no use without its gate."""
    if not state.pause or work.resume:
        return work
    if work.is_update:
        orders.refuse_while_paused(state)
    gateways = [spec for spec in work.start if spec.kind is Kind.GATEWAY]
    return dataclasses.replace(
        work, start=gateways, check=[], defer=[spec for spec in work.start if spec not in gateways]
    )


def _require_as_planned(state: State, work: Activation) -> None:
    """It may have had to wait for another activation, such as the watchdog's revert."""
    pause_misses_one = work.pause_for is not None and set(work.suspend) != set(orders.to_suspend(state))
    if pause_misses_one or work.resume not in (None, state.pause):
        raise RigError("The host was changed meanwhile.", "See `status`, and run again.")
    for name, number in work.expected.items():
        record = state.services.get(name)
        if not record or record.current.number != number or (record.stopped and work.reason == "revert"):
            raise RigError(f"{name} was changed on the host meanwhile.", "See `history`, and run again.")


def _require_inputs(rig: Rig, specs: list[Spec]) -> None:
    if any(spec.backend == "cuda" for spec in specs) and (problem := nvidia.query().problem):
        known = signatures.table()[problem]
        raise RigError(f"{known.cause} No service was stopped, since it could not start again.", known.remedy)
    for spec in specs:
        made = [rig.root / artefact for artefact in spec.artefacts]
        users_own = [Path(path) for path in spec.launch.stamps]
        for path in made + users_own:
            if not path.exists():
                raise RigError(f"{spec.name} needs {path}, which is gone.", "Put it back, or run `deploy`.")


def _differs(spec: Spec, old: dict[str, Record]) -> bool:
    return spec.name in old and old[spec.name].current.spec != spec


def _measure_baselines(context: Context, old: dict[str, Record]) -> None:
    """One that is not running is measured when its turn comes."""
    for name, record in old.items():
        if not record.stopped:
            context.phase(f"measuring {name} before the update")
            runtime = runtimes.runtime_for(context.rig, record.current.spec)
            context.status.gates[name].old = admission.baseline(runtime) or record.current.figures


def _replace(context: Context, work: Activation, old: dict[str, Record]) -> dict[str, RigError]:
    """Returns the alternatives that failed their gate. They would not have served, so they undo nothing."""
    new = {spec.name: runtimes.runtime_for(context.rig, spec) for spec in work.start}
    for runtime in new.values():
        runtime.install()  # while the old ones still answer
    running = context.rig.state().names(Wanted.RUNNING)
    for name, record in old.items():
        runtime = runtimes.runtime_for(context.rig, record.current.spec)
        if name in running:
            context.phase(f"stopping {name} {why_it_stops(work, runtime.spec)}")
        if name in new and new[name].handle == runtime.handle:
            runtime.stop()
        else:
            runtime.uninstall()
    refused = {}
    for spec in work.checked:
        if work.is_update:
            context.status.gates[spec.name].old = _measure_in_turn(context, old[spec.name].current)
        if error := _check_alternative(context, spec):
            refused[spec.name] = error
    for name, runtime in new.items():
        _require_port(context.rig, runtime.spec)
        admission.admit(context, runtime, context.status.gates[name])
    return refused


def why_it_stops(work: Activation, running: Spec) -> str:
    """Worded to follow "stopping NAME"."""
    name = running.name
    for new_name, former_name in work.renamed.items():
        if former_name == name:
            return f"to start it as {new_name}"
    if name in work.remove:
        return "to remove it"
    if name in work.suspend:
        return "for the pause"
    if name in work.stop:
        successors = _alternatives(running, work.start)
        return f"so that {successors} can run in its place" if successors else "until it is started again"
    if name in work.back_to:
        return f"to go back to its generation {work.back_to[name]}"
    if running not in work.start:
        return "to start its new version"
    if guests := _alternatives(running, work.checked):
        return f"for a moment, to check {guests} in its place"
    return "to restart it"


def _alternatives(running: Spec, specs: list[Spec]) -> str:
    return ", ".join(spec.name for spec in specs if spec.share and spec.share == running.share)


def _measure_in_turn(context: Context, old: Generation) -> Figures:
    """Starts a generation just for that. Where it no longer loads, the figures from its own gate count."""
    context.phase(f"measuring {old.spec.name} before the update")
    runtime = runtimes.runtime_for(context.rig, old.spec)
    try:
        runtime.install()
        loading.start(runtime)
        return admission.baseline(runtime) or old.figures
    except Rejected:
        return old.figures
    finally:
        runtime.uninstall()


def _check_alternative(context: Context, spec: Spec) -> RigError | None:
    runtime = runtimes.runtime_for(context.rig, spec)
    try:
        runtime.install()
        _require_port(context.rig, spec)
        admission.admit(context, runtime, context.status.gates[spec.name])
    except Cancelled:
        raise
    except RigError as error:
        return error
    finally:
        runtime.uninstall()
    return None


def _require_port(rig: Rig, spec: Spec) -> None:
    """Otherwise the gate could pass on the answers of whatever holds it."""

    def free() -> bool:
        return not any(listener.blocks(spec.bind, spec.port) for listener in sockets.listeners())

    if not commands.wait_until(free, 2):
        raise salvage.port_is_held(rig, spec.name, spec.port)


def _promote(context: Context, work: Activation, refused: dict[str, RigError]) -> None:
    passed = dataclasses.replace(work, park=[spec for spec in work.park if spec.name not in refused])
    see_it_through()
    with context.rig.changing_state() as state:
        promotion.promote(state, passed, context.status.gates)
        _note_what_passed(context.rig, state, passed)


def _undo(context: Context, work: Activation, error: Exception) -> RigError:
    outcome = trial.undo(context)
    if work.resume:
        outcome = f"{outcome} {STAYS_PAUSED}"
    _remember_a_failed_update(context, work, error)
    failure = failures.describe(error)
    return RigError(failure.cause, f"{failure.remedy} {outcome.strip()}".strip(), failure.detail)


def _remember_a_failed_update(context: Context, work: Activation, error: Exception) -> None:
    if isinstance(error, Rejected) and work.is_update:
        rejection.remember(context.rig, error.spec, failures.describe(error), context.status.gates[error.spec.name])


def _note_what_passed(rig: Rig, state: State, work: Activation) -> None:
    for spec in work.start:
        runtime = runtimes.runtime_for(rig, spec)
        record = state.services[spec.name]
        record.proof = proofs.current(runtime, runtime.presence().process)
        record.keys = rig.key_file.digest() if spec.keyed else ""
