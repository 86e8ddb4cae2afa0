"""Finds the first commit that fails the gate for updates, and has the last one that passes serve.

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

TRIES = 3  # of a trial that says nothing about its commit, as on a busy machine

Outcome = Literal["passes", "fails", "does not compile"]


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    spec: Spec
    failure: Failure | None = None
    comparison: Comparison = field(default_factory=Comparison)


@dataclass
class Progress:
    """Kept in the job's folder, so that a search goes on after a reboot or `cancel`."""

    against: str = ""  # a digest of the generation and the gate that the verdicts hold for
    verdicts: dict[str, Verdict] = field(default_factory=dict)  # by commit


def run(context: Context, work: Bisection) -> None:
    _Search(context, work).run()


def bounds(outcomes: list[Outcome | None]) -> tuple[int, int]:
    """The last that passes, or -1, and the first that fails after it, or the end of the list."""
    bad = next((at for at, outcome in enumerate(outcomes) if outcome == "fails"), len(outcomes))
    return max((at for at in range(bad) if outcomes[at] == "passes"), default=-1), bad


def next_to_try(outcomes: list[Outcome | None]) -> int | None:
    """The newest, and then the middle one of those that may still be the first to fail."""
    if not outcomes[-1]:
        return len(outcomes) - 1
    good, bad = bounds(outcomes)
    untried = [at for at in range(good + 1, bad) if not outcomes[at]]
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
            if (kept := wire.loads(Progress, files.read(self._file))).against == self._progress.against:
                self._progress = kept

    def run(self) -> None:
        candidates, notes = self._work.candidates, self._context.status.notes
        while (at := next_to_try(self._outcomes())) is not None:
            is_newest = at == len(candidates) - 1
            verdict = self._judge(candidates[at], promotes=is_newest)
            notes.append(f"{candidates[at]} {verdict.outcome}.")
            if is_newest and verdict.outcome == "passes":
                self._context.status.gates = {self._work.service: verdict.comparison}
                self._file.unlink(missing_ok=True)
                return
            self._progress.verdicts[candidates[at].commit] = verdict
            files.write_atomic(self._file, wire.dumps(self._progress))
        good, bad = bounds(self._outcomes())
        if good >= 0 and (again := self._judge(candidates[good], promotes=True)).failure:
            self._context.status.warnings.append(
                f"{candidates[good]} passed once and then failed, so the old build stays. {again.failure.cause}"
            )
        self._report(good, bad)
        self._file.unlink()

    def _outcomes(self) -> list[Outcome | None]:
        verdicts = [self._progress.verdicts.get(each.commit) for each in self._work.candidates]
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
        verdict = self._remember(culprit, finding)  # last, since each writes the report
        status.notes.append(f"{finding} {verdict.failure.cause if verdict.failure else ''}")
        status.gates, status.has_report = {self._work.service: verdict.comparison}, True

    def _remember(self, candidate: Candidate, finding: str) -> Verdict:
        verdict = self._progress.verdicts[candidate.commit]
        if verdict.failure and (finding or verdict.outcome != "fails"):  # the newest one's own trial has done so
            with files.locked(self._rig.activation_lock):
                rejection.remember(self._rig, verdict.spec, verdict.failure, verdict.comparison, finding)
        return verdict

    def _judge(self, candidate: Candidate, promotes: bool) -> Verdict:
        if candidate.build:
            built = self._wait_for(Job.create(candidate.build, f"build {candidate}", candidate.build.artefact))
            if built.failure:
                if not _blames_the_commit(built.failure):
                    raise _stopped(built.failure)
                return Verdict("does not compile", candidate.specs[0], built.failure)
        spec = self._as_its_binary_takes_it(candidate.specs)
        update = dataclasses.replace(self._update, only_tries=not promotes)
        activation = dataclasses.replace(self._work.activation.with_spec(spec), purpose=update)
        job = dataclasses.replace(Job.create(activation, f"try {candidate}", None), id=BISECT_TRIAL)
        for tries_left in reversed(range(TRIES)):
            status = self._wait_for(job)
            if not status.failure or _blames_the_commit(status.failure):
                break
            if not tries_left:
                raise _stopped(status.failure)
            self._context.phase("waiting until no model has work")
            activity.busy_models(self._rig)
        comparison = status.gates.get(spec.name, Comparison())
        return Verdict("fails" if status.failure else "passes", spec, status.failure, comparison)

    def _as_its_binary_takes_it(self, specs: list[Spec]) -> Spec:
        """The flags as the old build took them, unless this one refuses those."""
        as_taken, as_predicted = specs[0], specs[-1]
        if as_taken == as_predicted:
            return as_taken
        runtime = runtimes.runtime_for(self._rig, as_predicted)
        return as_taken if runtime.try_arguments([*as_taken.launch.argv, "--version"]).ok else as_predicted

    def _wait_for(self, job: Job) -> JobStatus:
        def show(status: JobStatus) -> None:
            if (phase := f"{job.title}: {status.phase}") != self._context.status.phase:
                self._context.phase(phase)

        rig = self._rig
        job = dataclasses.replace(job, by=self._work.activation.by)
        while not runner.submit(rig, job, HubAccess(), self._context.libraries):  # another search has its turn
            runner.wait(rig, job.id)
        try:
            status = runner.wait(rig, job.id, show)
        except Cancelled:
            runner.cancel(rig, job.id)
            raise
        runner.collect(rig, job.id)
        return status


def _blames_the_commit(failure: Failure) -> bool:
    return isinstance(failures.revive(failure), BrokenEngine)


def _stopped(failure: Failure) -> RigError:
    remedy = f"{failure.remedy} `rebuild --bisect` goes on from here.".strip()
    return RigError(f"The search has stopped. {failure.cause}", remedy, failure.detail)
