"""page, usage and alert."""

from collections.abc import Mapping

from invoke.context import Context

from llamarig.common.errors import InputError, RigError
from llamarig.tasks.definition import task
from llamarig.tasks.task_run import Visit

MOST_REQUESTS = 10_000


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

    visit = Visit("page", host, json=json)
    if not (known := visit.lab.project.gateways):
        host = visit.one_host("A new gateway").name
        _require(visit, visit.each(workflow.add_gateway))
    visit = Visit("page", host or ",".join(known), json=json)  # the inventory may have changed
    chosen = visit.one_host("`page`")
    if not chosen.variables.rig_gateway:
        raise InputError(f"{chosen.name} has no gateway.", f"Run `page --host {known[0]}`.")
    _require(visit, deploy.deploy(visit.lab, [chosen], Scope(GATEWAY)))
    visit.report(workflow.link, views.links)


def _require(visit: Visit, outcomes: Mapping[str, object]) -> None:
    if any(isinstance(each, RigError) for each in outcomes.values()):
        visit.recap(outcomes, as_text=False)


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

    if not 1 <= lines <= MOST_REQUESTS:
        raise InputError(f"--lines cannot be {lines}.", f"Give a number from 1 to {MOST_REQUESTS}.")
    start = times.parse_since(since)
    visit = Visit("usage", host, json=json)
    visit.default_to_gateways()
    outcomes = visit.each(lambda each: workflow.ask(each, start, person, model, lines if recent else 0))
    if recent:
        visit.sum_up(outcomes, workflow.report(outcomes), views.requests)
    else:
        visit.sum_up(outcomes, workflow.report(outcomes), lambda report: views.usage(report, daily))


@task(dry=False, words=("action",), action="test.")
def alert(_: Context, action: str | None = None, host: str = "all", json: bool = False) -> None:
    """Have each host send a test alert and a heartbeat, and say whether they were taken.

    Example: invoke alert test --host spark
    """
    from llamarig.workflows.monitor import alert as workflow

    if action != "test":
        raise InputError("`alert` can only test.", "Run `alert test`.")
    visit = Visit("alert", host, json=json)
    visit.recap(visit.each(workflow.test))
