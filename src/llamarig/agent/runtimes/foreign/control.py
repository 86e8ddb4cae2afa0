"""Stops, disables and restores a foreign server. Its unit's file is never touched."""

import contextlib
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from llamarig.agent.runtimes import process
from llamarig.agent.runtimes.foreign import supervisors
from llamarig.agent.system import background, docker, systemctl
from llamarig.agent.system.processes import Process
from llamarig.common import commands
from llamarig.common.errors import RigError
from llamarig.protocol.foreign import ForeignLaunch, Startup, Supervisor, sudoers_file
from llamarig.protocol.spec import STOP_GRACE_SECONDS

COMMAND_SECONDS = 600  # a unit may take 90 s to stop, or as long as its user has allowed
NEEDS_NO_QUOTING = r"[\w@./:-]+"


@dataclass(frozen=True)
class Commands:
    """All the commands that are ever run for one unit or container."""

    probe: list[str]  # changes nothing, and shows whether sudo would allow the others
    reset: list[list[str]]  # systemd may have given up on the unit, as after a conflict over the port
    stop: list[str]
    start: list[str]
    disable: list[list[str]]
    enable: list[list[str]]

    @property
    def all(self) -> list[list[str]]:
        return [self.probe, *self.reset, self.stop, self.start, *self.disable, *self.enable]


def stop(old: ForeignLaunch) -> None:
    if supervisor := old.server.supervisor:
        _run(supervisor, _commands(supervisor, old.startup).stop)
    elif running := Process.from_identity(old.identity):
        running.end(STOP_GRACE_SECONDS)


def disable(old: ForeignLaunch) -> None:
    if supervisor := old.server.supervisor:
        for argv in _commands(supervisor, old.startup).disable:
            _run(supervisor, argv)


def restore(old: ForeignLaunch, log: Path) -> None:
    """Returns the server to how it was before, whether or not it has been stopped or disabled yet.

    `log` takes the output of a server that has no unit or container.
    """
    supervisor = old.server.supervisor
    if not supervisor:
        running = Process.from_identity(old.identity)
        if not (running and running.alive):
            background.detach(old.argv, log, process.inherited() | old.env, Path(old.folder))
        return
    argvs = _commands(supervisor, old.startup)
    if old.server.pids:
        for argv in argvs.reset:
            with contextlib.suppress(RigError):  # systemd forgets a unit that is stopped and disabled
                _run(supervisor, argv)
        _run(supervisor, argvs.start)
    if supervisor.kind == "container" or not supervisors.is_enabled(supervisor):
        for argv in argvs.enable:
            _run(supervisor, argv)


def missing_sudo_rules(replaced: list[ForeignLaunch]) -> str:
    """Returns the sudoers rules that this user lacks to control these servers with no terminal and no password.

    The rules allow exactly those commands, and their own removal.
    """
    as_root = [
        _commands(supervisor, old.startup)
        for old in replaced
        if (supervisor := old.server.supervisor) and _needs_root(supervisor)
    ]
    if all(commands.run(["sudo", "-k", "-n", *argvs.probe]).ok for argvs in as_root):
        return ""
    needed = [argv for argvs in as_root for argv in argvs.all]
    return "".join(map(_sudoers_rule, [*needed, _remove_sudoers_command()]))


def remove_sudo_rules(replaced: list[ForeignLaunch]) -> None:
    if any(old.server.supervisor and _needs_root(old.server.supervisor) for old in replaced):
        commands.run(["sudo", "-n", *_remove_sudoers_command()])


def _remove_sudoers_command() -> list[str]:
    return [_path("rm"), "-f", sudoers_file(os.getuid())]


def _sudoers_rule(argv: list[str]) -> str:
    if unquotable := [word for word in argv if not re.fullmatch(NEEDS_NO_QUOTING, word, re.ASCII)]:
        raise RigError(
            f"sudo cannot be told of {unquotable[0]!r}.", "Deploy as root, or with a sudo that needs no password."
        )
    command = " ".join(argv).replace(":", "\\:")
    return f"#{os.getuid()} ALL=(root) NOPASSWD: {command}\n"


def _commands(supervisor: Supervisor, startup: Startup) -> Commands:
    name = supervisor.name
    if supervisor.kind == "container":
        program = _path("docker")
        return Commands(
            probe=[program, "port", name],
            reset=[],
            stop=[program, "stop", name],
            start=[program, "start", name],
            disable=[[program, "update", "--restart", "no", name]] if startup.policy else [],
            enable=[[program, "update", "--restart", startup.policy, name]] if startup.policy else [],
        )
    manager = [_path("systemctl"), supervisors.scope(supervisor)]
    # A reload can take the GPU from containers. `disable` also removes the link by which systemd finds a unit.
    disable = [[*manager, "disable", "--no-reload", name]] if startup.policy else []
    if startup.linked_file:
        disable.append([*manager, "link", "--no-reload", startup.linked_file])
    return Commands(
        probe=[*manager, "show", name],
        reset=[[*manager, "reset-failed", name]],
        stop=[*manager, "stop", name],
        start=[*manager, "start", name],
        disable=disable,
        enable=[[*manager, "enable", "--no-reload", startup.linked_file or name]] if startup.policy else [],
    )


def _path(program: str) -> str:
    return shutil.which(program) or f"/usr/bin/{program}"


def _needs_root(supervisor: Supervisor) -> bool:
    return os.getuid() != 0 and (supervisor.kind == "unit" or (supervisor.kind == "container" and docker.needs_root()))


def _run(supervisor: Supervisor, argv: list[str]) -> None:
    sudo = ["sudo", "-n"] if _needs_root(supervisor) else []
    commands.check_output([*sudo, *argv], COMMAND_SECONDS, systemctl.environment() | docker.environment())
