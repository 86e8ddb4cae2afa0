"""page, usage and alert."""

from collections.abc import Mapping

from invoke.context import Context

from llamarig.common.errors import InputError, RigError
from llamarig.tasks.definition import task
from llamarig.tasks.task_run import TaskRun

MAX_REQUESTS = 10_000


@task(dry=False, host="The gateway's host; or, in a lab without one, the host that is to get it.")
def page(_: Context, host: str = "", json: bool = False) -> None:
    """Print a link to the lab's page. It sets up a gateway if there is none, and replaces the key of the last link.

    Example: invoke page --host spark
    """
    from llamarig.planning.plan import Scope
    from llamarig.protocol.names import GATEWAY
    from llamarig.tasks.views import monitor as views
    from llamarig.workflows.deploy import deploy
    from llamarig.workflows.monitor import page as workflow

    run = TaskRun("page", host, json=json)
    if not (gateways := run.lab.project.gateways):
        host = run.one_host("A new gateway").name
        _exit_if_failed(run, run.on_hosts(workflow.add_gateway))
    run = TaskRun("page", host or ",".join(gateways), json=json)  # the inventory may have changed
    gateway_host = run.one_host("`page`")
    if not gateway_host.variables.rig_gateway:
        raise InputError(f"{gateway_host.name} has no gateway.", f"Run `page --host {gateways[0]}`.")
    _exit_if_failed(run, deploy.deploy(run.lab, [gateway_host], Scope(GATEWAY)))
    run.report(workflow.link, views.links)


def _exit_if_failed(run: TaskRun, outcomes: Mapping[str, object]) -> None:
    if any(isinstance(outcome, RigError) for outcome in outcomes.values()):
        run.recap(outcomes, as_text=False)


@task(
    host="The gateway's host; by default, all that have one.",
    person="Only the requests with this person's key.",
    model="Only the requests for this model.",
    daily="A row for each day.",
    recent="List single requests, with those in progress.",
    lines="How many of those.",
)
def usage(
    _: Context,
    host: str = "",
    since: str | None = None,
    person: str = "",
    model: str = "",
    daily: bool = False,
    recent: bool = False,
    lines: int = 30,
    json: bool = False,
) -> None:
    """Show the requests, errors and tokens of each person and model, as the gateway counted them.

    Example: invoke usage --since 7d
    """
    from llamarig.common import times
    from llamarig.tasks.views import monitor as views
    from llamarig.workflows.monitor import usage as workflow

    if not 1 <= lines <= MAX_REQUESTS:
        raise InputError(f"--lines cannot be {lines}.", f"Give a number from 1 to {MAX_REQUESTS}.")
    start = times.parse_since(since)
    run = TaskRun("usage", host, json=json)
    run.default_to_gateways()
    outcomes = run.on_hosts(lambda session: workflow.ask(session, start, person, model, lines if recent else 0))
    if recent:
        run.report_lab(outcomes, workflow.report(outcomes), views.requests)
    else:
        run.report_lab(outcomes, workflow.report(outcomes), lambda report: views.usage(report, daily))


@task(dry=False, positionals=("action",), action="test.")
def alert(_: Context, action: str | None = None, host: str = "all", json: bool = False) -> None:
    """Have each host send a test alert and a heartbeat, and say whether they were taken.

    Example: invoke alert test --host spark
    """
    from llamarig.workflows.monitor import alert as workflow

    if action != "test":
        raise InputError("`alert` can only test.", "Run `alert test`.")
    run = TaskRun("alert", host, json=json)
    run.recap(run.on_hosts(workflow.test))
