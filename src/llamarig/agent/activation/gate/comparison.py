"""The stricter gate for updates, which compares the new generation with the one that it replaces."""

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass

from llamarig.agent.activation.gate import capabilities, divergence, memory, reference, speed
from llamarig.agent.activation.gate.baseline import BUILD_SHARE, Baseline
from llamarig.agent.activation.gate.divergence import is_enough
from llamarig.agent.activation.gate.outputs import MIN_DEPTH, Outputs, Reader
from llamarig.agent.activation.gate.reference import SAME_AS_FIRST, SAME_AS_OLD
from llamarig.agent.activation.gate.verdict import CheckFailed, TooSlow, Unclear, Unresponsive, WrongOutput, run_check
from llamarig.agent.activation.gate.workloads import Workload
from llamarig.agent.runtimes.base import Runtime
from llamarig.agent.system.processes import Process
from llamarig.protocol import shortcomings
from llamarig.protocol.state import GENERATING, Figures

MAX_ACCEPTANCE_DROP = 0.2
MIN_SPEED_SHARE = 0.1  # of the old build's, for a gate.max_slowdown of 1
NOT_COMPARED = "speed was not compared, as one generation was too busy or not running."


@dataclass(frozen=True)
class Criteria:
    """The baseline that a new server must match, and how strictly."""

    old: Baseline
    remedy: str  # for a regression that has no remedy of its own
    is_update: bool = False
    strict: bool = False  # whether it is an error if speeds cannot be compared
    accepts_output: bool = False  # the user has accepted that the output differs


class Comparer:
    """Compares a new server with the baseline. Runs all checks for the report, and then raises the first failure."""

    def __init__(self, runtime: Runtime, server: Process, criteria: Criteria, figures: Figures) -> None:
        self._rig, self._spec, self._server = runtime.rig, runtime.spec, server
        self._criteria, self._old, self._new = criteria, criteria.old, figures
        self._reader = Reader(runtime.api(), figures.slots, figures.slot_context)
        deadline = time.monotonic() + BUILD_SHARE * self._spec.gate.budget
        self._stopwatch = speed.Stopwatch(self._rig, self._reader.api, deadline, server)
        self._failures: list[CheckFailed] = []
        self._unclear: list[Unclear] = []
        self.warnings: list[str] = []

    def run(self) -> None:
        self._compare_capabilities()
        self._attempt(self._compare_context)
        self._attempt(self._compare_drafts)
        self._attempt(self._compare_outputs)
        self._attempt(self._compare_speeds)
        self._attempt(self._compare_memory)
        for failure in (*self._failures, *self._unclear):
            raise failure
        if self._criteria.is_update and self._old.first and self._new.checks.get(SAME_AS_FIRST):
            reference.store(self._rig, self._old.first, self._spec)

    def _attempt(self, step: Callable[[], None]) -> None:
        if any(isinstance(error, Unresponsive) for error in self._failures):  # each further request might time out too
            return
        try:
            step()
        except CheckFailed as failure:
            self._failures.append(failure)
        except Unclear as error:
            self._unclear.append(error)

    def _compare_capabilities(self) -> None:
        for name, check in capabilities.checks_for(self._reader, self._old.figures.slot_context).items():
            if name not in self._new.checks:
                self._attempt(functools.partial(self._compare_capability, name, check))

    def _compare_capability(self, name: str, check: Callable[[], None]) -> None:
        try:
            run_check(self._new, name, check)
        except CheckFailed:
            if capabilities.is_required(name, self._old.figures) or not self._server.alive:
                raise

    def _compare_context(self) -> None:
        old, new = self._old.figures.slot_context, self._new.slot_context
        if shortcomings.has_lost_context(old, new):
            raise CheckFailed(f"each slot has {new} tokens of context, down from {old}", self._criteria.remedy)

    def _compare_drafts(self) -> None:
        lost = (self._old.figures.draft_acceptance or 0) - (self._new.draft_acceptance or 0)
        if lost > MAX_ACCEPTANCE_DROP:
            raise CheckFailed(f"its draft acceptance fell by {lost * 100:.0f} points", self._criteria.remedy)

    def _compare_outputs(self) -> None:
        if not self._spec.gate.asks_a_question:
            return
        reader, old, first = self._reader, self._old.outputs, self._old.first
        # Only what the old build could do is asked of the new one.
        template = first.outputs if first and not is_enough(old) else old
        if template.vectors:
            reader.read_vectors()
        if any(template.slots):
            reader.read_in_slots()
        watch = speed.ContentionWatch(self._rig, reader.api, self._server)
        # Even if the budget is used up, the new build gets the old one's time plus the allowed slowdown.
        allowed = self._old.reading_seconds / max(1 - self._spec.gate.max_slowdown, MIN_SPEED_SHARE)
        is_in_time = reader.read_same_steps(template, max(self._stopwatch.deadline, time.monotonic() + allowed))
        new = reader.outputs
        self._new.depth = new.depth or None
        self._new.divergence = divergence.between(old, new)
        if not self._new.divergence:
            self._remark(f"not measured: {_why_not_measured(old, new)}")
        if old.depth and old.depth < min(MIN_DEPTH, reader.context // 2):
            self.warnings.append(f"its output was compared only up to {old.depth:,} tokens. Raise gate.budget.")
        can_be_judged = is_in_time or is_enough(new)
        if is_enough(old) and can_be_judged:
            self._attempt(lambda: self._require_same_output(SAME_AS_OLD, "the old build", old))
        if first and self._must_match_output() and can_be_judged:
            if divergences := divergence.between(first.outputs, new):
                self._new.divergence["from the first build"] = max(divergences.values())
            label = f"the first build ({first.build})"
            self._attempt(lambda: self._require_same_output(SAME_AS_FIRST, label, first.outputs))
        if not is_in_time:
            slow = f"read only {new.depth:,} of {template.depth:,} tokens in its half of gate.budget"
            if source := watch.source():
                raise Unclear(f"{self._spec.name} {slow}, but {source} had work meanwhile.")
            raise TooSlow(f"it {slow}", speed.REMEDY)

    def _require_same_output(self, check: str, label: str, old: Outputs) -> None:
        new, limit = self._reader.outputs, self._spec.gate.max_divergence
        divergences = divergence.between(old, new)
        worst = max(divergences, key=lambda name: divergences[name], default="")
        if worst and divergences[worst] <= limit:
            self._new.checks[check] = True
            return
        if worst:
            cause = f"it computes other numbers than {label} did: their divergence {worst} is {divergences[worst]:.3f}"
            cause += f", and gate.max_divergence is {limit:g}{_describe_likelihood(old, new)}"
        else:
            cause = f"it cannot be compared with {label}, as {_why_not_measured(old, new)}"
        if not self._must_match_output():
            if worst:
                self._remark("expected, with another model, quant or cache type" if self._old.spec else "not judged")
            return
        self._new.checks[check] = False
        if self._criteria.accepts_output:
            self.warnings.append(f"{cause}. That is accepted, and later builds are compared with this one.")
        elif self._criteria.is_update:
            raise WrongOutput(cause, "If the fork has mended a fault and you want this build: `rebuild --accept`.")
        else:
            raise WrongOutput(cause, self._criteria.remedy)

    def _must_match_output(self) -> bool:
        """Returns whether the output must match the old one's. A foreign server's files and flags are unknown."""
        return bool(self._old.spec and reference.should_compute_the_same(self._old.spec, self._spec))

    def _remark(self, text: str) -> None:
        self._new.remarks["divergence"] = text

    def _compare_speeds(self) -> None:
        if any(isinstance(error, TooSlow) for error in self._failures):  # the time budget is used up
            return
        for workload in self._old.workloads(self._reader):
            self._attempt(functools.partial(self._compare_speed, workload))

    def _compare_speed(self, workload: Workload) -> None:
        has_failed = bool(self._failures)  # then a rough figure for the report is enough
        old = self._old.figures.speed(workload.name)
        if not old:
            self.warnings.append(NOT_COMPARED)
            if workload.name != GENERATING:  # the old build may have failed at it
                return
        if old and not has_failed:
            samples = self._stopwatch.sample_until_fast(workload, old)
        else:
            samples = self._stopwatch.sample_briefly(workload)
        if any(sample.contention != speed.CLIENTS for sample in samples):
            self._new.set_speed(workload.name, speed.best(samples))
        if old and not has_failed and not self._stopwatch.judge(workload, samples, old, self._criteria.strict):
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


def _describe_likelihood(old: Outputs, new: Outputs) -> str:
    if not old.text:
        return ""
    gain = divergence.likelihood_gain(old, new)
    if gain is None:
        return ". The test text has become neither clearly more nor less likely"
    if gain > 0:
        return f". The test text has become {gain:.1%} more likely for each token, as it would if a bug was mended"
    return f". The test text has become {-gain:.1%} less likely for each token, which points to a fault"
