"""Measures variants of a service, in a trial that is never promoted. However it ends, the original is restored."""

import dataclasses
import statistics
import time

from llamarig.agent import runtimes
from llamarig.agent.activation import on_demand, trial
from llamarig.agent.activation.gate import checks
from llamarig.agent.bench import rounds
from llamarig.agent.jobs.context import Context
from llamarig.agent.uplink import lease
from llamarig.common.errors import Cancelled, RigError
from llamarig.protocol import service_control
from llamarig.protocol.jobs import Comparison
from llamarig.protocol.measurements import KINDS, Contest, Measured, Row
from llamarig.protocol.spec import Spec

ALWAYS_TRIED = 2  # variants, even past the deadline, since one alone gives no comparison


def run(context: Context, work: Contest) -> None:
    deadline = time.monotonic() + work.seconds
    rows = [Row(work.shape, skipped="the time was up") for _ in work.variants]
    context.status.measured = Measured(rows)
    first = work.variants[0]  # the others have its name and its runtime, so it stands for them in the trial
    with trial.locked(context, [first.name]), lease.held(context.rig, [first.name]):
        service_control.refuse_while_paused(context.rig.state())
        trial.drain(context, [first.name], [first])
        trial.begin(context, [first.name], [first])
        try:
            with on_demand.room_for(context, first):
                _try_in_turn(context, work, rows, deadline)
        finally:
            trial.undo(context)


def _try_in_turn(context: Context, work: Contest, rows: list[Row], deadline: float) -> None:
    longest = 0.0
    for number, (spec, row) in enumerate(zip(work.variants, rows, strict=True), 1):
        began = time.monotonic()
        if number > ALWAYS_TRIED and began + longest > deadline:
            return
        _try(context, spec, work, row, f"variant {number} of {len(work.variants)}")
        longest = max(longest, time.monotonic() - began)


def _try(context: Context, spec: Spec, work: Contest, row: Row, label: str) -> None:
    runtime = runtimes.runtime_for(context.rig, spec)
    context.phase(f"{label}: loading")
    runtime.install()
    runtime.stop()
    try:
        checks.admit(Context(context.rig), runtime, Comparison())
        api = runtime.api()
        rounds.warm_up(api)
        context.phase(f"{label}: measuring", work.repeats)
        for repeat in range(work.repeats):
            runs = [rounds.measure(api, dataclasses.replace(work.shape, kind=kind), follow_up=False) for kind in KINDS]
            speed = statistics.harmonic_mean([figures["overall_per_second"] for figures in runs])
            row.samples.setdefault("overall_per_second", []).append(speed)
            context.advance(repeat + 1)
        row.skipped = ""
    except Cancelled:
        raise
    except RigError as error:
        row.samples = {}
        row.skipped = error.cause
