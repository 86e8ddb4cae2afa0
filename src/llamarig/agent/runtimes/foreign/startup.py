"""Reads what a boot, and a stop, would do to a foreign server's unit or container."""

import contextlib
import os

from llamarig.agent.runtimes.foreign import supervisors
from llamarig.agent.system import docker, systemctl
from llamarig.common.errors import RigError
from llamarig.protocol.foreign import Startup, Supervisor

STARTED_BY = ("WantedBy", "RequiredBy", "TriggeredBy")


def read(supervisor: Supervisor | None) -> Startup:
    if not supervisor:
        return Startup()
    return _of_container(supervisor) if supervisor.kind == "container" else _of_unit(supervisor)


def _of_unit(unit: Supervisor) -> Startup:
    properties = supervisors.show(unit, "UnitFileState", "FragmentPath", *STARTED_BY)
    state = properties["UnitFileState"]
    is_enabled = supervisors.is_enabled(unit)
    dependents = [name for relation in STARTED_BY for name in properties[relation].split()]
    file = os.path.realpath(properties["FragmentPath"])
    return Startup(
        policy="enabled" if is_enabled else "",
        linked_file=file if is_enabled and not systemctl.is_in_search_path(os.path.dirname(file)) else "",
        # A generated unit, such as a Quadlet's, cannot be disabled.
        starters=[name for name in dependents if state == "generated" or not name.endswith(".target")],
        is_transient=state == "transient",
    )


def _of_container(container: Supervisor) -> Startup:
    with contextlib.suppress(RigError, KeyError):  # this user may not ask Docker, or it has just gone
        settings = docker.container(container.name)["HostConfig"]
        policy = settings["RestartPolicy"]["Name"]
        if retries := settings["RestartPolicy"]["MaximumRetryCount"]:
            policy += f":{retries}"
        return Startup(policy="" if policy == "no" else policy, is_transient=settings["AutoRemove"])
    return Startup()
