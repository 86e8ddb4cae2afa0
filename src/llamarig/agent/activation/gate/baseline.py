"""Measures the server that is about to be replaced. It goes on serving meanwhile."""

import contextlib
import time
from dataclasses import dataclass, field

from llamarig.agent.activation.gate import capabilities, memory, reference, speculation, speed
from llamarig.agent.activation.gate.outputs import Outputs, Reader
from llamarig.agent.activation.gate.reference import OUTPUT_CHECKS, Reference
from llamarig.agent.activation.gate.verdict import CheckFailed, TooSlow, run_check
from llamarig.agent.activation.gate.workloads import Workload, workloads_for
from llamarig.agent.runtimes.api import Api
from llamarig.agent.runtimes.base import Runtime
from llamarig.agent.store.rig import Rig
from llamarig.protocol.spec import Spec
from llamarig.protocol.state import Figures, Generation

# Shares of gate.budget.
BUILD_SHARE = 0.5
READING_SHARE, MAX_READING_SHARE = 0.1, 0.25
PROMPT_SHARE = 0.01
DEFAULT_PROMPT_TOKENS, MIN_PROMPT_TOKENS = 1024, 512
DEFAULT_SLOTS = 4  # for a server that does not report its slots, such as vLLM


@dataclass
class Baseline:
    figures: Figures
    spec: Spec | None = None  # None for a foreign server
    outputs: Outputs = field(default_factory=Outputs)
    first: Reference | None = None
    reading_seconds: float = 0  # how long it took to read the sample text
    prompt_tokens: int = DEFAULT_PROMPT_TOKENS  # of the prompt that is timed

    def workloads(self, reader: Reader) -> list[Workload]:
        """Returns the workloads with which both builds are timed."""
        slots = self.figures.slots or (1 if reader.api.has_slots else DEFAULT_SLOTS)
        prompt_tokens = min(self.prompt_tokens, reader.context // 2 or self.prompt_tokens)
        return workloads_for(reader, prompt_tokens, self.outputs.depth, slots)


def measure_generation(runtime: Runtime, old: Generation, new: Spec, strict: bool) -> Baseline:
    """Measures the old generation's server. If that does not answer, returns the figures from its own gate."""
    api = runtime.api()
    if not api.health().ok:
        return from_recorded_figures(runtime.rig, old)
    baseline = measure(runtime.rig, api, new.gate.budget, strict)
    baseline.spec, baseline.first = old.spec, reference.for_generation(runtime.rig, old, baseline.outputs)
    figures = baseline.figures
    figures.checks |= {
        name: old.figures.checks[name] for name in capabilities.NOT_REPEATED if name in old.figures.checks
    }
    figures.load_seconds = old.figures.load_seconds
    if server := runtime.presence().process:
        figures.used_mib = memory.held_by(server, old.spec)
    return baseline


def from_recorded_figures(rig: Rig, old: Generation) -> Baseline:
    """Returns the figures from a generation's own gate, without those that depend on how much was read."""
    stored = old.figures
    figures = Figures(
        load_seconds=stored.load_seconds,
        checks={name: passed for name, passed in stored.checks.items() if name not in OUTPUT_CHECKS},
        tokens_per_second=stored.tokens_per_second,
        draft_acceptance=stored.draft_acceptance,
        slots=stored.slots,
        slot_context=stored.slot_context,
    )
    return Baseline(figures, old.spec, first=reference.for_generation(rig, old, Outputs()))


def measure(rig: Rig, api: Api, budget: float, strict: bool = False) -> Baseline:
    """Measures a running server. If `strict`, raises Unclear where the machine is too busy to measure speed."""
    stopwatch = speed.Stopwatch(rig, api, time.monotonic() + BUILD_SHARE * budget)
    figures = Figures()
    figures.slots, figures.slot_context = api.slots_and_context()
    reader = Reader(api, figures.slots, figures.slot_context)
    baseline = Baseline(figures, outputs=reader.outputs)
    for name, check in capabilities.checks_for(reader, figures.slot_context).items():
        with contextlib.suppress(CheckFailed):
            run_check(figures, name, check)
    with contextlib.suppress(CheckFailed):
        if api.spec.gate.drafts != "no":
            figures.draft_acceptance = speculation.acceptance(api)
    with contextlib.suppress(CheckFailed):
        reader.read_vectors()
        reader.read_in_slots()
    began = time.monotonic()
    with contextlib.suppress(CheckFailed):
        reader.read_for(READING_SHARE * budget, MAX_READING_SHARE * budget)
    baseline.reading_seconds = time.monotonic() - began
    if depth := reader.outputs.depth:
        figures.depth = depth
        affordable = int(depth / baseline.reading_seconds * PROMPT_SHARE * budget)
        baseline.prompt_tokens = max(MIN_PROMPT_TOKENS, min(affordable, depth))
    for workload in baseline.workloads(reader):
        with contextlib.suppress(CheckFailed):
            figures.set_speed(workload.name, stopwatch.baseline_speed(workload, strict))
    return baseline


def explains_slowness(runtime: Runtime, old: Baseline, slower: TooSlow, new: Spec) -> bool:
    """Returns whether the restored old server is at times as slow as the new one was, as on a hot card."""
    api = runtime.api()
    stopwatch = speed.Stopwatch(runtime.rig, api, time.monotonic() + READING_SHARE * new.gate.budget)
    workloads = old.workloads(Reader(api, old.figures.slots, old.figures.slot_context))
    with contextlib.suppress(CheckFailed):
        for workload in workloads:
            if workload.name == slower.workload:
                return stopwatch.is_ever_as_slow(workload, slower.tokens_per_second, new.gate.max_slowdown)
    return False
