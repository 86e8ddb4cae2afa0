"""Reads what a boot, and a stop, would do to a keeper."""

import contextlib
import os

from llamarig.agent.runtimes.foreign import supervisors
from llamarig.agent.system import docker, systemctl
from llamarig.common.errors import RigError
from llamarig.protocol.foreign import Keeper, Startup

STARTED_BY = ("WantedBy", "RequiredBy", "TriggeredBy")


def of(keeper: Keeper | None) -> Startup:
    if not keeper:
        return Startup()
    return _of_container(keeper) if keeper.kind == "container" else _of_unit(keeper)


def _of_unit(unit: Keeper) -> Startup:
    shown = supervisors.show(unit, "UnitFileState", "FragmentPath", *STARTED_BY)
    state = shown["UnitFileState"]
    is_enabled = supervisors.is_enabled(unit)
    others = [name for relation in STARTED_BY for name in shown[relation].split()]
    file = os.path.realpath(shown["FragmentPath"])
    return Startup(
        policy="enabled" if is_enabled else "",
        linked_file=file if is_enabled and not systemctl.is_searched(os.path.dirname(file)) else "",
        # A generated unit, such as a Quadlet's, cannot be disabled.
        starters=[name for name in others if state == "generated" or not name.endswith(".target")],
        is_transient=state == "transient",
    )


def _of_container(container: Keeper) -> Startup:
    with contextlib.suppress(RigError, KeyError):  # this user may not ask Docker, or it has just gone
        settings = docker.container(container.name)["HostConfig"]
        policy = settings["RestartPolicy"]["Name"]
        if retries := settings["RestartPolicy"]["MaximumRetryCount"]:
            policy += f":{retries}"
        return Startup(policy="" if policy == "no" else policy, is_transient=settings["AutoRemove"])
    return Startup()
