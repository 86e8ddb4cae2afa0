"""Replaces a set of services as one: all of the new generations serve afterwards, or all of the old ones."""

import dataclasses
import itertools
import shlex
import time
from pathlib import Path

from llamarig.agent import runtimes
from llamarig.agent.activation import handover, on_demand, promotion, rejection, takeover, trial
from llamarig.agent.activation.gate import verification
from llamarig.agent.activation.gate.verdict import Rejected, WrongOutput
from llamarig.agent.activation.gating import Gating
from llamarig.agent.jobs import libraries
from llamarig.agent.jobs.context import Context, see_it_through
from llamarig.agent.on_demand import saved_slots
from llamarig.agent.store import health_records, removal
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import nvidia
from llamarig.agent.uplink import lease
from llamarig.common import signatures
from llamarig.common.errors import BrokenEngine, MiscomputingEngine, PutOff, RigError
from llamarig.protocol import failures, migrations, service_control
from llamarig.protocol.activation import (
    Activation,
    BeginPause,
    Deploy,
)
from llamarig.protocol.spec import Kind, Spec
from llamarig.protocol.state import Proof, Record, State, Wanted

STAYS_PAUSED = "The host stays paused. If a service is at fault, `stop` or `rollback` it, and `start` again."


def run(context: Context, work: Activation) -> None:
    rig, began = context.rig, time.monotonic()
    with trial.holding(context, work.names), takeover.rights_of(work):
        state = rig.state()
        work = _as_a_pause_allows(state, work)
        candidates = [*work.start, *work.checked]
        old = {name: state.services[name] for name in work.names if name in state.services}
        _require_as_planned(state, work)
        _require_inputs(rig, candidates, work)
        _require_own_ports(state, work)
        if any(spec.kind is Kind.GATEWAY and not migrations.is_haproxy(spec) for spec in work.start):
            libraries.provide(dataclasses.replace(context, libraries=[]), libraries.GATEWAY)  # it outlives a checkout
        running = trial.running(rig)
        gating = Gating(context, work, old)
        gating.require_own_checks()
        gating.measure_baselines(running)
        error: Exception | None = None
        with lease.held(rig, work.names):  # only now, so that clients are served while the old ones are measured
            trial.drain(context, work.names, candidates, is_urgent=work.purpose.reason in ("stop", "pause"))
            _require_time(work, began)
            trial.begin(context, work.names, candidates, work.replaced)
            try:
                staying = {name for name in old if handover.is_possible(rig, old[name].current.spec, work.start)}
                _stop_the_old(context, work, {name: old[name] for name in old if name not in staying}, running)
                refused = gating.check_alternatives()
                loaded = gating.start_the_new(beside_the_old=staying)
                if not _only_tries(work):
                    _promote(context, work, refused)
            except Exception as raised:
                error, outcome = raised, trial.undo(context)
            else:
                if _only_tries(work):
                    error, outcome = next(iter(refused.values()), None), trial.undo(context)
                else:
                    on_demand.finish_trial(rig, loaded)
        if error:
            raise _failed(context, work, gating.reconsidered(error), outcome) from error
        if _only_tries(work):
            return
        promotion.journal_success(rig, work, old)
        for name, former in work.deploy.renamed.items():
            health_records.copy_incidents(rig, former, name)
        for name in work.remove:
            removal.remove_service(rig, name, keeps_records=name in rig.state().restored)
        saved_slots.remove_unused(rig, rig.state())
    if refused:
        errors = list(refused.values())
        for refusal in errors:
            _note_failure(context, work, refusal)
        causes = " ".join(error.cause for error in errors)
        rest = "All else was deployed." if isinstance(work.purpose, Deploy) else "It stays as it was."
        raise RigError(f"{causes} {rest}", errors[0].remedy, errors[0].detail)


def _only_tries(work: Activation) -> bool:
    return bool(work.update and work.update.only_tries)


def _as_a_pause_allows(state: State, work: Activation) -> Activation:
    """Nothing is gated while the GPUs are someone else's. A comparison cannot be put off."""
    if work.resume and not state.pause:  # `start` and the set end came together, and the other was first
        stopped = state.names(Wanted.STOPPED)
        return dataclasses.replace(work, resume=None, start=[spec for spec in work.start if spec.name in stopped])
    if not state.pause or work.resume:
        return work
    if work.compares or work.replaced:
        service_control.refuse_while_paused(state)
    gateways = [spec for spec in work.start if spec.kind is Kind.GATEWAY]
    return dataclasses.replace(
        work, start=gateways, check=[], defer=[spec for spec in work.start if spec not in gateways]
    )


def _require_as_planned(state: State, work: Activation) -> None:
    """It may have had to wait for another activation, such as the watchdog's revert."""
    pause_misses_one = isinstance(work.purpose, BeginPause) and set(work.suspend) != set(
        service_control.to_suspend(state)
    )
    if pause_misses_one or work.resume not in (None, state.pause):
        raise RigError("The host was changed meanwhile.", "See `status`, and run again.")
    for name, number in work.expected.items():
        record = state.services.get(name)
        would_start_it = (work.update or work.purpose.reason == "revert") and any(
            each.name == name for each in work.start
        )
        if not record or record.current.number != number or (record.stopped and would_start_it):
            raise RigError(f"{name} was changed on the host meanwhile.", "See `history`, and run again.")


def _require_time(work: Activation, began: float) -> None:
    if work.update and work.update.within is not None and time.monotonic() - began > work.update.within:
        raise PutOff("the time for updates ended while the old server was measured and finished its requests")


def _require_inputs(rig: Rig, specs: list[Spec], work: Activation) -> None:
    if any(spec.backend == "cuda" for spec in specs) and (problem := nvidia.query().problem):
        known = signatures.table()[problem]
        raise RigError(f"{known.cause} No service was stopped, since it could not start again.", known.remedy)
    for spec in specs:
        made = [rig.root / artefact for artefact in spec.artefacts]
        users_own = [Path(path) for path in spec.launch.stamps]
        for path in made + users_own:
            if path.exists():
                continue
            remedy = "Put it back, or run `deploy`."
            if spec.name in work.back_to and spec.pins.engine and path.is_relative_to(rig.root / "engines"):
                remedy = (
                    f"`rebuild --service {spec.name} --ref {shlex.quote(spec.pins.engine.version)}` brings it back."
                )
            raise RigError(f"{spec.name} needs {path}, which is gone.", remedy)


def _require_own_ports(state: State, work: Activation) -> None:
    """The gate would not notice that a port is another service's while that one is idle or paused."""
    changing = {spec.name: spec for spec in (*work.start, *work.defer)}
    leaving = {*work.remove, *work.stop, *(spec.name for spec in work.park)}
    wanted = {name: each.current.spec for name, each in state.services.items() if not (each.stopped or name in leaving)}
    for spec, other in itertools.product(changing.values(), (wanted | changing).values()):
        are_alternatives = spec.share and spec.share == other.share
        if spec.port == other.port and spec.name != other.name and not are_alternatives:
            raise RigError(
                f"{spec.name} would have port {spec.port}, which is that of {other.name}. Nothing was changed.",
                "Change both together: run the task without --service, or `deploy --force`.",
            )


def _stop_the_old(context: Context, work: Activation, old: dict[str, Record], running: list[str]) -> None:
    new = {spec.name: runtimes.runtime_for(context.rig, spec) for spec in work.start}
    for runtime in new.values():
        if not runtime.spec.demand:
            runtime.install()  # while the old ones still answer
    takeover.drain(context, work)
    for name, record in old.items():
        runtime = runtimes.runtime_for(context.rig, record.current.spec)
        if name in running:
            context.phase(f"stopping {name} {why_it_stops(work, runtime.spec)}")
        has_a_successor = name in new and new[name].handle == runtime.handle
        if has_a_successor or (name in work.suspend and runtime.spec.demand):  # no boot starts that one
            runtime.stop()
        else:
            runtime.uninstall()
    takeover.stop(context, work)


def why_it_stops(work: Activation, running: Spec) -> str:
    """Worded to follow "stopping NAME"."""
    name = running.name
    for new_name, former_name in work.deploy.renamed.items():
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


def _promote(context: Context, work: Activation, refused: dict[str, RigError]) -> None:
    passed = dataclasses.replace(work, park=[spec for spec in work.park if spec.name not in refused])
    see_it_through()
    takeover.disable(work)
    with context.rig.changing_state() as state:
        promotion.promote(state, passed, context.status.gates)
        _note_what_passed(context.rig, state, passed)


def _failed(context: Context, work: Activation, error: Exception, outcome: str) -> RigError:
    """`outcome` says how the undo went."""
    if work.resume:
        outcome = f"{outcome} {STAYS_PAUSED}"
    _note_failure(context, work, error)
    failure = failures.describe(error)
    return _kind_of(error)(failure.cause, f"{failure.remedy} {outcome.strip()}".strip(), failure.detail)


def _kind_of(error: Exception) -> type[RigError]:
    """Whether the version is at fault, and whether for what it computes."""
    if not isinstance(error, Rejected) or error.lacked_room:
        return RigError
    return MiscomputingEngine if isinstance(error.wrong, WrongOutput) else BrokenEngine


def _note_failure(context: Context, work: Activation, error: Exception) -> None:
    if _only_tries(work):
        return
    failure = dataclasses.replace(failures.describe(error), kind=_kind_of(error).__name__)
    if isinstance(error, Rejected) and work.update and not error.lacked_room:
        rejection.remember(context.rig, error.spec, failure, context.status.gates[error.spec.name])
    else:
        promotion.journal_failure(context.rig, work, failure)


def _note_what_passed(rig: Rig, state: State, work: Activation) -> None:
    for spec in work.start:
        runtime = runtimes.runtime_for(rig, spec)
        record = state.services[spec.name]
        if spec.demand:
            record.proof = Proof(files=verification.stamps(runtime))
        else:
            record.proof = verification.current(runtime, runtime.presence().process)
    idle_since_a_pause = state.names(Wanted.ON_DEMAND) if work.resume else []
    for name in (*(spec.name for spec in work.start), *idle_since_a_pause):
        state.services[name].keys = rig.key_file.digest() if state.services[name].current.spec.keyed else ""
