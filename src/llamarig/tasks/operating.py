"""status, logs, why, start, stop, restart, switch, connect and key."""

import contextlib
import sys
import textwrap
import time
from pathlib import Path

from invoke.context import Context
from invoke.exceptions import Exit

from llamarig.errors import InputError, suggest
from llamarig.tasks import terminal
from llamarig.tasks.definition import is_dry, task
from llamarig.tasks.visit import Report, Visit, finish, services_of

WATCH_SECONDS = 3


@task(watch="Show it again every few seconds, until Ctrl-C.")
def status(_: Context, host: str = "all", service: str = "", watch: bool = False, json: bool = False) -> None:
    """Show how every service is doing. It exits 1 when one is unhealthy.

    Example: invoke status --watch
    """
    from llamarig.workflows import reports

    def show(found: dict[str, Report]) -> None:
        if watch and sys.stdout.isatty():
            print("\x1b[H\x1b[J", end="")
        _show_status(found)

    def once() -> None:
        Visit("status", host, service, json).report(lambda each: reports.status(each, service), show, reports.is_unwell)

    if not watch:
        return once()
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            with contextlib.suppress(Exit):
                once()
            time.sleep(WATCH_SECONDS)
    return None


@task(lines="How many lines to start with.", follow="Keep printing new lines, until Ctrl-C.")
def logs(_: Context, host: str = "all", service: str = "", lines: int = 50, follow: bool = False) -> None:
    """Print the end of the servers' logs.

    Example: invoke logs --host spark --service gemma4-26b --follow
    """
    from llamarig.workflows import logs as workflow
    from llamarig.workflows.session import Session

    visit = Visit("logs", host, service)
    several = sum(1 if service else len(each.names) for each in visit.hosts) > 1

    def show(session: Session) -> None:
        def write(name: str, text: str) -> None:
            terminal.line(text, f"{session.host.name} {name}  " * several, "dim" * several)

        workflow.show(session, service, max(0, lines), follow, write)

    with contextlib.suppress(KeyboardInterrupt):
        finish(visit.lab.visit(visit.hosts, show))


@task()
def why(_: Context, host: str = "all", service: str = "", json: bool = False) -> None:
    """Explain the latest incidents: when, which build, the cause, and what to change.

    Example: invoke why --host spark --service gemma4-26b
    """
    from llamarig.workflows import reports

    Visit("why", host, service, json).report(lambda each: reports.why(each, service), _show_incidents)


@task(dry=False)
def start(_: Context, host: str = "", service: str = "") -> None:
    """Start what is stopped or failing, through the gate.

    Example: invoke start --host spark --service gemma4-26b
    """
    from llamarig.workflows import control

    Visit("start", host, service).change(lambda each: control.start(each, service))


@task(dry=False)
def stop(_: Context, host: str = "", service: str = "") -> None:
    """Let requests finish, and stop. It stays stopped until `start`, across reboots and deploys.

    Example: invoke stop --host spark --service gemma4-26b
    """
    from llamarig.workflows import control

    Visit("stop", host, service).change(lambda each: control.stop(each, service))


@task(dry=False)
def restart(_: Context, host: str = "", service: str = "") -> None:
    """Let requests finish, and start afresh, through the gate.

    Example: invoke restart --host spark
    """
    from llamarig.workflows import control

    Visit("restart", host, service).change(lambda each: control.restart(each, service))


@task(dry=False, to="The service to run in place of the one that has the same `share`.")
def switch(_: Context, host: str = "", to: str = "") -> None:
    """Run another of a share's alternatives. If it fails its gate, the first comes back.

    Example: invoke switch --host spark --to gemma4-26b
    """
    from llamarig.workflows import control

    if not to:
        raise InputError("`switch` needs --to.", "Name the service to run.")
    Visit("switch", host, to).change(lambda each: control.switch(each, to))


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
    from llamarig.decisions import clients
    from llamarig.workflows import access
    from llamarig.workflows.session import Session

    if client and client not in clients.CLIENTS:
        raise InputError(f"There is no client '{client}'.", suggest(client, clients.CLIENTS))

    def gather(session: Session) -> Report:
        return {
            "services": {
                each.model: clients.report(each, client) for each in access.endpoints(session, service, direct)
            }
        }

    Visit("connect", host or _gateways(required=False), json=json).report(gather, _show_settings)


@task(
    words=("action", "name"),
    action="add, list or revoke.",
    host="The gateway's host, where there are several.",
    name="Whose key.",
)
def key(
    context: Context, action: str | None = None, name: str | None = None, host: str = "", json: bool = False
) -> None:
    """Give a person a key to the gateway, list the keys, or revoke one. It takes effect at once.

    Example: invoke key add laptop
    """
    from llamarig.workflows import access

    person, changes = name or "", {"add": access.add_key, "revoke": access.revoke_key}
    if action not in ("list", None, *changes):
        raise InputError(f"`key` cannot {action}.", suggest(action or "", ("list", *changes)))
    if action in changes and (not person or is_dry(context)):
        raise InputError(f"`key {action}` needs a name, and has no dry run.", f"For example: key {action} laptop")
    visit = Visit("key", host or _gateways(required=True), json=json)
    visit.report((lambda each: changes[action](each, person)) if action in changes else access.list_keys, _show_keys)


def _gateways(required: bool) -> str:
    from llamarig.config.project import Project

    if not (gateways := Project.find(Path.cwd()).gateways) and required:
        raise InputError("No host has a gateway.", "Give one `rig_gateway: {port: 8000}`, and deploy it.")
    return ",".join(gateways) or "all"


def _show_status(reports: dict[str, Report]) -> None:
    rows = [
        (
            *(
                host,
                name,
                each["state"],
                _duration(each.get("uptime_seconds")),
                each["restarts"],
                each.get("build"),
            ),
            each.get("memory_mib")
            and f"{each['memory_mib']:,}" + (f" + {each['gpu_mib']:,} GPU" if each["gpu_mib"] else ""),
            each.get("tokens_per_second") and f"{each['tokens_per_second']:.1f}",
            each.get("draft_acceptance") and f"{each['draft_acceptance']:.0%}",
            each["url"],
        )
        for host, name, each in services_of(reports)
    ]
    terminal.table(("host", "service", "state", "up", "restarts", "build", "MiB", "tokens/s", "drafts", "url"), rows)
    for host, name, each in services_of(reports):
        if remarks := " ".join(filter(None, (each.get("reason"), each["drift"]))):
            terminal.line(remarks, f"{host} {name}: ", "red" if each["state"] in ("failing", "blocked") else "cyan")
    for host in (host for host, report in reports.items() if report["watchdog"] is False):
        terminal.line("The watchdog is not running; `start` or `deploy` brings it back.", f"{host}: ", "red")


def _duration(seconds: int | None) -> str | None:
    if seconds is None:
        return None
    size, unit = next(
        (size, unit)
        for size, unit in ((86400, "d"), (3600, "h"), (60, "min"), (1, "s"))
        if seconds >= 2 * size or size == 1
    )
    return f"{seconds // size} {unit}"


def _show_incidents(reports: dict[str, Report]) -> None:
    for host, name, each in services_of(reports):
        quiet = "" if each["incidents"] else "It has had no incidents."
        terminal.line(
            " ".join(filter(None, (f"It is {each['state']}.", each["reason"], quiet))),
            f"{host} {name}: ",
            "bold",
        )
        for at, incident in enumerate(each["incidents"]):
            repeats = f", {incident['count']} times in a row" * (incident["count"] > 1)
            terminal.line(
                f"\n  {incident['at']}, {incident['build']}, generation {incident['generation']}{repeats}",
                colour="cyan",
            )
            terminal.line(f"  {incident['what']} {incident['cause']}".rstrip())
            if incident["remedy"]:
                terminal.line(f"  What to change: {incident['remedy']}")
            if log := "\n".join(incident["log"].splitlines()[-3 if at else -12 :]):
                terminal.line(textwrap.indent(log, "    | "), colour="dim")


def _show_settings(reports: dict[str, Report]) -> None:
    for _, name, each in services_of(reports):
        terminal.line(
            f"# {name} at {each['url']}, with {each['context'] or 'an unknown number of'} tokens of context per slot",
            colour="bold",
        )
        terminal.line(f"{each['export']}\n")
        for settings in each["clients"].values():
            terminal.line(f"{settings}\n")
    if not services_of(reports):
        terminal.line("No model is running. Run `deploy`.")


def _show_keys(reports: dict[str, Report]) -> None:
    for host, report in reports.items():
        if "key" in report:
            terminal.line(
                f"The key of {report['name']} for {host}. It is not kept, so this is the only time it is shown:",
                stderr=True,
            )
            terminal.line(report["key"])
        elif "revoked" in report:
            terminal.line(f"The key of {report['revoked']} no longer opens {host}.")
        else:
            terminal.table(
                ("name", "added", "requests"),
                [(name, *each.values()) for name, each in report["keys"].items()],
            )
