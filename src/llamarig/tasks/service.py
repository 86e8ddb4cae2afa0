"""status, logs, why, start, stop, restart, pause, cancel and switch."""

import contextlib
import sys
import time

from invoke.context import Context
from invoke.exceptions import Exit

from llamarig.common.errors import InputError
from llamarig.tasks import interrupts, terminal
from llamarig.tasks.definition import task
from llamarig.tasks.task_run import TaskRun, exit_on_failure

WATCH_SECONDS = 3
DEFAULT_LINES = 50
CLEAR_SCREEN = "\x1b[H\x1b[J"


@task(watch="Show it again every few seconds, until Ctrl-C.")
def status(_: Context, host: str = "all", service: str = "", watch: bool = False, json: bool = False) -> None:
    """Show how every service is doing. It exits 1 when one that should run does not answer, or is not watched.

    Example: invoke status --watch
    """
    from llamarig.protocol.reports.service import Status
    from llamarig.tasks.views import status as view
    from llamarig.workflows.service import status as workflow

    def show(reports: dict[str, Status]) -> None:
        if watch and sys.stdout.isatty():
            print(CLEAR_SCREEN, end="")
        view.show(reports)

    def show_once() -> None:
        run = TaskRun("status", host, service, json)
        run.report(lambda session: workflow.report(session, service), show, lambda report: report.is_unhealthy)

    if not watch:
        show_once()
        return
    with interrupts.exit_on_ctrl_c():
        while True:
            with contextlib.suppress(Exit):
                show_once()
            time.sleep(WATCH_SECONDS)


@task(
    lines=f"How many lines to start with; by default {DEFAULT_LINES}, or all with --since.",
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
    from llamarig.protocol.logs import WATCHDOG, initial_count
    from llamarig.workflows.service import logs as workflow

    if watchdog and service:
        raise InputError("A host has one watchdog for all its services.", "Leave --service or --watchdog out.")
    start = times.parse_since(since)
    count = initial_count(None if lines == -1 else lines, start, DEFAULT_LINES)
    only = WATCHDOG if watchdog else service
    run = TaskRun("logs", host, service)
    is_one_log = len(run.hosts) == 1 and (only or len(run.hosts[0].names) == 1)

    def show(session: Session) -> None:
        width = len(only) or max(map(len, session.records()), default=0)
        for name, line in workflow.lines(session, only, count, start, follow):
            if is_one_log:
                terminal.line(str(line))
            else:
                terminal.line(str(line), f"{session.host.name} {name:{width}}  ", "dim")

    with interrupts.exit_on_ctrl_c():
        exit_on_failure(run.on_hosts(show))


@task()
def why(_: Context, host: str = "all", service: str = "", json: bool = False) -> None:
    """Explain the latest incidents: when, which build, the cause, and what to change.

    Example: invoke why --host spark --service gemma4-26b
    """
    from llamarig.tasks.views import service as views
    from llamarig.workflows.service import status as workflow

    TaskRun("why", host, service, json).report(lambda session: workflow.why(session, service), views.incidents)


@task(dry=False)
def start(_: Context, host: str = "", service: str = "", json: bool = False) -> None:
    """Start what is stopped or failing, or end a pause, and check that it answers.

    Example: invoke start --host spark --service gemma4-26b
    """
    from llamarig.workflows.service import control

    TaskRun("start", host, service, json).change(lambda session: control.start(session, service))


@task(dry=False)
def stop(_: Context, host: str = "", service: str = "", json: bool = False) -> None:
    """Let requests finish, and stop. It stays stopped until `start`, across reboots and deploys.

    Example: invoke stop --host spark --service gemma4-26b
    """
    from llamarig.workflows.service import control

    TaskRun("stop", host, service, json).change(lambda session: control.stop(session, service))


@task(dry=False)
def restart(_: Context, host: str = "", service: str = "", json: bool = False) -> None:
    """Let requests finish, start afresh, and check that it answers.

    Example: invoke restart --host spark
    """
    from llamarig.workflows.service import control

    TaskRun("restart", host, service, json).change(lambda session: control.restart(session, service))


@task(dry=False, for_="How long, as in 45m, 3h or 2d. Without it, until `start`.")
def pause(_: Context, host: str = "", for_: str | None = None, json: bool = False) -> None:
    """Free a host's GPUs, for a game or a training run. Its gateway stays up. It outlasts reboots and deploys.

    Example: invoke pause --host rtx5090 --for 3h
    """
    from llamarig.common import times
    from llamarig.workflows.service import control

    seconds = times.parse_duration(for_)
    TaskRun("pause", host, json=json).change(lambda session: control.pause(session, seconds))


@task(dry=False)
def cancel(_: Context, host: str = "", json: bool = False) -> None:
    """Call off a running build, download, activation or `tune`. What served before it comes back.

    Example: invoke cancel --host spark
    """
    from llamarig.workflows.service import control

    run = TaskRun("cancel", host, json=json)
    run.recap(run.on_hosts(control.cancel))


@task(dry=False, service_option="to", to="The service to run in place of the one that has the same `share`.")
def switch(_: Context, host: str = "", to: str = "", json: bool = False) -> None:
    """Run another of the services that take turns by one `share`. If it does not answer, the first comes back.

    Example: invoke switch --host spark --to gemma4-26b
    """
    from llamarig.workflows.service import control

    if not to:
        raise InputError("`switch` needs --to.", "Name the service to run.")
    TaskRun("switch", host, to, json).change(lambda session: control.switch(session, to))
