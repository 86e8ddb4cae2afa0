"""Plans the changes to the user's account that its services need: lingering, locked memory and GPU access."""

from collections.abc import Collection

from llamarig.planning.provision import packages
from llamarig.planning.provision.step import Command, Step, write
from llamarig.planning.service.planned import PlannedService
from llamarig.protocol.cards import GpuNode
from llamarig.protocol.facts import Facts
from llamarig.protocol.names import memlock_file

GPU_GROUPS = {"render", "video"}


def steps(services: Collection[PlannedService], facts: Facts) -> list[Step]:
    """Returns the steps. Root needs none, since its services need no login and may lock any amount of memory."""
    if facts.uid == 0:
        return []
    needed = []
    needs_linger = any(planned.spec.launch.runtime != "process" for planned in services)
    if facts.systemd and not facts.linger and needs_linger:
        linger = Command(["loginctl", "--no-ask-password", "enable-linger", facts.user])
        needed.append(
            Step("enable lingering, so that services outlive the login", [linger], runs_as="user, or else root")
        )
    is_limited = facts.memlock_mib is not None and not facts.memlock_raised
    if is_limited and any(planned.locks_memory and planned.spec.launch.runtime == "systemd" for planned in services):
        needed.append(_memlock_step(facts))
    return needed + _gpu_access_steps(services, facts)


def _gpu_access_steps(services: Collection[PlannedService], facts: Facts) -> list[Step]:
    """Returns a step that lets the user open the GPU's device nodes. Containers are given the groups directly."""
    backends = {planned.spec.backend for planned in services if planned.spec.launch.runtime != "compose"}
    closed = [node for node in _nodes_for(backends, facts) if not (node.is_open and node.stays_open)]
    if not closed:
        return []
    paths, groups = [node.path for node in closed], sorted({node.group for node in closed})
    title = f"let {facts.user} use {', '.join(paths)}"
    optional = all(node.is_open for node in closed)  # open for now, as during a desktop login
    if not set(groups) <= GPU_GROUPS:  # possible in a container; joining another group would grant more than the GPU
        return [Step(title, optional=optional, remedy="Give those devices to the group render, and run again.")]
    commands = [Command(["usermod", "--append", "--groups", ",".join(groups), facts.user])]
    if not optional:  # the user's running systemd gets no new group, and restarting it would end the services
        if "setfacl" not in facts.commands:
            commands += packages.install(["acl"], facts).commands
        commands.append(Command(["setfacl", "--modify", f"user:{facts.uid}:rw", *paths]))
    return [Step(title, commands, optional, remedy="If it is in their group by now, reboot the host.")]


def _nodes_for(backends: Collection[str], facts: Facts) -> list[GpuNode]:
    if "rocm" in backends:
        return [node for node in facts.gpu_nodes if node.driver == "amdgpu"]
    if "vulkan" in backends and not facts.nvidia.gpus:
        return [node for node in facts.gpu_nodes if node.path.startswith("/dev/dri/")]
    return []


def _memlock_step(facts: Facts) -> Step:
    """Returns a step that lifts the memlock limit, also in the running manager, whose restart would end services."""
    commands = [write(memlock_file(facts.uid), "[Service]\nLimitMEMLOCK=infinity\n")]
    if facts.user_manager:
        commands.append(Command(["prlimit", "--memlock=unlimited", "--pid", str(facts.user_manager)], may_fail=True))
    return Step(f"let {facts.user}'s services lock memory", commands, optional=True)
