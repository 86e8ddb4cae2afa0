"""schedule: installs a script that runs `rebuild` as this process would, and a timer for it. A project has one."""

import contextlib
import dataclasses
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from llamarig.common import files, wire
from llamarig.common.errors import RigError
from llamarig.config import invocation
from llamarig.config.project import Project
from llamarig.config.services import Host
from llamarig.connections import fanout, timers
from llamarig.connections.lab import Lab
from llamarig.connections.session import Session
from llamarig.connections.timers import When
from llamarig.protocol.reports.update import Schedule
from llamarig.protocol.state import ScheduledUpdate

KEPT_VARIABLES = re.compile(
    r"PATH|PYTHONPATH|LANG|XDG_(CACHE_HOME|RUNTIME_DIR)|(HF|ANSIBLE|SSL_CERT)_\w+|REQUESTS_CA_BUNDLE|(?i:\w+_proxy)"
    r"|LLAMARIG_HUB_PATIENCE"
)
TEMPORARY_SOCKET = re.compile(r"(/private)?/tmp/")  # such an SSH agent ends with the login
MISSED_AFTER_SECONDS = 12 * 3600  # a run may wait for hours, and a laptop makes up for it when it wakes
DRY_RUN_SECONDS = 1200
SHOWN_LINES = 40
SCRIPT = """\
#!/bin/sh
# Written by `llamarig schedule`. It may hold secrets.
# when: {when}
# command: {shown}
if [ "$1" != --dry ]; then exec > {log} 2>&1; fi
{exports}
date
cd {folder} && exec {python} -m llamarig "$@" {arguments}
"""


def install(lab: Lab, hosts: list[Host], when: When, options: list[str], dry: bool) -> Schedule:
    project = lab.project
    timer, script = timers.available(), _script(project)
    inventories = [f"--inventory={path}" for path in invocation.current().inventories]
    arguments = shlex.join(
        ["rebuild", *inventories, *options, "--alert", f"--scheduled={when.clock:%H:%M} {when.day}".strip()]
    )
    command = " ".join(f"llamarig {arguments}".split("\n"))
    text = SCRIPT.format(
        when=when,
        shown=command,
        log=shlex.quote(str(script.with_suffix(".log"))),
        exports="\n".join(f"export {shlex.quote(f'{name}={value}')}" for name, value in _variables(project).items()),
        folder=shlex.quote(str(Path.cwd())),
        python=shlex.quote(sys.executable),
        arguments=arguments,
    )
    _dry_run(text)
    warnings = [
        f"{host.name} has no webhook under rig_alerts, so nobody is told of its results."
        for host in hosts
        if not host.variables.rig_alerts.webhook
    ]
    if timers.needs_a_login(timer):
        warnings.append("It runs only while you are logged in here. To change that: loginctl enable-linger")
    if dry:
        warnings.append("This was a dry run, so nothing was installed.")
    else:
        files.write_atomic(script, text, 0o700)
        timers.install(timer, script, when)
        warnings += _notify_hosts(lab, hosts, when)
    return Schedule(timer, str(when), str(script), command, warnings=warnings)


def show(project: Project) -> Schedule:
    script = _script(project)
    if not (timer := timers.installed(script)):
        return Schedule()
    comments = dict(re.findall(r"^# (when|command): (.*)", files.read(script), re.MULTILINE))
    if not comments:
        raise RigError(f"The timer runs {script}, which is gone or damaged.", "Run `schedule` again.")
    last_run = files.tail(script.with_suffix(".log"), SHOWN_LINES)
    return Schedule(timer, comments.get("when"), str(script), comments.get("command"), last_run or None)


def remove(lab: Lab, hosts: list[Host]) -> Schedule:
    script = _script(lab.project)
    timers.remove(script)
    for file in (script, script.with_suffix(".log")):
        file.unlink(missing_ok=True)
    return Schedule(warnings=_notify_hosts(lab, hosts, None))


def note_run(lab: Lab, host: Host, when: When, outcome: str) -> None:
    """Tells a host that the timer has run. One that does not answer will report it as missed."""
    with contextlib.suppress(RigError), Session(lab, host) as session:
        if session.records():
            session.ask.save_schedule(
                dataclasses.replace(_expected(session, when), last_run=session.facts.now, outcome=outcome)
            )


def _notify_hosts(lab: Lab, hosts: list[Host], when: When | None) -> list[str]:
    """Stores the schedule on the hosts, so that each notices a missed run. Returns warnings.

    A new schedule replaces the project's old one, which may have been for other hosts.
    """
    selected = {host.name for host in hosts}

    def notify(session: Session) -> str:
        stored = session.facts.state.schedule
        if when and session.host.name in selected and session.records():
            expected = _expected(session, when)
            session.ask.save_schedule(
                dataclasses.replace(expected, last_run=stored.last_run, outcome=stored.outcome) if stored else expected
            )
            if not session.facts.watchdog_is_current:
                return f"{session.host.name} notices a missed run only after its next `deploy`."
        elif stored and (session.host.name in selected or stored.checkout == session.checkout.name):
            session.ask.save_schedule(None)
        return ""

    deployed = [
        host for host in lab.project.hosts("all") if host.name in selected or host.name in lab.project.lock.hosts
    ]
    outcomes = fanout.run(lab, deployed, notify, quiet=True)
    errors = [
        f"{name} was not told, so run this again once it answers. {cause}"
        for name, cause in fanout.failed(outcomes).items()
    ]
    return [*filter(None, fanout.succeeded(outcomes).values()), *errors]


def _expected(session: Session, when: When) -> ScheduledUpdate:
    due = session.facts.now + when.seconds_to_next() + MISSED_AFTER_SECONDS
    return ScheduledUpdate(str(when).replace("Every", "every"), session.checkout.name, due)


def _script(project: Project) -> Path:
    return Path.home() / f".local/state/llamarig/llamarig-rebuild-{wire.digest(str(project.root), length=8)}.sh"


def _variables(project: Project) -> dict[str, str]:
    """Returns the environment variables that the script must set, since a timer has almost none."""
    for gateway in project.gateways:  # an update reads these hosts too, so their variables count
        project.host(gateway)
    names = {name for name in os.environ if KEPT_VARIABLES.fullmatch(name)} | invocation.current().variables_read
    if not TEMPORARY_SOCKET.match(os.environ.get("SSH_AUTH_SOCK", "")):
        names.add("SSH_AUTH_SOCK")
    return {name: os.environ[name] for name in sorted(names) if name in os.environ}


def _dry_run(script: str) -> None:
    """Runs the script with --dry, no terminal and no variables. That reads the project, and reaches hosts and forks."""
    try:
        result = subprocess.run(
            ["/bin/sh", "-s", "--", "--dry"],
            input=script,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env={"HOME": str(Path.home())},
            start_new_session=True,
            timeout=DRY_RUN_SECONDS,
            text=True,
        )
    except subprocess.TimeoutExpired:
        raise RigError(f"A dry run took over {DRY_RUN_SECONDS} s.", "See what `outdated` waits for.") from None
    if result.returncode:
        raise RigError(
            "The timer would fail, so nothing was changed.",
            "The timer cannot type a password or use this login's SSH agent. What its dry run said follows.",
            files.last_lines(result.stderr, SHOWN_LINES),
        )
