"""Searches for a service's fastest settings, one kind of setting at a time."""

import dataclasses
import time
from dataclasses import dataclass, field

from llamarig.common.errors import InputError, RigError
from llamarig.config import entries, flags
from llamarig.config.flags import Args
from llamarig.connections.session import Session
from llamarig.planning import tuning
from llamarig.planning.fit import sizing
from llamarig.planning.plan import Scope
from llamarig.planning.service import known_bad, server
from llamarig.protocol.jobs import Job
from llamarig.protocol.measurements import Contest, Measured, Row, Shape, mean_and_stdev
from llamarig.protocol.reports.measure import EntryChange, Tuning, Variant, Winner
from llamarig.protocol.spec import Kind, Spec
from llamarig.workflows import jobs
from llamarig.workflows.deploy import activate, flag_check, gather
from llamarig.workflows.deploy.gather import LookUp
from llamarig.workflows.gateway import registration
from llamarig.workflows.measure import bench

FINAL_TIME_SHARE = 0.25


@dataclass
class Tuner:
    session: Session
    name: str
    shape: Shape
    repeats: int
    trials: list[Variant] = field(default_factory=list)

    def search(self, seconds: float, cache_types: bool, apply: bool) -> Tuning:
        session = self.session
        stages_end = time.monotonic() + seconds * (1 - FINAL_TIME_SHARE)
        activate.catch_up(session)
        setup = self._setup(cache_types)
        session.say.warn(
            f"{self.name} will be interrupted for about {seconds:.0f} s. The original serves again afterwards."
        )
        with registration.with_routes_updated(session, [self.name]):
            best = self._best_of_stages(setup, stages_end)
            winner = self._confirm(best, seconds)
        applied = self._apply(best) if winner and apply else None
        return Tuning(self.shape.concurrency, self.trials, winner, applied)

    def _best_of_stages(self, setup: tuning.Setup, deadline: float) -> Args:
        best = self.session.host.service(self.name).args
        for stage, changes in tuning.STAGES.items():
            changed = [tuning.apply_change(best, change) for change in changes(best, setup)]
            candidates = [args for args in changed if args != best]
            if not candidates:
                continue
            if (left := deadline - time.monotonic()) <= 0:
                self.session.say.note(f"no time is left for {stage}")
                continue
            baseline, *samples = self._measure(stage, [best, *candidates], self.repeats, left)
            winners = [
                (mean_and_stdev(rates)[0], i) for i, rates in enumerate(samples) if tuning.is_faster(rates, baseline)
            ]
            if winners:
                _, fastest = max(winners)
                best = candidates[fastest]
        return best

    def _confirm(self, best: Args, seconds: float) -> Winner | None:
        """Measures the best settings against the original again, since the best of many noisy samples is too good."""
        original = self.session.host.service(self.name).args
        if best == original:
            return None
        old, new = self._measure("final", [original, best], 2 * self.repeats, seconds)
        if not tuning.is_faster(new, old):
            return None
        return Winner(self._as_entry(best), gain=mean_and_stdev(new)[0] / mean_and_stdev(old)[0] - 1)

    def _apply(self, args: Args) -> str | None:
        """Writes the settings into the inventory, and returns the file. An error only warns, to keep the results."""
        project, host = self.session.lab.project, self.session.host.name
        try:
            return str(entries.change_service(project, host, self.name, dict(self._as_entry(args))))
        except InputError as error:
            self.session.say.warn(str(error))
            return None

    def _setup(self, cache_types: bool) -> tuning.Setup:
        session = self.session
        bench.require_running(session, self.name)
        plan = gather.plan_host(session, Scope(self.name))
        if plan.changing or plan.held or plan.services[self.name].spec.kind is not Kind.MODEL:
            raise InputError(
                f"{self.name} is not a llama-server that runs as the inventory says.", "Run `deploy` first."
            )
        budget = sizing.budget_for(plan.services, gather.sizes_for(session, plan.services), session.probed)
        model = budget.subjects[self.name].headers.get("model")
        on_gpu = plan.services[self.name].spec.backend != "cpu"
        return tuning.Setup(
            self.shape.concurrency,
            session.facts.cores,
            on_gpu,
            bool(model and model.get("nextn_predict_layers")),
            cache_types,
        )

    def _measure(self, stage: str, variants: list[Args], repeats: int, seconds: float) -> list[list[float]]:
        """Measures the variants, and returns the samples of each. One that was skipped has none."""
        specs: dict[int, Spec] = {}
        rows = [Row(self.shape, skipped="it had no rival") for _ in variants]
        for index, args in enumerate(variants):
            try:
                specs[index] = self._spec(args)
            except RigError as error:
                rows[index].skipped = error.cause
        if len(specs) > 1:
            job = Job.create(Contest(list(specs.values()), self.shape, repeats, seconds), f"tune {stage}", None)
            measured = jobs.require(jobs.run(self.session, job)).measured or Measured()
            for index, row in zip(specs, measured.rows, strict=True):
                rows[index] = row
        samples = [row.samples.get("overall_per_second", []) for row in rows]
        for args, row, speeds in zip(variants, rows, samples, strict=True):
            self.trials.append(Variant(stage, self._as_entry(args), speeds, row.skipped))
        return samples

    def _spec(self, args: Args) -> Spec:
        """Returns the service's spec with these flags. Raises if that cannot run."""
        session = self.session
        service = self.session.host.service(self.name)
        models = {part: ref for part, ref in service.models.items() if part != "drafter" or self._keeps_drafter(args)}
        planned = gather.plan_service(session, dataclasses.replace(service, args=args, models=models), LookUp.NOTHING)
        if planned.jobs or planned.unresolved:
            raise RigError("it needs another build")
        wanted = {self.name: planned}
        wanted, budget = sizing.fit_services(wanted, [self.name], gather.sizes_for(session, wanted), session.probed)
        planned = wanted[self.name]
        assert planned.request
        known_bad.check(planned, budget.subjects[self.name].headers, session.probed)
        if args != service.args and budget.cannot_load(self.name):
            raise RigError("it does not fit")
        request = dataclasses.replace(planned.request, spellings=flag_check.spellings(session, planned))
        return server.plan_server(request, session.probed).spec

    def _keeps_drafter(self, args: Args) -> bool:
        return args.get("spec-type") == self.session.host.service(self.name).args.get("spec-type")

    def _as_entry(self, args: Args) -> EntryChange:
        service = self.session.host.service(self.name)
        change = EntryChange()
        if changed := [flag for flag in service.args | args if args.get(flag) != service.args.get(flag)]:
            change["args"] = {flag: flags.as_written(args.get(flag)) for flag in changed}
        if "drafter" in service.models and not self._keeps_drafter(args):
            change["drafter"] = None
        return change
