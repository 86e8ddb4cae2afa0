"""outdated, rebuild, refresh, rollback, history and prune."""

import sys

from invoke.context import Context

from llamarig.common.errors import InputError
from llamarig.tasks.definition import is_dry, task
from llamarig.tasks.visit import Visit

FORCE = "Try again what was rejected before, and go on although it does not fit or is too busy to be measured."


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
) -> None:
    """Move engines to their newest version, one host after another. It is safe to run from cron.

    The old server answers during the build, and comes back unless the new one is as good.

    Example: invoke rebuild --host spark --engine beellama
    """
    from llamarig.planning.plan import Scope
    from llamarig.workflows.updating import update

    if is_dry(context):
        outdated.body(context, host, service, json=json)
        return
    visit = Visit("rebuild", host, service, json)
    visit.recap(update.rebuild(visit.lab, visit.hosts, Scope(service, force), engine, ref, clean))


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
