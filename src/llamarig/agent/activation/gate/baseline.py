"""Measures the server that is about to be replaced. It goes on serving meanwhile."""

import contextlib
import time
from dataclasses import dataclass, field

from llamarig.agent.activation.gate import capabilities, memory, reference, speculation, speed
from llamarig.agent.activation.gate.outputs import Outputs, Reader
from llamarig.agent.activation.gate.reference import OUTPUT_CHECKS, Reference
from llamarig.agent.activation.gate.verdict import Slower, Wrong, record
from llamarig.agent.activation.gate.workloads import Workload, workloads_for
from llamarig.agent.runtimes.api import Api
from llamarig.agent.runtimes.base import Runtime
from llamarig.agent.store.rig import Rig
from llamarig.protocol.spec import Spec
from llamarig.protocol.state import Figures, Generation

# Shares of gate.budget.
EACH_BUILD = 0.5
READING, LONGEST_READING = 0.1, 0.25
ONE_PROMPT = 0.01
USUAL_PROMPT_TOKENS, SHORTEST_PROMPT_TOKENS = 1024, 512
USUAL_SLOTS = 4  # of a server that does not say, such as vLLM


@dataclass
class Baseline:
    figures: Figures
    spec: Spec | None = None  # None for a foreign server
    outputs: Outputs = field(default_factory=Outputs)
    first: Reference | None = None
    reading_seconds: float = 0  # that the text took
    prompt_tokens: int = USUAL_PROMPT_TOKENS  # of the prompt that is timed

    def workloads(self, reader: Reader) -> list[Workload]:
        """The same for both builds."""
        slots = self.figures.slots or (1 if reader.api.has_slots else USUAL_SLOTS)
        prompt_tokens = min(self.prompt_tokens, reader.context // 2 or self.prompt_tokens)
        return workloads_for(reader, prompt_tokens, self.outputs.depth, slots)


def of_generation(runtime: Runtime, old: Generation, new: Spec, insists: bool) -> Baseline:
    """For a server that is not answering, the figures from its own gate count."""
    api = runtime.api()
    if not api.health().ok:
        return as_recorded(runtime.rig, old)
    found = measure(runtime.rig, api, new.gate.budget, insists)
    found.spec, found.first = old.spec, reference.for_generation(runtime.rig, old, found.outputs)
    figures = found.figures
    figures.checks |= {
        name: old.figures.checks[name] for name in capabilities.NOT_REPEATED if name in old.figures.checks
    }
    figures.load_seconds = old.figures.load_seconds
    if server := runtime.presence().process:
        figures.used_mib = memory.held_by(server, old.spec)
    return found


def as_recorded(rig: Rig, old: Generation) -> Baseline:
    """Without the figures that depend on how much was read."""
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


def measure(rig: Rig, api: Api, budget: float, insists: bool = False) -> Baseline:
    """With `insists`, it raises Unclear where the machine is too busy for a figure of speed."""
    stopwatch = speed.Stopwatch(rig, api, time.monotonic() + EACH_BUILD * budget)
    figures = Figures()
    figures.slots, figures.slot_context = api.slots_and_context()
    reader = Reader(api, figures.slots, figures.slot_context)
    found = Baseline(figures, outputs=reader.outputs)
    for name, check in capabilities.checks_for(reader, figures.slot_context).items():
        with contextlib.suppress(Wrong):
            record(figures, name, check)
    with contextlib.suppress(Wrong):
        if api.spec.gate.drafts != "no":
            figures.draft_acceptance = speculation.acceptance(api)
    with contextlib.suppress(Wrong):
        reader.read_vectors()
        reader.read_in_slots()
    began = time.monotonic()
    with contextlib.suppress(Wrong):
        reader.read_for(READING * budget, LONGEST_READING * budget)
    found.reading_seconds = time.monotonic() - began
    if depth := reader.outputs.depth:
        figures.depth = depth
        in_time = int(depth / found.reading_seconds * ONE_PROMPT * budget)
        found.prompt_tokens = max(SHORTEST_PROMPT_TOKENS, min(in_time, depth))
    for workload in found.workloads(reader):
        with contextlib.suppress(Wrong):
            figures.set_speed(workload.name, stopwatch.usual(workload, insists))
    return found


def explains_slowness(runtime: Runtime, old: Baseline, slower: Slower, new: Spec) -> bool:
    """Whether the old server, which is back, is at times as slow as the new one was, as on a hot card."""
    api = runtime.api()
    stopwatch = speed.Stopwatch(runtime.rig, api, time.monotonic() + READING * new.gate.budget)
    workloads = old.workloads(Reader(api, old.figures.slots, old.figures.slot_context))
    with contextlib.suppress(Wrong):
        for workload in workloads:
            if workload.name == slower.workload:
                return stopwatch.is_ever_as_slow(workload, slower.tokens_per_second, new.gate.max_slowdown)
    return False
