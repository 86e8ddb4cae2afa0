"""status, logs, why, start, stop, restart, pause, cancel, switch, connect and key."""

import contextlib
import sys
import time

from invoke.context import Context
from invoke.exceptions import Exit

from llamarig.common.errors import InputError, suggest
from llamarig.tasks import interrupts, terminal
from llamarig.tasks.definition import is_dry, task
from llamarig.tasks.visit import Visit, finish, gateways

WATCH_SECONDS = 3
USUAL_LINES = 50
CLEAR_SCREEN = "\x1b[H\x1b[J"
KEY_ACTIONS = ("add", "limit", "list", "revoke")
ADD_TO_A_HOST = "key add --direct --stdin --host NAME"


@task(watch="Show it again every few seconds, until Ctrl-C.")
def status(_: Context, host: str = "all", service: str = "", watch: bool = False, json: bool = False) -> None:
    """Show how every service is doing. It exits 1 when one that should run does not answer, or is not watched.

    Example: invoke status --watch
    """
    from llamarig.protocol.reports.operating import Status
    from llamarig.tasks.views import status as view
    from llamarig.workflows.operating import status as workflow

    def show(reports: dict[str, Status]) -> None:
        if watch and sys.stdout.isatty():
            print(CLEAR_SCREEN, end="")
        view.show(reports)

    def look() -> None:
        visit = Visit("status", host, service, json)
        visit.report(lambda each: workflow.report(each, service), show, lambda report: report.is_unwell)

    if not watch:
        look()
        return
    with interrupts.ending():
        while True:
            with contextlib.suppress(Exit):
                look()
            time.sleep(WATCH_SECONDS)


@task(
    lines=f"How many lines to start with; by default {USUAL_LINES}, or all with --since.",
    follow="Keep printing new lines, until Ctrl-C.",
    watchdog="The watchdog's own log, instead of the servers'.",
)
def logs(
    _: Context,
    host: str = "all",
    service: str = "",
    lines: int = -1,
    follow: bool = False,
    since: str | None = None,
    watchdog: bool = False,
) -> None:
    """Print the end of the servers' logs, with times, and without the lines that health checks cause.

    Example: invoke logs --host spark --service gemma4-26b --follow
    """
    from llamarig.common import times
    from llamarig.connections.session import Session
    from llamarig.protocol.logs import WATCHDOG, count_for
    from llamarig.workflows.operating import logs as workflow

    if watchdog and service:
        raise InputError("A host has one watchdog for all its services.", "Leave --service or --watchdog out.")
    start = times.since(since)
    count = count_for(None if lines == -1 else lines, start, USUAL_LINES)
    only = WATCHDOG if watchdog else service
    visit = Visit("logs", host, service)
    is_one_log = len(visit.hosts) == 1 and (only or len(visit.hosts[0].names) == 1)

    def show(session: Session) -> None:
        width = len(only) or max(map(len, session.records()), default=0)
        for name, line in workflow.lines(session, only, count, start, follow):
            if is_one_log:
                terminal.line(str(line))
            else:
                terminal.line(str(line), f"{session.host.name} {name:{width}}  ", "dim")

    with interrupts.ending():
        finish(visit.each(show))


@task()
def why(_: Context, host: str = "all", service: str = "", json: bool = False) -> None:
    """Explain the latest incidents: when, which build, the cause, and what to change.

    Example: invoke why --host spark --service gemma4-26b
    """
    from llamarig.tasks.views import operating as views
    from llamarig.workflows.operating import status as workflow

    Visit("why", host, service, json).report(lambda each: workflow.why(each, service), views.incidents)


@task(dry=False)
def start(_: Context, host: str = "", service: str = "", json: bool = False) -> None:
    """Start what is stopped or failing, or end a pause, and check that it answers.

    Example: invoke start --host spark --service gemma4-26b
    """
    from llamarig.workflows.operating import control

    Visit("start", host, service, json).change(lambda each: control.start(each, service))


@task(dry=False)
def stop(_: Context, host: str = "", service: str = "", json: bool = False) -> None:
    """Let requests finish, and stop. It stays stopped until `start`, across reboots and deploys.

    Example: invoke stop --host spark --service gemma4-26b
    """
    from llamarig.workflows.operating import control

    Visit("stop", host, service, json).change(lambda each: control.stop(each, service))


@task(dry=False)
def restart(_: Context, host: str = "", service: str = "", json: bool = False) -> None:
    """Let requests finish, start afresh, and check that it answers.

    Example: invoke restart --host spark
    """
    from llamarig.workflows.operating import control

    Visit("restart", host, service, json).change(lambda each: control.restart(each, service))


@task(dry=False, for_="How long, as in 45m, 3h or 2d. Without it, until `start`.")
def pause(_: Context, host: str = "", for_: str | None = None, json: bool = False) -> None:
    """Free a host's GPUs, for a game or a training run. Its gateway stays up. It outlasts reboots and deploys.

    Example: invoke pause --host rtx5090 --for 3h
    """
    from llamarig.common import times
    from llamarig.workflows.operating import control

    seconds = times.seconds_in(for_)
    Visit("pause", host, json=json).change(lambda each: control.pause(each, seconds))


@task(dry=False)
def cancel(_: Context, host: str = "", json: bool = False) -> None:
    """Call off a running build, download, activation or `tune`. What served before it comes back.

    Example: invoke cancel --host spark
    """
    from llamarig.workflows.operating import control

    visit = Visit("cancel", host, json=json)
    visit.recap(visit.each(control.cancel))


@task(dry=False, service_option="to", to="The service to run in place of the one that has the same `share`.")
def switch(_: Context, host: str = "", to: str = "", json: bool = False) -> None:
    """Run another of the services that take turns by one `share`. If it does not answer, the first comes back.

    Example: invoke switch --host spark --to gemma4-26b
    """
    from llamarig.workflows.operating import control

    if not to:
        raise InputError("`switch` needs --to.", "Name the service to run.")
    Visit("switch", host, to, json).change(lambda each: control.switch(each, to))


@task(
    host="Whose models; by default, the gateway's.",
    client="Only this one: curl, openai, claude-code, codex, opencode or open-webui.",
    direct="Go straight to the servers, even on the gateway's host.",
)
def connect(
    _: Context, host: str = "", service: str = "", client: str = "", direct: bool = False, json: bool = False
) -> None:
    """Print settings for curl, the OpenAI SDK, Claude Code, Codex, opencode and Open WebUI.

    Example: invoke connect --service qwen3.6-35b --client opencode
    """
    from llamarig.connections.session import Session
    from llamarig.protocol import clients
    from llamarig.protocol.reports.operating import Connections
    from llamarig.tasks.views import operating as views
    from llamarig.workflows.operating import connect as workflow

    if client and client not in clients.CLIENTS:
        raise InputError(f"There is no client '{client}'.", suggest(client, clients.CLIENTS))

    def gather(session: Session) -> Connections:
        return clients.connections(workflow.endpoints(session, service, direct), client)

    Visit("connect", host or gateways(required=False), json=json).report(gather, views.settings)


@task(
    words=("action", "name"),
    action="add, limit, list or revoke.",
    host="The gateway's host, where there are several; with --direct, any host.",
    name="Whose key.",
    models="For add and limit: the models that it may use, as a comma list; or all.",
    requests="For add and limit: how many it may have in progress at once; or any.",
    until="For add and limit: its last day, as YYYY-MM-DD; or never.",
    admin="For add and limit: on the page, it sees the whole lab, and may load, unload and pause.",
    no_admin="For limit: no longer.",
    stdin="For add: take a key that clients have already from standard input, instead of making one.",
    direct="With add --stdin, and no name: it is for the host's own servers, and not for the gateway.",
)
def key(
    context: Context,
    action: str | None = None,
    name: str | None = None,
    host: str = "",
    json: bool = False,
    models: str | None = None,
    requests: str | None = None,
    until: str | None = None,
    stdin: bool = False,
    direct: bool = False,
    admin: bool = False,
    no_admin: bool = False,
) -> None:
    """Give a person a key to the gateway, limit it, list the keys, or revoke one. It takes effect at once.

    Example: invoke key add laptop
    """
    from llamarig.tasks.views import operating as views
    from llamarig.workflows.operating import keys

    action, person = action or "list", name or ""
    if action not in KEY_ACTIONS:
        raise InputError(f"`key` cannot {action}.", suggest(action, KEY_ACTIONS))
    limits = keys.asked_limits(models, requests, until, admin, no_admin)
    if stdin and action != "add":
        raise InputError(f"`key {action}` reads no key.", "Leave --stdin out.")
    if direct:
        if not stdin or person or limits.given or is_dry(context):
            raise InputError("A host's key has no name, no limits and no dry run.", f"To add one: {ADD_TO_A_HOST}")
        theirs = keys.as_typed(_read_key())
        Visit("key", host, json=json).change(lambda each: keys.adopt_for_the_host(each, theirs))
        return
    if action != "list" and (not person or is_dry(context)):
        raise InputError(f"`key {action}` needs a name, and has no dry run.", f"For example: key {action} laptop")
    if action == "limit" and not limits.given:
        raise InputError("`key limit` needs a limit.", "Give --models, --requests, --until, --admin or --no-admin.")
    if action in ("list", "revoke") and limits.given:
        raise InputError(f"`key {action}` takes no limits.", f"To change them: key limit {person or 'NAME'} ...")
    visit = Visit("key", host or gateways(otherwise=f"For a host's own servers: {ADD_TO_A_HOST}"), json=json)
    if stdin:
        adopted = keys.make(person, keys.as_typed(_read_key()))
        visit.report(lambda each: keys.adopt(each, adopted, limits), views.keys)
    elif action == "add":
        new = keys.make(person)  # the same for every gateway
        visit.report(lambda each: keys.add(each, new, limits), views.new_keys)
    elif action == "limit":
        visit.report(lambda each: keys.limit(each, person, limits), views.keys)
    elif action == "revoke":
        visit.report(lambda each: keys.revoke(each, person), views.revoked_keys)
    else:
        visit.report(keys.listing, views.keys)


def _read_key() -> str:
    from llamarig.config import yamlfile

    if sys.stdin.isatty():
        return terminal.secret("The key") or ""
    return yamlfile.decode(sys.stdin.buffer.read(yamlfile.MAX_BYTES + 1), "standard input")
