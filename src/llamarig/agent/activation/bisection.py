"""Finds the first commit that fails the gate for updates, and deploys the last one that passes.

Each build and each trial is a job of its own, which this one waits for. The old build serves between the trials.
"""

import contextlib
import dataclasses
from dataclasses import dataclass, field
from typing import Literal

from llamarig.agent import runtimes
from llamarig.agent.activation import rejection
from llamarig.agent.jobs import runner
from llamarig.agent.jobs.context import Context
from llamarig.agent.runtimes import activity
from llamarig.common import files, wire
from llamarig.common.errors import BrokenEngine, Cancelled, RigError
from llamarig.protocol import failures
from llamarig.protocol.jobs import BISECT_TRIAL, Bisection, Candidate, Comparison, Failure, HubAccess, Job, JobStatus
from llamarig.protocol.spec import Spec

TRIES = 3  # of a trial that is inconclusive, as on a busy machine

Outcome = Literal["passes", "fails", "does not compile"]


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    spec: Spec
    failure: Failure | None = None
    comparison: Comparison = field(default_factory=Comparison)


@dataclass
class Progress:
    """The verdicts so far. They are stored in the job's folder, so that a search resumes after a reboot or `cancel`."""

    inputs_digest: str = field(default="", metadata=wire.stored_as("against"))  # of the old generation and the gate
    verdicts: dict[str, Verdict] = field(default_factory=dict)  # by commit


def run(context: Context, work: Bisection) -> None:
    _Search(context, work).run()


def bounds(outcomes: list[Outcome | None]) -> tuple[int, int]:
    """Returns the indexes of the last pass (or -1) before the first failure, and of that failure (or the length)."""
    bad = next((index for index, outcome in enumerate(outcomes) if outcome == "fails"), len(outcomes))
    return max((index for index in range(bad) if outcomes[index] == "passes"), default=-1), bad


def next_to_try(outcomes: list[Outcome | None]) -> int | None:
    """Returns the index to try next, or None: first the newest commit, then the middle of the remaining range."""
    if not outcomes[-1]:
        return len(outcomes) - 1
    good, bad = bounds(outcomes)
    untried = [index for index in range(good + 1, bad) if not outcomes[index]]
    return untried[len(untried) // 2] if untried else None


class _Search:
    def __init__(self, context: Context, work: Bisection) -> None:
        assert context.home
        self._context, self._rig, self._work = context, context.rig, work
        assert work.activation.update
        self._update = work.activation.update
        self._file = context.home / "progress.json"
        newest = work.candidates[-1].specs[0]
        self._progress = Progress(wire.digest(work.activation.expected, newest.gate, self._update.accept))
        with contextlib.suppress(ValueError, TypeError):
            if (stored := wire.loads(Progress, files.read(self._file))).inputs_digest == self._progress.inputs_digest:
                self._progress = stored

    def run(self) -> None:
        candidates, notes = self._work.candidates, self._context.status.notes
        while (index := next_to_try(self._outcomes())) is not None:
            is_newest = index == len(candidates) - 1
            verdict = self._judge(candidates[index], promotes=is_newest)
            notes.append(f"{candidates[index]} {verdict.outcome}.")
            if is_newest and verdict.outcome == "passes":
                self._context.status.gates = {self._work.service: verdict.comparison}
                self._file.unlink(missing_ok=True)
                return
            self._progress.verdicts[candidates[index].commit] = verdict
            files.write_atomic(self._file, wire.dumps(self._progress))
        good, bad = bounds(self._outcomes())
        if good >= 0 and (retry := self._judge(candidates[good], promotes=True)).failure:
            self._context.status.warnings.append(
                f"{candidates[good]} passed once and then failed, so the old build stays. {retry.failure.cause}"
            )
        self._report(good, bad)
        self._file.unlink()

    def _outcomes(self) -> list[Outcome | None]:
        verdicts = [self._progress.verdicts.get(candidate.commit) for candidate in self._work.candidates]
        return [verdict.outcome if verdict else None for verdict in verdicts]

    def _report(self, good: int, bad: int) -> None:
        candidates, status = self._work.candidates, self._context.status
        skipped = candidates[good + 1 : bad]
        if bad < len(candidates):
            culprit = candidates[bad]
            finding = f"The first of {len(candidates)} commits that fails the gate is {culprit}."
            if skipped:
                finding += f" The {len(skipped)} before it, from {skipped[0]}, do not compile, and may be the cause."
        else:
            culprit = skipped[0]
            finding = f"No commit fails the gate, but from {culprit} on, none compiles."
        if culprit is not candidates[-1]:
            self._remember(candidates[-1], "")
        verdict = self._remember(culprit, finding)  # last, since each call overwrites the report
        status.notes.append(f"{finding} {verdict.failure.cause if verdict.failure else ''}")
        status.gates, status.has_report = {self._work.service: verdict.comparison}, True

    def _remember(self, candidate: Candidate, finding: str) -> Verdict:
        verdict = self._progress.verdicts[candidate.commit]
        if verdict.failure and (finding or verdict.outcome != "fails"):  # else its own trial has recorded it
            with files.locked(self._rig.activation_lock):
                rejection.mark_rejected(self._rig, verdict.spec, verdict.failure, verdict.comparison, finding)
        return verdict

    def _judge(self, candidate: Candidate, promotes: bool) -> Verdict:
        if candidate.build:
            built = self._wait_for(Job.create(candidate.build, f"build {candidate}", candidate.build.artefact))
            if built.failure:
                if not _blames_the_commit(built.failure):
                    raise _search_stopped(built.failure)
                return Verdict("does not compile", candidate.specs[0], built.failure)
        spec = self._choose_spec(candidate.specs)
        update = dataclasses.replace(self._update, only_tries=not promotes)
        activation = dataclasses.replace(self._work.activation.with_spec(spec), purpose=update)
        job = dataclasses.replace(Job.create(activation, f"try {candidate}", None), id=BISECT_TRIAL)
        for tries_left in reversed(range(TRIES)):
            status = self._wait_for(job)
            if not status.failure or _blames_the_commit(status.failure):
                break
            if not tries_left:
                raise _search_stopped(status.failure)
            self._context.phase("waiting until no model has work")
            activity.busy_models(self._rig)
        comparison = status.gates.get(spec.name, Comparison())
        return Verdict("fails" if status.failure else "passes", spec, status.failure, comparison)

    def _choose_spec(self, specs: list[Spec]) -> Spec:
        """Returns the spec with the old build's flags or, if this binary refuses those, with the predicted ones."""
        original, predicted = specs[0], specs[-1]
        if original == predicted:
            return original
        runtime = runtimes.runtime_for(self._rig, predicted)
        return original if runtime.try_arguments([*original.launch.argv, "--version"]).ok else predicted

    def _wait_for(self, job: Job) -> JobStatus:
        def show(status: JobStatus) -> None:
            if (phase := f"{job.title}: {status.phase}") != self._context.status.phase:
                self._context.phase(phase)

        rig = self._rig
        job = dataclasses.replace(job, by=self._work.activation.by)
        while not runner.submit(rig, job, HubAccess(), self._context.libraries):  # another search is running that job
            runner.wait(rig, job.id)
        try:
            status = runner.wait(rig, job.id, show)
        except Cancelled:
            runner.cancel(rig, job.id)
            raise
        runner.collect(rig, job.id)
        return status


def _blames_the_commit(failure: Failure) -> bool:
    return isinstance(failures.to_exception(failure), BrokenEngine)


def _search_stopped(failure: Failure) -> RigError:
    remedy = f"{failure.remedy} `rebuild --bisect` goes on from here.".strip()
    return RigError(f"The search has stopped. {failure.cause}", remedy, failure.detail)
