"""schedule: a script that runs `rebuild` as this process would, and a timer for it. A project has one."""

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
from llamarig.connections import timers
from llamarig.connections.timers import When
from llamarig.protocol.reports.updating import Schedule

KEPT_VARIABLES = re.compile(
    r"PATH|PYTHONPATH|LANG|XDG_(CACHE_HOME|RUNTIME_DIR)|(HF|ANSIBLE|SSL_CERT)_\w+|REQUESTS_CA_BUNDLE|(?i:\w+_proxy)"
    r"|LLAMARIG_HUB_PATIENCE"
)
PASSING_SOCKET = re.compile(r"(/private)?/tmp/")  # such an SSH agent ends with the login
REHEARSAL_SECONDS = 1200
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


def install(project: Project, hosts: list[Host], at: str, on: str, options: list[str], dry: bool) -> Schedule:
    when, timer, script = When.as_typed(at, on), timers.available(), _script(project)
    inventories = [f"--inventory={each}" for each in invocation.current().inventories]
    arguments = shlex.join(["rebuild", *inventories, *options, "--alert"])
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
    _rehearse(text)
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
    return Schedule(timer, str(when), str(script), command, warnings=warnings)


def show(project: Project) -> Schedule:
    script = _script(project)
    if not (timer := timers.installed(script)):
        return Schedule()
    about = dict(re.findall(r"^# (when|command): (.*)", files.read(script), re.MULTILINE))
    if not about:
        raise RigError(f"The timer runs {script}, which is gone or damaged.", "Run `schedule` again.")
    last_run = files.tail(script.with_suffix(".log"), SHOWN_LINES)
    return Schedule(timer, about.get("when"), str(script), about.get("command"), last_run or None)


def remove(project: Project) -> Schedule:
    script = _script(project)
    timers.remove(script)
    for file in (script, script.with_suffix(".log")):
        file.unlink(missing_ok=True)
    return Schedule()


def _script(project: Project) -> Path:
    return Path.home() / f".local/state/llamarig/llamarig-rebuild-{wire.digest(str(project.root), length=8)}.sh"


def _variables(project: Project) -> dict[str, str]:
    """A timer has almost none. An update also reads the gateways' hosts."""
    for gateway in project.gateways:
        project.host(gateway)
    names = {name for name in os.environ if KEPT_VARIABLES.fullmatch(name)} | invocation.current().variables_read
    if not PASSING_SOCKET.match(os.environ.get("SSH_AUTH_SOCK", "")):
        names.add("SSH_AUTH_SOCK")
    return {name: os.environ[name] for name in sorted(names) if name in os.environ}


def _rehearse(script: str) -> None:
    """As a dry run, with no terminal and no variables. It reads the project, and reaches the hosts and the forks."""
    try:
        done = subprocess.run(
            ["/bin/sh", "-s", "--", "--dry"],
            input=script,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env={"HOME": str(Path.home())},
            start_new_session=True,
            timeout=REHEARSAL_SECONDS,
            text=True,
        )
    except subprocess.TimeoutExpired:
        raise RigError(f"A dry run took over {REHEARSAL_SECONDS} s.", "See what `outdated` waits for.") from None
    if done.returncode:
        raise RigError(
            "The timer would fail, so nothing was changed.",
            "It must get by with no password and no passing SSH agent. What its dry run said follows.",
            files.last_lines(done.stderr, SHOWN_LINES),
        )
