"""Tells which unit or container keeps a process running."""

import contextlib
import os
import pwd
import re
from typing import Any

from llamarig.agent.system import docker, processes, systemctl
from llamarig.agent.system.processes import Process
from llamarig.common.errors import RigError
from llamarig.protocol.foreign import Keeper

OURS = "llamarig-"  # begins the names of llamarig's own units and containers, under any rig_root
DOCKER_ID = re.compile(r"docker[-/]([0-9a-f]{64})")
PACKAGED = ("/lib/", "/usr/lib/")


def keeper_of(process: Process) -> Keeper | None:
    found = DOCKER_ID.search(process.cgroup)
    if not found:
        return _unit_of(process)
    container = container_of(process)
    name = container.get("Name", found[1][:12]).lstrip("/")
    if name.startswith(OURS):
        return Keeper("container", name)
    return _unit_that_runs(container) or Keeper("container", name)


def container_of(process: Process) -> dict[str, Any]:
    """What `docker inspect` says. Nothing outside Docker, or where this user may not ask it."""
    with contextlib.suppress(RigError):
        if found := DOCKER_ID.search(process.cgroup):
            return docker.container(found[1])
    return {}


def named(name: str) -> Keeper | None:
    """The unit or the container, if there is one."""
    unit = name if name.endswith(".service") else f"{name}.service"
    for keeper in (Keeper("user unit", unit, user_name(os.getuid())), Keeper("unit", unit)):
        if show(keeper, "LoadState")["LoadState"] in ("loaded", "masked"):
            return keeper
    with contextlib.suppress(RigError):
        if re.fullmatch(r"\w[\w.-]*", name, re.ASCII) and docker.container(name).get("Name") == f"/{name}":
            return Keeper("container", name)
    return None


def is_running(keeper: Keeper) -> bool:
    """Not one that is between two crashes."""
    if keeper.kind == "container":
        return bool(docker.container(keeper.name)["State"]["Status"] == "running")
    return show(keeper, "SubState")["SubState"] == "running"


def definition(keeper: Keeper) -> str:
    """A unit's files, or a container's image and command."""
    if keeper.kind == "container":
        inspected = docker.container(keeper.name)
        return " ".join([inspected["Config"]["Image"], inspected["Path"], *inspected["Args"]])
    return "" if is_another_users(keeper) else systemctl.ask(scope(keeper), "cat", "--", keeper.name)


def scope(keeper: Keeper) -> str:
    return "--user" if keeper.kind == "user unit" else "--system"


def is_another_users(keeper: Keeper) -> bool:
    return keeper.kind == "user unit" and keeper.owner != user_name(os.getuid())


def is_enabled(unit: Keeper) -> bool:
    """By its links. What `show` says of that is as old as systemd's last reload."""
    if is_another_users(unit):
        return False
    return "enabled" in systemctl.ask(scope(unit), "is-enabled", "--", unit.name).splitlines()


def show(unit: Keeper, *properties: str) -> dict[str, str]:
    """Each is empty where systemd does not say."""
    shown = dict.fromkeys(properties, "")
    if is_another_users(unit):
        return shown
    return shown | systemctl.parsed(
        systemctl.ask(scope(unit), "show", f"--property={','.join(properties)}", "--", unit.name)
    )


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:  # as in a container
        return str(uid)


def _unit_of(process: Process) -> Keeper | None:
    """Not cron, sshd or a terminal, below which the server was merely started."""
    units = [part for part in process.cgroup.split("/") if part.endswith(".service")]
    manager = re.fullmatch(r"user@(\d+)\.service", units[0]) if units else None
    if not units or (manager and len(units) == 1):
        return None
    unit = Keeper("user unit", units[-1], user_name(int(manager[1]))) if manager else Keeper("unit", units[0])
    if "llama" in unit.name or is_another_users(unit):
        return unit
    shown = show(unit, "MainPID", "FragmentPath")
    is_hand_made = bool(shown["FragmentPath"]) and not shown["FragmentPath"].startswith(PACKAGED)
    return unit if is_hand_made or shown["MainPID"] == str(process.pid) else None


def _unit_that_runs(container: dict[str, Any]) -> Keeper | None:
    """One whose command is `docker run`, `start` or `compose up` would bring the container back."""
    if not container:
        return None
    config = container["Config"]
    name = container["Name"].lstrip("/")
    project_folder = (config["Labels"] or {}).get("com.docker.compose.project.working_dir")
    for client in processes.running("docker"):
        words = {word.removeprefix("--name=") for word in client.argv}
        runs_it = words & {"run", "start"} and (name in words or (config["Image"] in words and "--name" not in words))
        if runs_it or ("up" in words and client.folder == project_folder):
            return _unit_of(client)
    return None
