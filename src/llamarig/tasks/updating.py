"""outdated, rebuild, schedule, refresh, rollback, history and prune."""

import sys

from invoke.context import Context

from llamarig.common.errors import InputError
from llamarig.tasks.definition import is_dry, task
from llamarig.tasks.visit import Visit, print_json

FORCE = "Try again what was rejected before, and go on although it does not fit or is too busy to be measured."
MIN_AGE = "Take the newest commit that is at least this old, as in 2d. It is for engines that are built from git."


@task()
def outdated(_: Context, host: str = "all", service: str = "", json: bool = False) -> None:
    """List new commits, tags, image digests and model revisions. It changes nothing.

    Example: invoke outdated --host spark
    """
    from llamarig.tasks.views import updating as views
    from llamarig.workflows.updating import outdated as workflow

    Visit("outdated", host, service, json).report(lambda each: workflow.report(each, service), views.news)


@task(
    engine="Only the services that run this engine.",
    ref="Move to this branch, tag, commit, image tag or conda spec, instead of the inventory's.",
    clean="Build again from nothing, even at the same commit.",
    force=FORCE,
    min_age=MIN_AGE,
    wait="Once it is built, wait for this long at most until the host is idle, as in 2h. Otherwise put it off.",
    alert="Send each host's result to its webhook.",
)
def rebuild(
    context: Context,
    host: str = "",
    service: str = "",
    engine: str = "",
    ref: str = "",
    clean: bool = False,
    force: bool = False,
    json: bool = False,
    min_age: str | None = None,
    wait: str | None = None,
    alert: bool = False,
) -> None:
    """Move engines to their newest version, one host after another. `schedule` has that done every night.

    The old server answers during the build, and comes back unless the new one is as good.

    Example: invoke rebuild --host spark --engine beellama
    """
    from llamarig.common import times
    from llamarig.planning.plan import Scope
    from llamarig.workflows.updating import announcing, update

    caution = update.Caution(times.seconds_in(min_age), times.seconds_in(wait))
    if is_dry(context):
        outdated.body(context, host, service, json=json)
        return
    visit = Visit("rebuild", host, service, json)
    outcomes = update.rebuild(visit.lab, visit.hosts, Scope(service, force), engine, ref, clean, caution)
    if alert:
        for each in visit.hosts:
            announcing.announce(visit.lab, each, visit.changes_on(each.name))
    visit.recap(outcomes)


@task(
    host="A host, a group or a comma list; by default, all.",
    engine="Only the services that run this engine.",
    at="The time of day, by this machine's clock.",
    on="A day of the week, such as sun; by default, every day.",
    min_age=MIN_AGE,
    wait="How long to wait at most until a host is idle.",
    show="Change nothing, and show the timer and what its last run said.",
    remove="Take the timer away.",
)
def schedule(
    context: Context,
    host: str = "all",
    service: str = "",
    engine: str = "",
    at: str = "04:17",
    on: str = "",
    min_age: str | None = None,
    wait: str = "2h",
    show: bool = False,
    remove: bool = False,
    json: bool = False,
) -> None:
    """Install a timer on this machine that runs `rebuild` when the hosts are idle, and alerts you of each result.

    Example: invoke schedule --at 04:00 --min-age 2d
    """
    from llamarig.common import times
    from llamarig.planning.plan import Scope
    from llamarig.tasks.views import updating as views
    from llamarig.workflows.updating import schedule as workflow
    from llamarig.workflows.updating import update

    if remove and (show or is_dry(context)):
        raise InputError("--remove goes with neither --show nor --dry.", "Leave one of them out.")
    visit = Visit("schedule", host, service, json)
    if show:
        report = workflow.show(visit.lab.project)
    elif remove:
        report = workflow.remove(visit.lab.project)
    else:
        for duration in (min_age, wait):
            times.seconds_in(duration)  # refuses a wrong one now, and not at night
        update.require_one_source(visit.hosts, Scope(service), engine, ref="")
        given = {"--host": host, "--service": service, "--engine": engine, "--min-age": min_age, "--wait": wait}
        options = [f"{flag}={value}" for flag, value in given.items() if value]
        report = workflow.install(visit.lab.project, visit.hosts, at, on, options, is_dry(context))
    if json:
        print_json(report)
    else:
        views.schedule(report)


@task(force=FORCE)
def refresh(context: Context, host: str = "", service: str = "", force: bool = False, json: bool = False) -> None:
    """Move models to their newest revision, with the same care as `rebuild`.

    Example: invoke refresh --host spark
    """
    from llamarig.planning.plan import Scope
    from llamarig.workflows.updating import update

    if is_dry(context):
        outdated.body(context, host, service, json=json)
        return
    visit = Visit("refresh", host, service, json)
    visit.recap(update.refresh(visit.lab, visit.hosts, Scope(service, force)))


@task(
    dry=False,
    to="A generation from `history`, instead of the one before.",
    last="Undo only the host's latest change.",
    yes="Roll back every service without asking.",
)
def rollback(
    _: Context,
    host: str = "",
    service: str = "",
    to: int = 0,
    last: bool = False,
    yes: bool = False,
    json: bool = False,
) -> None:
    """Bring back the binary, flags, model and drafter that ran before. It needs no network.

    Example: invoke rollback --host spark --last
    """
    from llamarig.workflows.updating import rollback as workflow

    if last and (service or to):
        raise InputError("--last goes with neither --service nor --to.", "Leave one of them out.")
    visit = Visit("rollback", host, service, json)
    if last:
        visit.change(workflow.undo_latest)
    else:
        visit.change(lambda each: workflow.rollback(each, service, to, ask=sys.stdin.isatty() and not yes))


@task(timeline="One list of the whole lab's deploys, incidents, swaps, starts and stops. --since implies it.")
def history(
    _: Context,
    host: str = "all",
    service: str = "",
    json: bool = False,
    timeline: bool = False,
    since: str | None = None,
) -> None:
    """Show each version that a service has run: when, who, what changed, and how it measured.

    Example: invoke history --host spark
    """
    from llamarig.common import times
    from llamarig.tasks.views import updating as views
    from llamarig.workflows.updating import history as workflow

    start = times.since(since)
    visit = Visit("history", host, service, json)
    if timeline or start:
        outcomes = visit.each(lambda each: each.ask.timeline(start))
        visit.sum_up(outcomes, workflow.timeline(outcomes, service), views.timeline)
    else:
        visit.report(lambda each: workflow.report(each, service), views.history)


@task(yes="Delete without asking.")
def prune(context: Context, host: str = "", yes: bool = False, json: bool = False) -> None:
    """List what neither a service nor its rollback needs, and then free it.

    Example: invoke prune --host spark --yes
    """
    from llamarig.workflows.updating import prune as workflow

    visit = Visit("prune", host, json=json)
    deleting = not is_dry(context)
    visit.recap(visit.each(lambda each: workflow.prune(each, yes and deleting, deleting), claim=deleting))
