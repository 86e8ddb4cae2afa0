"""outdated, rebuild, schedule, refresh, rollback, history and prune."""

import sys

from invoke.context import Context

from llamarig.common.errors import InputError
from llamarig.tasks.definition import is_dry, task
from llamarig.tasks.task_run import TaskRun, print_json

FORCE = "Lift a hold, try again what was rejected, and go on although it does not fit or is too busy to be measured."
BETWEEN = "Restart nothing outside this time of day, by this machine's clock, as in 02:00-06:00."
ALERT_UNCHANGED = "Send an alert also when nothing has changed."
DEFAULT_TIME, DEFAULT_WAIT = "04:17", "2h"
MIN_AGE = "Take the newest commit that is at least this old, as in 2d. It is for engines that are built from git."


@task()
def outdated(_: Context, host: str = "all", service: str = "", json: bool = False) -> None:
    """List new commits, tags, image digests and model revisions. It changes nothing.

    Example: invoke outdated --host spark
    """
    from llamarig.tasks.views import update as views
    from llamarig.workflows.update import outdated as workflow

    TaskRun("outdated", host, service, json).report(lambda session: workflow.report(session, service), views.outdated)


@task(
    engine="Only the services that run this engine.",
    ref="Move to this branch, tag, commit, image tag or conda spec, instead of the inventory's. It lifts a hold.",
    clean="Build again from nothing, even at the same commit.",
    force=FORCE,
    min_age=MIN_AGE,
    wait="Once it is built, wait for this long at most until the host is idle, as in 2h. Otherwise put it off.",
    alert="Send each host's result to its webhook, unless nothing has changed.",
    alert_unchanged=ALERT_UNCHANGED,
    accept="Take the build although it computes other numbers, as it does where the fork has mended a bug.",
    bisect="If the newest commit fails, find the first that does, and serve the last that passes.",
    between=BETWEEN,
    scheduled="For the timer of `schedule`: its time, so that the hosts know when to expect the next run.",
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
    alert_unchanged: bool = False,
    accept: bool = False,
    bisect: bool = False,
    between: str | None = None,
    scheduled: str = "",
) -> None:
    """Move engines to their newest version, one host after another. `schedule` has that done every night.

    The old server answers during the build, and comes back unless the new one computes the same, as fast.

    Example: invoke rebuild --host spark --engine beellama
    """
    from llamarig.common import times
    from llamarig.connections.timers import When
    from llamarig.planning.plan import Scope
    from llamarig.workflows.update import alerts, rollout, update
    from llamarig.workflows.update import schedule as scheduling

    if bisect and (clean or accept or wait or between):
        raise InputError("--bisect goes with none of --clean, --accept, --wait and --between.", "Leave those out.")
    target = update.Target(engine, ref, clean, times.parse_duration(min_age))
    window = None if between is None else times.Window.parse(between)
    is_unattended = bool(alert or alert_unchanged or wait or between or scheduled)
    options = rollout.Options(accept, bisect, times.parse_duration(wait), window, is_unattended)
    at, _, on = scheduled.partition(" ")
    when = When.parse(at, on) if scheduled else None
    if is_dry(context):
        outdated.body(context, host, service, json=json)
        return
    run = TaskRun("rebuild", host, service, json)
    outcomes = update.rebuild(run.lab, run.hosts, Scope(service, force), target, options)
    for target_host in run.hosts:
        changes = run.changes_on(target_host.name)
        if when:
            scheduling.note_run(run.lab, target_host, when, alerts.short_summary(changes))
        if alert or alert_unchanged:
            alerts.send_result(run.lab, target_host, changes, alert_unchanged)
    run.recap(outcomes)


@task(
    host="A host, a group or a comma list; by default, all.",
    engine="Only the services that run this engine.",
    at=f"The time of day, by this machine's clock. By default {DEFAULT_TIME}, or the start of --between.",
    between=BETWEEN,
    alert_unchanged=ALERT_UNCHANGED,
    on="A day of the week, such as sun; by default, every day.",
    min_age=MIN_AGE,
    wait=f"How long to wait at most until a host is idle. By default {DEFAULT_WAIT}, or until the end of --between.",
    show="Change nothing, and show the timer and what its last run said.",
    remove="Take the timer away.",
)
def schedule(
    context: Context,
    host: str = "all",
    service: str = "",
    engine: str = "",
    at: str | None = None,
    on: str = "",
    min_age: str | None = None,
    wait: str | None = None,
    show: bool = False,
    remove: bool = False,
    json: bool = False,
    between: str | None = None,
    alert_unchanged: bool = False,
) -> None:
    """Install a timer on this machine that runs `rebuild` when the hosts are idle, and alerts you of each change.

    Example: invoke schedule --between 02:00-06:00 --min-age 2d
    """
    from llamarig.common import times
    from llamarig.connections.timers import When
    from llamarig.planning.plan import Scope
    from llamarig.tasks.views import update as views
    from llamarig.workflows.update import schedule as workflow
    from llamarig.workflows.update import update

    if remove and (show or is_dry(context)):
        raise InputError("--remove goes with neither --show nor --dry.", "Leave one of them out.")
    run = TaskRun("schedule", host, service, json)
    if show:
        report = workflow.show(run.lab.project)
    elif remove:
        report = workflow.remove(run.lab, run.hosts)
    else:
        window = None if between is None else times.Window.parse(between)
        if at is None:
            at = f"{window.start:%H:%M}" if window else DEFAULT_TIME
        when = When.parse(at, on)
        if window and not window.contains(when.clock):
            raise InputError(f"--at {at} is not between {window}.", "Leave --at out, or give a time in between.")
        if wait is None:
            wait = f"{window.minutes}m" if window else DEFAULT_WAIT
        for duration in (min_age, wait):
            times.parse_duration(duration)  # this refuses an invalid one now, and not at night
        update.require_one_source(run.hosts, Scope(service), engine, ref="")
        values = {"--host": host, "--service": service, "--engine": engine, "--min-age": min_age, "--wait": wait}
        options = [f"{flag}={value}" for flag, value in (values | {"--between": between}).items() if value]
        options += ["--alert-unchanged"] if alert_unchanged else []
        report = workflow.install(run.lab, run.hosts, when, options, is_dry(context))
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
    from llamarig.workflows.update import update

    if is_dry(context):
        outdated.body(context, host, service, json=json)
        return
    run = TaskRun("refresh", host, service, json)
    run.recap(update.refresh(run.lab, run.hosts, Scope(service, force)))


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
    from llamarig.workflows.update import rollback as workflow

    if last and (service or to):
        raise InputError("--last goes with neither --service nor --to.", "Leave one of them out.")
    run = TaskRun("rollback", host, service, json)
    if last:
        run.change(workflow.undo_latest)
    else:
        run.change(lambda session: workflow.rollback(session, service, to, ask=sys.stdin.isatty() and not yes))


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
    from llamarig.tasks.views import update as views
    from llamarig.workflows.update import history as workflow

    start = times.parse_since(since)
    run = TaskRun("history", host, service, json)
    if timeline or start:
        outcomes = run.on_hosts(lambda session: session.ask.timeline(start))
        run.report_lab(outcomes, workflow.timeline(outcomes, service), views.timeline)
    else:
        run.report(lambda session: workflow.report(session, service), views.history)


@task(yes="Delete without asking.", rollbacks="Also free what only a rollback needs.")
def prune(context: Context, host: str = "", yes: bool = False, json: bool = False, rollbacks: bool = False) -> None:
    """List what llamarig keeps on a host and why, and free what neither a service nor its rollback needs.

    Example: invoke prune --host spark --yes
    """
    from llamarig.workflows.update import prune as workflow

    run = TaskRun("prune", host, json=json)
    deleting = not is_dry(context)
    agreed = yes and deleting
    run.recap(run.on_hosts(lambda session: workflow.prune(session, agreed, deleting, rollbacks), claim=deleting))
