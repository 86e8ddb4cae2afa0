"""Tries variants of a service, as an activation that is never promoted: whatever ends it, the original returns."""

import dataclasses
import statistics
import time

from llamarig.agent import runtimes
from llamarig.agent.activation import gate, recovery, replacement
from llamarig.agent.bench import rounds
from llamarig.agent.jobs.context import Context, see_it_through
from llamarig.common import files
from llamarig.common.errors import Cancelled, RigError
from llamarig.protocol.jobs import Comparison
from llamarig.protocol.measurements import KINDS, Contest, Measured, Row
from llamarig.protocol.spec import Spec
from llamarig.protocol.state import Trial


def run(context: Context, work: Contest) -> None:
    rig, name, deadline = context.rig, work.variants[0].name, time.monotonic() + work.seconds
    measured = context.status.measured = Measured([Row(work.shape, skipped="the time was up") for _ in work.variants])
    with files.locked(rig.activation_lock):
        recovery.undo_abandoned(rig)
        with files.locked(rig.service_lock(name)):
            replacement.drain(runtimes.runtime_for(rig, rig.state().services[name].current.spec))
            with rig.changing_state() as state:
                state.trial = Trial([name], work.variants[:1])  # they all have its runtime
            try:
                longest = 0.0
                for at, (spec, row) in enumerate(zip(work.variants, measured.rows, strict=True)):
                    began = time.monotonic()
                    if at > 1 and began + longest > deadline:  # the first is measured in vain without a rival
                        break
                    _try(context, spec, work, row, f"variant {at + 1} of {len(work.variants)}")
                    longest = max(longest, time.monotonic() - began)
            finally:
                see_it_through()
                context.phase("restoring the original")
                recovery.restore(rig)


def _try(context: Context, spec: Spec, work: Contest, row: Row, label: str) -> None:
    runtime = runtimes.runtime_for(context.rig, spec)
    context.phase(f"{label}: loading")
    runtime.install()
    runtime.stop()
    try:
        gate.admit(Context(context.rig), runtime, Comparison())
        api = runtime.api()
        rounds.warm_up(api)
        context.phase(f"{label}: measuring", work.repeats)
        for repeat in range(work.repeats):
            both = [rounds.measure(api, dataclasses.replace(work.shape, kind=kind), follow_up=False) for kind in KINDS]
            row.samples.setdefault("overall_per_second", []).append(
                statistics.harmonic_mean([each["overall_per_second"] for each in both])
            )
            context.advance(repeat + 1)
        row.skipped = ""
    except Cancelled:
        raise
    except RigError as error:
        row.samples, row.skipped = {}, error.cause
