"""The stricter gate for updates: the new generation beside the one that it replaces."""

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass

from llamarig.agent.activation.gate import capabilities, divergence, memory, reference, speed
from llamarig.agent.activation.gate.baseline import EACH_BUILD, Baseline
from llamarig.agent.activation.gate.divergence import is_enough
from llamarig.agent.activation.gate.outputs import LEAST_DEPTH, Outputs, Reader
from llamarig.agent.activation.gate.reference import SAME_AS_FIRST, SAME_AS_OLD
from llamarig.agent.activation.gate.verdict import Silence, Slower, Unclear, Wrong, WrongOutput, record
from llamarig.agent.activation.gate.workloads import Workload
from llamarig.agent.runtimes.base import Runtime
from llamarig.agent.system.processes import Process
from llamarig.protocol import shortcomings
from llamarig.protocol.state import GENERATING, Figures

MAX_ACCEPTANCE_DROP = 0.2
LEAST_SPEED = 0.1  # of the old build's, for a gate.max_slowdown of 1
NOT_COMPARED = "speed was not compared, as one generation was too busy or not running."


@dataclass(frozen=True)
class Terms:
    """What a new server is held to."""

    old: Baseline
    remedy: str  # for a loss that has none of its own
    is_update: bool = False
    insists: bool = False  # on a comparison of speeds
    accepts_output: bool = False  # the user has said that other numbers are welcome


class Comparer:
    """Runs every check, so that the report is whole, and then raises the first loss."""

    def __init__(self, runtime: Runtime, server: Process, terms: Terms, figures: Figures) -> None:
        self._rig, self._spec, self._server = runtime.rig, runtime.spec, server
        self._terms, self._old, self._new = terms, terms.old, figures
        self._reader = Reader(runtime.api(), figures.slots, figures.slot_context)
        deadline = time.monotonic() + EACH_BUILD * self._spec.gate.budget
        self._stopwatch = speed.Stopwatch(self._rig, self._reader.api, deadline, server)
        self._losses: list[Wrong] = []
        self._doubts: list[Unclear] = []
        self.warnings: list[str] = []

    def run(self) -> None:
        self._compare_abilities()
        self._attempt(self._compare_context)
        self._attempt(self._compare_drafts)
        self._attempt(self._compare_outputs)
        self._attempt(self._compare_speeds)
        self._attempt(self._compare_memory)
        for failure in (*self._losses, *self._doubts):
            raise failure
        if self._terms.is_update and self._old.first and self._new.checks.get(SAME_AS_FIRST):
            reference.keep(self._rig, self._old.first, self._spec)

    def _attempt(self, step: Callable[[], None]) -> None:
        if any(isinstance(loss, Silence) for loss in self._losses):  # each further request might take gate.timeout
            return
        try:
            step()
        except Wrong as wrong:
            self._losses.append(wrong)
        except Unclear as doubt:
            self._doubts.append(doubt)

    def _compare_abilities(self) -> None:
        for name, check in capabilities.checks_for(self._reader, self._old.figures.slot_context).items():
            if name not in self._new.checks:
                self._attempt(functools.partial(self._compare_ability, name, check))

    def _compare_ability(self, name: str, check: Callable[[], None]) -> None:
        try:
            record(self._new, name, check)
        except Wrong:
            if capabilities.is_required(name, self._old.figures) or not self._server.alive:
                raise

    def _compare_context(self) -> None:
        old, new = self._old.figures.slot_context, self._new.slot_context
        if shortcomings.has_lost_context(old, new):
            raise Wrong(f"each slot has {new} tokens of context, down from {old}", self._terms.remedy)

    def _compare_drafts(self) -> None:
        lost = (self._old.figures.draft_acceptance or 0) - (self._new.draft_acceptance or 0)
        if lost > MAX_ACCEPTANCE_DROP:
            raise Wrong(f"its draft acceptance fell by {lost * 100:.0f} points", self._terms.remedy)

    def _compare_outputs(self) -> None:
        if not self._spec.gate.asks_a_question:
            return
        reader, old, first = self._reader, self._old.outputs, self._old.first
        # Only what the old build could do is asked of the new one.
        like = first.outputs if first and not is_enough(old) else old
        if like.vectors:
            reader.read_vectors()
        if any(like.slots):
            reader.read_in_slots()
        rivals = speed.Rivals(self._rig, reader.api, self._server)
        # However little of the budget is left, it may be as much slower as the user allows.
        allowed = self._old.reading_seconds / max(1 - self._spec.gate.max_slowdown, LEAST_SPEED)
        is_in_time = reader.read_like(like, max(self._stopwatch.deadline, time.monotonic() + allowed))
        new = reader.outputs
        self._new.depth = new.depth or None
        self._new.divergence = divergence.between(old, new)
        if not self._new.divergence:
            self._remark(f"not measured: {_why_not_measured(old, new)}")
        if old.depth and old.depth < min(LEAST_DEPTH, reader.context // 2):
            self.warnings.append(f"its output was compared only up to {old.depth:,} tokens. Raise gate.budget.")
        can_be_judged = is_in_time or is_enough(new)
        if is_enough(old) and can_be_judged:
            self._attempt(lambda: self._require_the_same(SAME_AS_OLD, "the old build", old))
        if first and self._is_held_to_its_output() and can_be_judged:
            if figures := divergence.between(first.outputs, new):
                self._new.divergence["from the first build"] = max(figures.values())
            named = f"the first build ({first.build})"
            self._attempt(lambda: self._require_the_same(SAME_AS_FIRST, named, first.outputs))
        if not is_in_time:
            slow = f"read only {new.depth:,} of {like.depth:,} tokens in its half of gate.budget"
            if rival := rivals.found():
                raise Unclear(f"{self._spec.name} {slow}, but {rival} had work meanwhile.")
            raise Slower(f"it {slow}", speed.REMEDY)

    def _require_the_same(self, check: str, other: str, old: Outputs) -> None:
        new, limit = self._reader.outputs, self._spec.gate.max_divergence
        figures = divergence.between(old, new)
        where = max(figures, key=lambda name: figures[name], default="")
        if where and figures[where] <= limit:
            self._new.checks[check] = True
            return
        if where:
            what = f"it computes other numbers than {other} did: their divergence {where} is {figures[where]:.3f}"
            what += f", and gate.max_divergence is {limit:g}{_likelihood(old, new)}"
        else:
            what = f"it cannot be compared with {other}, as {_why_not_measured(old, new)}"
        if not self._is_held_to_its_output():
            if where:
                self._remark("expected, with another model, quant or cache type" if self._old.spec else "not judged")
            return
        self._new.checks[check] = False
        if self._terms.accepts_output:
            self.warnings.append(f"{what}. That is accepted, and later builds are compared with this one.")
        elif self._terms.is_update:
            raise WrongOutput(what, "If the fork has mended a fault and you want this build: `rebuild --accept`.")
        else:
            raise WrongOutput(what, self._terms.remedy)

    def _is_held_to_its_output(self) -> bool:
        """Nothing says which files and flags a foreign server should be held to."""
        return bool(self._old.spec and reference.should_compute_the_same(self._old.spec, self._spec))

    def _remark(self, text: str) -> None:
        self._new.remarks["divergence"] = text

    def _compare_speeds(self) -> None:
        if any(isinstance(loss, Slower) for loss in self._losses):  # its time is up
            return
        for workload in self._old.workloads(self._reader):
            self._attempt(functools.partial(self._compare_speed, workload))

    def _compare_speed(self, workload: Workload) -> None:
        is_settled = bool(self._losses)  # then a figure for the report will do
        old = self._old.figures.speed(workload.name)
        if not old:
            self.warnings.append(NOT_COMPARED)
            if workload.name != GENERATING:  # the old build may have failed at it
                return
        if old and not is_settled:
            samples = self._stopwatch.until_as_fast(workload, old)
        else:
            samples = self._stopwatch.roughly(workload)
        if any(each.rival != speed.CLIENTS for each in samples):
            self._new.set_speed(workload.name, speed.best(samples))
        if old and not is_settled and not self._stopwatch.judge(workload, samples, old, self._terms.insists):
            self.warnings.append(NOT_COMPARED)

    def _compare_memory(self) -> None:
        self._new.used_mib = memory.held_by(self._server, self._spec)
        memory.check(self._rig, self._spec, self._old.figures.used_mib, self._new.used_mib)


def _why_not_measured(old: Outputs, new: Outputs) -> str:
    if not is_enough(old) and (old.text or (new.vocabulary and not old.steps)):
        return "the old server could not be asked enough"
    if not is_enough(new):
        return "it gives no probabilities"
    if not is_enough(old):
        return "the old server gave no probabilities"
    return "its vectors have another length" if old.vectors else "it splits the text into other tokens"


def _likelihood(old: Outputs, new: Outputs) -> str:
    if not old.text:
        return ""
    gain = divergence.likelihood_gain(old, new)
    if gain is None:
        return ". The test text has become neither clearly more nor less likely"
    if gain > 0:
        return f". The test text has become {gain:.1%} more likely for each token, as it would if a bug was mended"
    return f". The test text has become {-gain:.1%} less likely for each token, which points to a fault"
