"""rebuild --bisect: plans the service at each new commit, and leaves the search to the host."""

import dataclasses

from llamarig.common.errors import InputError
from llamarig.common.gitremote import Commit, LogEntry
from llamarig.connections.session import Session
from llamarig.planning import planner
from llamarig.planning.plan import Plan
from llamarig.planning.service.planned import Request
from llamarig.protocol.activation import Update
from llamarig.protocol.jobs import Bisection, Build, Candidate, HubAccess, Job, bisection_id
from llamarig.workflows import jobs
from llamarig.workflows.deploy import activate, apply, resolve
from llamarig.workflows.update import history

MAX_COMMITS = 1024


def is_pending(session: Session, service: str, also_finished: bool) -> bool:
    """Returns whether a bisection is running. `also_finished` counts one whose result no controller has seen."""
    pending = [job for job in session.facts.jobs if job.id == bisection_id(service)]
    return any(job.running or (also_finished and job.finished) for job in pending)


def run(session: Session, plan: Plan, update: Update) -> bool:
    """Bisects up to the newest commit, which `plan` is for. Returns whether that commit passed."""
    name = plan.scope.only
    planned = plan.services[name]
    if not (planned.request and planned.request.choice.source == "git") or planned.spec.peers:
        raise InputError(
            f"{name} cannot be bisected.", "That needs an engine that is built from git, and no RPC workers."
        )
    plan = apply.provision(session, plan)
    activate.ensure_watchdog(session)
    request = plan.services[name].request
    assert request
    candidates = [_candidate(session, request, commit) for commit in _commits(session, request)]
    activation = activate.with_generations(session, apply.activation(session, plan, update))
    job = Job.create(Bisection(name, candidates, activation), f"bisect {name}", name)
    session.ask.submit(job, HubAccess())
    session.say.note(
        f"Bisecting {len(candidates)} commits on the host, which goes on without this machine. "
        "`rebuild --bisect` attaches to it, and `cancel` calls it off."
    )
    follow(session, name)
    return session.records()[name].current.spec.pins == request.pins


def follow(session: Session, name: str) -> None:
    """Waits for a bisection, and reports its result. It releases the claim meanwhile, since this can take hours."""
    job_id = bisection_id(name)
    before = session.records()[name].current
    with session.without_claim():
        status = jobs.follow(session, {job_id: f"bisect {name}"})[job_id]
    activate.write_lock(session)
    activate.show_comparisons(session, status)
    jobs.require(status)
    if (after := session.records()[name].current).number != before.number:
        session.say.changed(f"start {name}: engine {before.spec.build} -> {after.spec.build}")
    if status.has_report:
        history.fetch_rejection_report(session, name)


def _commits(session: Session, request: Request) -> list[LogEntry]:
    name, url = request.service.name, request.choice.engine.git
    old, new = session.records()[name].current.spec.pins.engine, request.pins.engine
    assert old and new
    commits = resolve.news(session, url, old.version, Commit(new.version, new.ref)).line
    if not commits:
        raise InputError(
            f"No commits lead from {old.short}, which {name} runs, to {new.short}.",
            "Either that is the older one, or the fork no longer has the first. Run `rebuild` without --bisect.",
        )
    if len(commits) > MAX_COMMITS:
        raise InputError(
            f"There are {len(commits):,} new commits, and at most {MAX_COMMITS:,} can be bisected at a time.",
            f"Begin with `rebuild --service {name} --bisect --ref {commits[MAX_COMMITS - 1].id}`.",
        )
    return commits


def _candidate(session: Session, request: Request, commit: LogEntry) -> Candidate:
    """Plans one commit. It is not built yet, so it gets the flags as the old binary took them, and as predicted."""
    assert request.pins.engine
    pins = dataclasses.replace(request.pins, engine=dataclasses.replace(request.pins.engine, version=commit.id))
    serving = session.records()[request.service.name].current.spec
    as_accepted, as_predicted = (
        planner.plan_service(dataclasses.replace(request, pins=pins, spellings=spellings), session.probed)
        for spellings in (serving.spellings, {})
    )
    specs = [as_accepted.spec] if as_accepted.spec == as_predicted.spec else [as_accepted.spec, as_predicted.spec]
    builds = [job.work for job in as_accepted.jobs if isinstance(job.work, Build)]
    return Candidate(commit.subject, specs, builds[0] if builds else None)
