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
from llamarig.protocol.measurements import Contest, Shape, spread
from llamarig.protocol.spec import Kind, Spec
from llamarig.workflows.measuring import bench
from llamarig.workflows.reports import Report
from llamarig.workflows.steps import activating, flagcheck, gateway, gathering, jobs
from llamarig.workflows.steps.gathering import LookUp

SHARE_FOR_THE_FINAL = 0.25


@dataclass
class Tuner:
    session: Session
    name: str
    shape: Shape
    repeats: int
    trials: list[Report] = field(default_factory=list)

    def search(self, seconds: float, cache_types: bool, apply: bool) -> Report:
        session, deadline = self.session, time.monotonic() + seconds
        activating.catch_up(session)
        setup, original = self._setup(cache_types), session.host.service(self.name).args
        session.say.warn(
            f"{self.name} will be interrupted for about {seconds:.0f} s. The original serves again afterwards."
        )
        best = original
        with gateway.attending(session, [self.name]):
            for stage, changes in tuning.STAGES.items():
                left = deadline - seconds * SHARE_FOR_THE_FINAL - time.monotonic()
                variants = [args for change in changes(best, setup) if (args := tuning.applied(best, change)) != best]
                if variants and left <= 0:
                    session.say.note(f"no time is left for {stage}")
                elif variants:
                    holder, *samples = self._contest(stage, [best, *variants], left)
                    winners = [(spread(each)[0], at) for at, each in enumerate(samples) if tuning.wins(each, holder)]
                    best = variants[max(winners)[1]] if winners else best
            # Afresh, since the best of many noisy samples is too good to be true.
            old, new = self._contest("final", [original, best], seconds) if best != original else ([], [])
            session.probe()
        winner = applied = None
        if tuning.wins(new, old):
            winner = {"change": self._as_entry(best), "gain": spread(new)[0] / spread(old)[0] - 1}
            applied = self._apply(best) if apply else None
        return {"users": self.shape.concurrency, "trials": self.trials, "winner": winner, "applied": applied}

    def _apply(self, args: Args) -> str | None:
        """The file that it changed. A refusal must not cost the user the results."""
        project, host = self.session.lab.project, self.session.host.name
        try:
            return str(entries.change_service(project, host, self.name, self._as_entry(args)))
        except InputError as error:
            self.session.say.warn(str(error))
            return None

    def _setup(self, cache_types: bool) -> tuning.Setup:
        session = self.session
        bench.require_running(session, self.name)
        plan = gathering.plan_host(session, Scope(self.name))
        if plan.changing or plan.held or plan.services[self.name].spec.kind is not Kind.MODEL:
            raise InputError(
                f"{self.name} is not a llama-server that runs as the inventory says.", "Run `deploy` first."
            )
        budget = sizing.budget_for(plan.services, gathering.sizes_for(session, plan.services), session.probed)
        model = budget.subjects[self.name].headers.get("model")
        on_gpu = plan.services[self.name].spec.backend != "cpu"
        return tuning.Setup(
            self.shape.concurrency,
            session.facts.cores,
            on_gpu,
            bool(model and model.get("nextn_predict_layers")),
            cache_types,
        )

    def _contest(self, stage: str, variants: list[Args], seconds: float) -> list[list[float]]:
        """Each one's samples; none for one that was skipped."""
        specs, skipped = {}, {}
        for at, args in enumerate(variants):
            try:
                specs[at] = self._spec(args)
            except RigError as error:
                skipped[at] = error.cause
        rows = {}
        if len(specs) > 1:
            work = Contest(list(specs.values()), self.shape, self.repeats * (2 if stage == "final" else 1), seconds)
            measured = jobs.require(jobs.run(self.session, Job.create(work, f"tune {stage}", None))).measured
            rows = dict(zip(specs, measured.rows if measured else [], strict=True))
        samples = [rows[at].samples.get("overall_per_second", []) if at in rows else [] for at in range(len(variants))]
        for at, args in enumerate(variants):
            why_not = rows[at].skipped if at in rows else skipped.get(at, "it had no rival")
            self.trials.append(
                {"stage": stage, "change": self._as_entry(args), "tokens_per_second": samples[at], "skipped": why_not}
            )
        return samples

    def _spec(self, args: Args) -> Spec:
        """Raises for what cannot run."""
        session, service = self.session, self.session.host.service(self.name)
        models = {part: ref for part, ref in service.models.items() if part != "drafter" or self._keeps_drafter(args)}
        planned = gathering.plan_service(
            session, dataclasses.replace(service, args=args, models=models), LookUp.NOTHING
        )
        if planned.jobs or planned.unresolved:
            raise RigError("it needs another build")
        wanted = {self.name: planned}
        wanted, budget = sizing.fitted(wanted, [self.name], gathering.sizes_for(session, wanted), session.probed)
        planned = wanted[self.name]
        assert planned.request
        known_bad.check(planned, budget.subjects[self.name].headers, session.probed)
        if args != service.args and budget.cannot_load(self.name):
            raise RigError("it does not fit")
        request = dataclasses.replace(planned.request, spellings=flagcheck.spellings(session, planned))
        return server.plan_server(request, session.probed).spec

    def _keeps_drafter(self, args: Args) -> bool:
        return args.get("spec-type") == self.session.host.service(self.name).args.get("spec-type")

    def _as_entry(self, args: Args) -> Report:
        """What to add to the service's entry in the inventory."""
        service = self.session.host.service(self.name)
        change = {
            flag: flags.as_written(args.get(flag))
            for flag in service.args | args
            if args.get(flag) != service.args.get(flag)
        }
        dropped = {"drafter": None} if "drafter" in service.models and not self._keeps_drafter(args) else {}
        return {**({"args": change} if change else {}), **dropped}
