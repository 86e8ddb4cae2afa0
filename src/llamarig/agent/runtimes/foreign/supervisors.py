"""Finds and inspects a process's supervisor: the unit or container that keeps it running."""

import contextlib
import os
import pwd
import re
from typing import Any

from llamarig.agent.system import docker, processes, systemctl
from llamarig.agent.system.processes import Process
from llamarig.common.errors import RigError
from llamarig.protocol.foreign import Startup, Supervisor

OWN_PREFIX = "llamarig-"  # begins the names of llamarig's own units and containers, under any rig_root
DOCKER_ID = re.compile(r"docker[-/]([0-9a-f]{64})")
PACKAGED_PREFIXES = ("/lib/", "/usr/lib/")
STARTED_BY = ("WantedBy", "RequiredBy", "TriggeredBy")


def supervisor_of(process: Process) -> Supervisor | None:
    docker_id = DOCKER_ID.search(process.cgroup)
    if not docker_id:
        return _unit_of(process)
    container = container_of(process)
    name = container.get("Name", docker_id[1][:12]).lstrip("/")
    if name.startswith(OWN_PREFIX):
        return Supervisor("container", name)
    return _unit_that_runs(container) or Supervisor("container", name)


def container_of(process: Process) -> dict[str, Any]:
    """Returns what `docker inspect` shows, or {} if the process is outside Docker or this user may not use Docker."""
    with contextlib.suppress(RigError):
        if docker_id := DOCKER_ID.search(process.cgroup):
            return docker.container(docker_id[1])
    return {}


def find_by_name(name: str) -> Supervisor | None:
    """Returns the unit or the container of that name, if there is one."""
    unit = name if name.endswith(".service") else f"{name}.service"
    for supervisor in (Supervisor("user unit", unit, user_name(os.getuid())), Supervisor("unit", unit)):
        if show(supervisor, "LoadState")["LoadState"] in ("loaded", "masked"):
            return supervisor
    with contextlib.suppress(RigError):
        if re.fullmatch(r"\w[\w.-]*", name, re.ASCII) and docker.container(name).get("Name") == f"/{name}":
            return Supervisor("container", name)
    return None


def is_running(supervisor: Supervisor) -> bool:
    """Returns whether it is running now. One that waits to be restarted after a crash is not."""
    if supervisor.kind == "container":
        return bool(docker.container(supervisor.name)["State"]["Status"] == "running")
    return show(supervisor, "SubState")["SubState"] == "running"


def definition(supervisor: Supervisor) -> str:
    """Returns the text of a unit's files, or a container's image and command."""
    if supervisor.kind == "container":
        inspected = docker.container(supervisor.name)
        return " ".join([inspected["Config"]["Image"], inspected["Path"], *inspected["Args"]])
    return "" if is_another_users(supervisor) else systemctl.query(scope(supervisor), "cat", "--", supervisor.name)


def scope(supervisor: Supervisor) -> str:
    return "--user" if supervisor.kind == "user unit" else "--system"


def is_another_users(supervisor: Supervisor) -> bool:
    return supervisor.kind == "user unit" and supervisor.owner != user_name(os.getuid())


def is_enabled(unit: Supervisor) -> bool:
    """Returns whether the unit is enabled, by its links. What `show` reports is as old as systemd's last reload."""
    if is_another_users(unit):
        return False
    return "enabled" in systemctl.query(scope(unit), "is-enabled", "--", unit.name).splitlines()


def show(unit: Supervisor, *properties: str) -> dict[str, str]:
    """Returns these properties of the unit, with "" for any that systemd does not report."""
    empty = dict.fromkeys(properties, "")
    if is_another_users(unit):
        return empty
    return empty | systemctl.parse_properties(
        systemctl.query(scope(unit), "show", f"--property={','.join(properties)}", "--", unit.name)
    )


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:  # as in a container
        return str(uid)


def _unit_of(process: Process) -> Supervisor | None:
    """Returns the unit that runs the process. Cron, sshd or a terminal that merely started it does not count."""
    units = [part for part in process.cgroup.split("/") if part.endswith(".service")]
    manager = re.fullmatch(r"user@(\d+)\.service", units[0]) if units else None
    if not units or (manager and len(units) == 1):
        return None
    unit = Supervisor("user unit", units[-1], user_name(int(manager[1]))) if manager else Supervisor("unit", units[0])
    if "llama" in unit.name or is_another_users(unit):
        return unit
    properties = show(unit, "MainPID", "FragmentPath")
    is_hand_made = bool(properties["FragmentPath"]) and not properties["FragmentPath"].startswith(PACKAGED_PREFIXES)
    return unit if is_hand_made or properties["MainPID"] == str(process.pid) else None


def _unit_that_runs(container: dict[str, Any]) -> Supervisor | None:
    """Returns the unit whose `docker run`, `start` or `compose up` would restart the container, if there is one."""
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


def startup(supervisor: Supervisor | None) -> Startup:
    """Returns what a boot, and a stop, would do to the unit or container."""
    if not supervisor:
        return Startup()
    return _startup_of_container(supervisor) if supervisor.kind == "container" else _startup_of_unit(supervisor)


def _startup_of_unit(unit: Supervisor) -> Startup:
    properties = show(unit, "UnitFileState", "FragmentPath", *STARTED_BY)
    state = properties["UnitFileState"]
    enabled = is_enabled(unit)
    dependents = [name for relation in STARTED_BY for name in properties[relation].split()]
    file = os.path.realpath(properties["FragmentPath"])
    return Startup(
        policy="enabled" if enabled else "",
        linked_file=file if enabled and not systemctl.is_in_search_path(os.path.dirname(file)) else "",
        # A generated unit, such as a Quadlet's, cannot be disabled.
        starters=[name for name in dependents if state == "generated" or not name.endswith(".target")],
        is_transient=state == "transient",
    )


def _startup_of_container(container: Supervisor) -> Startup:
    with contextlib.suppress(RigError, KeyError):  # this user may not ask Docker, or it has just gone
        settings = docker.container(container.name)["HostConfig"]
        policy = settings["RestartPolicy"]["Name"]
        if retries := settings["RestartPolicy"]["MaximumRetryCount"]:
            policy += f":{retries}"
        return Startup(policy="" if policy == "no" else policy, is_transient=settings["AutoRemove"])
    return Startup()
