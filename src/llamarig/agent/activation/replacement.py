"""Replaces a set of services atomically: afterwards all of the new generations serve, or all of the old ones."""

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
from llamarig.agent.jobs.context import Context, ignore_cancellation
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
    with trial.locked(context, work.names), takeover.temporary_sudo_rules(work):
        state = rig.state()
        work = _adjust_for_pause(state, work)
        candidates = [*work.start, *work.checked]
        old = {name: state.services[name] for name in work.names if name in state.services}
        _require_as_planned(state, work)
        _require_inputs(rig, candidates, work)
        _require_distinct_ports(state, work)
        if any(spec.kind is Kind.GATEWAY and not migrations.is_haproxy(spec) for spec in work.start):
            libraries.provide(dataclasses.replace(context, libraries=[]), libraries.GATEWAY)  # it outlives a checkout
        running = trial.running_services(rig)
        gating = Gating(context, work, old)
        gating.require_own_checks()
        gating.measure_baselines(running)
        error: Exception | None = None
        with lease.held(rig, work.names):  # only now, so that clients are served while the old ones are measured
            trial.drain(context, work.names, candidates, is_urgent=work.purpose.reason in ("stop", "pause"))
            _require_time_left(work, began)
            trial.begin(context, work.names, candidates, work.replaced)
            try:
                handovers = {name for name in old if handover.is_possible(rig, old[name].current.spec, work.start)}
                _stop_old_servers(context, work, {name: old[name] for name in old if name not in handovers}, running)
                refused = gating.check_alternatives()
                loaded = gating.start_new_servers(beside_the_old=handovers)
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
            raise _final_error(context, work, gating.recheck_slowness(error), outcome) from error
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
            _record_failure(context, work, refusal)
        causes = " ".join(error.cause for error in errors)
        rest = "All else was deployed." if isinstance(work.purpose, Deploy) else "It stays as it was."
        raise RigError(f"{causes} {rest}", errors[0].remedy, errors[0].detail)


def _only_tries(work: Activation) -> bool:
    return bool(work.update and work.update.only_tries)


def _adjust_for_pause(state: State, work: Activation) -> Activation:
    """Returns the activation with its starts deferred if the host is paused. A comparison cannot wait, so it raises."""
    if work.resume and not state.pause:  # `start` and the pause's timer raced, and the other one won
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
    """Raises RigError if the host has changed since the plan, as by a revert that this activation had to wait for."""
    pause_is_stale = isinstance(work.purpose, BeginPause) and set(work.suspend) != set(
        service_control.to_suspend(state)
    )
    if pause_is_stale or work.resume not in (None, state.pause):
        raise RigError("The host was changed meanwhile.", "See `status`, and run again.")
    for name, number in work.expected.items():
        record = state.services.get(name)
        would_start_it = (work.update or work.purpose.reason == "revert") and any(
            spec.name == name for spec in work.start
        )
        if not record or record.current.number != number or (record.stopped and would_start_it):
            raise RigError(f"{name} was changed on the host meanwhile.", "See `history`, and run again.")


def _require_time_left(work: Activation, began: float) -> None:
    if work.update and work.update.within is not None and time.monotonic() - began > work.update.within:
        raise PutOff("the time for updates ended while the old server was measured and finished its requests")


def _require_inputs(rig: Rig, specs: list[Spec], work: Activation) -> None:
    if any(spec.backend == "cuda" for spec in specs) and (problem := nvidia.query().problem):
        signature = signatures.table()[problem]
        raise RigError(f"{signature.cause} No service was stopped, since it could not start again.", signature.remedy)
    for spec in specs:
        artefacts = [rig.root / artefact for artefact in spec.artefacts]
        user_files = [Path(path) for path in spec.launch.stamps]
        for path in artefacts + user_files:
            if path.exists():
                continue
            remedy = "Put it back, or run `deploy`."
            if spec.name in work.back_to and spec.pins.engine and path.is_relative_to(rig.root / "engines"):
                remedy = (
                    f"`rebuild --service {spec.name} --ref {shlex.quote(spec.pins.engine.version)}` brings it back."
                )
            raise RigError(f"{spec.name} needs {path}, which is gone.", remedy)


def _require_distinct_ports(state: State, work: Activation) -> None:
    """Raises RigError if two services would share a port. The gate would not notice while one is idle or paused."""
    changing = {spec.name: spec for spec in (*work.start, *work.defer)}
    leaving = {*work.remove, *work.stop, *(spec.name for spec in work.park)}
    wanted = {name: old.current.spec for name, old in state.services.items() if not (old.stopped or name in leaving)}
    for spec, other in itertools.product(changing.values(), (wanted | changing).values()):
        are_alternatives = spec.share and spec.share == other.share
        if spec.port == other.port and spec.name != other.name and not are_alternatives:
            raise RigError(
                f"{spec.name} would have port {spec.port}, which is that of {other.name}. Nothing was changed.",
                "Change both together: run the task without --service, or `deploy --force`.",
            )


def _stop_old_servers(context: Context, work: Activation, old: dict[str, Record], running: list[str]) -> None:
    new = {spec.name: runtimes.runtime_for(context.rig, spec) for spec in work.start}
    for runtime in new.values():
        if not runtime.spec.demand:
            runtime.install()  # while the old ones still answer
    takeover.drain(context, work)
    for name, record in old.items():
        runtime = runtimes.runtime_for(context.rig, record.current.spec)
        if name in running:
            context.phase(f"stopping {name} {_stop_reason(work, runtime.spec)}")
        has_a_successor = name in new and new[name].handle == runtime.handle
        if has_a_successor or (name in work.suspend and runtime.spec.demand):  # no boot would start it
            runtime.stop()
        else:
            runtime.uninstall()
    takeover.stop(context, work)


def _stop_reason(work: Activation, running: Spec) -> str:
    """Returns why the service is stopped, worded to follow "stopping NAME"."""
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
    if candidates := _alternatives(running, work.checked):
        return f"for a moment, to check {candidates} in its place"
    return "to restart it"


def _alternatives(running: Spec, specs: list[Spec]) -> str:
    return ", ".join(spec.name for spec in specs if spec.share and spec.share == running.share)


def _promote(context: Context, work: Activation, refused: dict[str, RigError]) -> None:
    passed = dataclasses.replace(work, park=[spec for spec in work.park if spec.name not in refused])
    ignore_cancellation()
    takeover.disable(work)
    with context.rig.changing_state() as state:
        promotion.promote(state, passed, context.status.gates)
        _record_proofs(context.rig, state, passed)


def _final_error(context: Context, work: Activation, error: Exception, outcome: str) -> RigError:
    """Records the failure, and returns the error to raise. `outcome` is the message of the undo."""
    if work.resume:
        outcome = f"{outcome} {STAYS_PAUSED}"
    _record_failure(context, work, error)
    failure = failures.describe(error)
    return _error_class(error)(failure.cause, f"{failure.remedy} {outcome.strip()}".strip(), failure.detail)


def _error_class(error: Exception) -> type[RigError]:
    """Returns the error class that says whether the version is at fault, and whether for wrong output."""
    if not isinstance(error, Rejected) or error.lacked_memory:
        return RigError
    return MiscomputingEngine if isinstance(error.failure, WrongOutput) else BrokenEngine


def _record_failure(context: Context, work: Activation, error: Exception) -> None:
    if _only_tries(work):
        return
    failure = dataclasses.replace(failures.describe(error), kind=_error_class(error).__name__)
    if isinstance(error, Rejected) and work.update and not error.lacked_memory:
        rejection.mark_rejected(context.rig, error.spec, failure, context.status.gates[error.spec.name])
    else:
        promotion.journal_failure(context.rig, work, failure)


def _record_proofs(rig: Rig, state: State, work: Activation) -> None:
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
