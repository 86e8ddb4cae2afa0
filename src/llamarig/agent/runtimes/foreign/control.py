"""Stops a foreign server, disables it, and brings it back. Its unit's file is never touched."""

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
from llamarig.protocol.foreign import ForeignLaunch, Keeper, Startup, sudoers_file
from llamarig.protocol.spec import STOP_GRACE_SECONDS

COMMAND_SECONDS = 600  # a unit may take 90 s to stop, or as long as its user has allowed
NEEDS_NO_QUOTING = r"[\w@./:-]+"


@dataclass(frozen=True)
class Commands:
    """All that is ever run for one keeper."""

    harmless: list[str]  # it shows whether the others would be allowed
    reset: list[list[str]]  # systemd may have given up on it, as after a fight for the port
    stop: list[str]
    start: list[str]
    disable: list[list[str]]
    enable: list[list[str]]

    @property
    def all(self) -> list[list[str]]:
        return [self.harmless, *self.reset, self.stop, self.start, *self.disable, *self.enable]


def stop(old: ForeignLaunch) -> None:
    if keeper := old.server.keeper:
        _run(keeper, _commands(keeper, old.startup).stop)
    elif running := Process.from_identity(old.identity):
        running.end(STOP_GRACE_SECONDS)


def disable(old: ForeignLaunch) -> None:
    if keeper := old.server.keeper:
        for argv in _commands(keeper, old.startup).disable:
            _run(keeper, argv)


def bring_back(old: ForeignLaunch, log: Path) -> None:
    """As it was before. It may not have been stopped or disabled yet. `log` is for one that has no keeper."""
    keeper = old.server.keeper
    if not keeper:
        running = Process.from_identity(old.identity)
        if not (running and running.alive):
            background.detach(old.argv, log, process.inherited() | old.env, Path(old.folder))
        return
    found = _commands(keeper, old.startup)
    if old.server.pids:
        for argv in found.reset:
            with contextlib.suppress(RigError):  # systemd forgets a unit that is stopped and disabled
                _run(keeper, argv)
        _run(keeper, found.start)
    if keeper.kind == "container" or not supervisors.is_enabled(keeper):
        for argv in found.enable:
            _run(keeper, argv)


def lacking_rights(replaced: list[ForeignLaunch]) -> str:
    """The sudoers rules that this user lacks for all that, with no terminal and no password.

    They allow these very commands, and their own removal.
    """
    as_root = [
        _commands(keeper, old.startup) for old in replaced if (keeper := old.server.keeper) and _needs_root(keeper)
    ]
    if all(commands.run(["sudo", "-k", "-n", *each.harmless]).ok for each in as_root):
        return ""
    needed = [argv for each in as_root for argv in each.all]
    return "".join(map(_rule, [*needed, _removal()]))


def give_up_rights(replaced: list[ForeignLaunch]) -> None:
    if any(old.server.keeper and _needs_root(old.server.keeper) for old in replaced):
        commands.run(["sudo", "-n", *_removal()])


def _removal() -> list[str]:
    return [_path("rm"), "-f", sudoers_file(os.getuid())]


def _rule(argv: list[str]) -> str:
    if odd := [word for word in argv if not re.fullmatch(NEEDS_NO_QUOTING, word, re.ASCII)]:
        raise RigError(f"sudo cannot be told of {odd[0]!r}.", "Deploy as root, or with a sudo that needs no password.")
    command = " ".join(argv).replace(":", "\\:")
    return f"#{os.getuid()} ALL=(root) NOPASSWD: {command}\n"


def _commands(keeper: Keeper, startup: Startup) -> Commands:
    name = keeper.name
    if keeper.kind == "container":
        program = _path("docker")
        return Commands(
            harmless=[program, "port", name],
            reset=[],
            stop=[program, "stop", name],
            start=[program, "start", name],
            disable=[[program, "update", "--restart", "no", name]] if startup.policy else [],
            enable=[[program, "update", "--restart", startup.policy, name]] if startup.policy else [],
        )
    manager = [_path("systemctl"), supervisors.scope(keeper)]
    # A reload can take the GPU from containers. `disable` also removes the link by which systemd finds a unit.
    disable = [[*manager, "disable", "--no-reload", name]] if startup.policy else []
    if startup.linked_file:
        disable.append([*manager, "link", "--no-reload", startup.linked_file])
    return Commands(
        harmless=[*manager, "show", name],
        reset=[[*manager, "reset-failed", name]],
        stop=[*manager, "stop", name],
        start=[*manager, "start", name],
        disable=disable,
        enable=[[*manager, "enable", "--no-reload", startup.linked_file or name]] if startup.policy else [],
    )


def _path(program: str) -> str:
    return shutil.which(program) or f"/usr/bin/{program}"


def _needs_root(keeper: Keeper) -> bool:
    return os.getuid() != 0 and (keeper.kind == "unit" or (keeper.kind == "container" and docker.needs_root()))


def _run(keeper: Keeper, argv: list[str]) -> None:
    sudo = ["sudo", "-n"] if _needs_root(keeper) else []
    commands.must([*sudo, *argv], COMMAND_SECONDS, systemctl.environment() | docker.environment())
