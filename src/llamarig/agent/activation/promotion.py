"""Records a successful activation in the state, and the outcome of every activation in the journal."""

import copy
import time

from llamarig.agent.store import journal
from llamarig.agent.store.rig import Rig
from llamarig.protocol.activation import (
    Activation,
    BeginPause,
)
from llamarig.protocol.jobs import Comparison, Failure
from llamarig.protocol.logs import untimed
from llamarig.protocol.spec import Kind, Spec
from llamarig.protocol.state import KEPT_GENERATIONS, Change, Figures, Generation, Pause, Proof, Record, State


def promote(state: State, work: Activation, gates: dict[str, Comparison]) -> None:
    running_before = _running(state)
    replaced = []
    for spec in (*work.start, *work.park, *work.defer):
        record = state.services.get(spec.name) or _new_record(state, spec.name, work)
        record.source = (work.update or work.deploy).sources.get(spec.name, record.source)
        figures = gates.get(spec.name, Comparison()).new or Figures()
        if not record.generations or record.current.spec != spec or spec.name in work.back_to:
            if record.generations and spec.kind is not Kind.GATEWAY:
                replaced.append(spec.name)
            _add_generation(record, spec, work, figures)
        elif not record.current.is_gated:  # it was parked, and has now met the gate
            record.current.figures = figures
        elif spec in work.start:  # `fit` and `doctor` use the latest figures
            record.current.figures.gpu_mib = figures.gpu_mib
            record.current.figures.ram_mib = figures.ram_mib
            record.current.figures.checks |= figures.checks
        record.stopped = spec in work.park
        if not record.stopped:
            record.activated = time.time()
        if spec in work.defer:
            record.proof, record.keys = Proof(files=record.proof.files if record.proof else {}), ""
    for name in work.stop:
        state.services[name].stopped = True
    for name in work.remove:
        removed = state.services.pop(name, None)
        if removed and removed.kind.serves_a_model and name not in work.deploy.renamed.values():
            state.restored[name] = removed.archived()
    _pause_or_resume(state, work)
    started = _running(state) - running_before
    stopped = running_before - _running(state) - set(work.remove)
    if replaced or started or stopped or work.remove or work.replaced:
        state.latest = Change(
            reason=work.purpose.reason,
            replaced=replaced,
            started=sorted(started - set(work.deploy.renamed)),
            stopped=sorted(stopped),
            removed=[name for name in work.remove if name not in work.deploy.renamed.values()],
            took_over=[str(old.server.supervisor or old.server) for old in work.replaced],
        )
    state.trial = None


def _pause_or_resume(state: State, work: Activation) -> None:
    if isinstance(pause := work.purpose, BeginPause):
        state.pause = Pause(time.time() + pause.seconds if pause.seconds else 0)
    if work.resume:
        state.pause = None


def _new_record(state: State, name: str, work: Activation) -> Record:
    record = state.restored.pop(name, Record([]))
    if name in work.deploy.renamed:
        record = copy.deepcopy(state.services[work.deploy.renamed[name]])
    state.services[name] = record
    return record


def _running(state: State) -> set[str]:
    return {name for name, record in state.services.items() if not record.stopped}


def _add_generation(record: Record, spec: Spec, work: Activation, figures: Figures) -> None:
    previous = record.generations[-1] if record.generations else None
    replaces = previous.number if previous else 0
    number = max(replaces, work.locked.get(spec.name, 0)) + 1
    record.held_inputs = work.held_inputs.get(spec.name, "")
    record.rejected.pop(spec.version, None)
    if spec.pins.engine:
        record.miscomputing = [version for version in record.miscomputing if version != spec.pins.engine.version]
    if previous and (target := record.generation(work.back_to.get(spec.name, 0))):
        replaces = target.replaces
        record.held_inputs = record.held_inputs or previous.spec.inputs
        if previous.spec.version != spec.version:
            record.rejected.setdefault(previous.spec.version, f"A {work.purpose.reason} took this version back.")
    if spec.kind is Kind.GATEWAY:  # it has no rollback, since an earlier one may not know today's keys
        replaces = 0
    generation = Generation(
        number=number,
        at=time.time(),
        by=work.by,
        reason=work.purpose.reason,
        spec=spec,
        figures=figures,
        replaces=replaces,
    )
    record.generations = [*record.generations, generation][-KEPT_GENERATIONS:]


def journal_success(rig: Rig, work: Activation, old: dict[str, Record]) -> None:
    state = rig.state()
    messages = dict.fromkeys(work.stop, "Stopped") | dict.fromkeys(work.remove, "Removed")
    if work.resume:
        messages[""] = "The pause was ended"
    if isinstance(work.purpose, BeginPause) and state.pause:
        messages[""] = f"Paused {state.pause.end}"
    for spec in work.start:
        if spec.name in old and old[spec.name].current.number == state.services[spec.name].current.number:
            messages[spec.name] = "Restarted" if work.purpose.reason == "restart" else "Started"
    for service, message in messages.items():
        journal.add(rig, "swap" if work.purpose.reason == "switch" else "order", service, f"{message} by {work.by}.")


def journal_failure(rig: Rig, work: Activation, failure: Failure) -> None:
    journal.add(
        rig, "incident", "", f"A {work.purpose.reason} by {work.by} failed. {failure.cause}", untimed(failure.detail)
    )
