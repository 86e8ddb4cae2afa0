"""What the user's account lacks for its services. Root's need no login, and may lock any memory."""

from collections.abc import Collection

from llamarig.planning.provision import packages
from llamarig.planning.provision.step import Command, Step, write
from llamarig.planning.service.planned import PlannedService
from llamarig.protocol.cards import GpuNode
from llamarig.protocol.facts import Facts
from llamarig.protocol.names import memlock_file

GPU_GROUPS = {"render", "video"}


def steps(services: Collection[PlannedService], facts: Facts) -> list[Step]:
    if facts.uid == 0:
        return []
    found = []
    outlive_the_login = any(planned.spec.launch.runtime != "process" for planned in services)
    if facts.systemd and not facts.linger and outlive_the_login:
        linger = Command(["loginctl", "--no-ask-password", "enable-linger", facts.user])
        found.append(
            Step("enable lingering, so that services outlive the login", [linger], runs_as="user, or else root")
        )
    is_limited = facts.memlock_mib is not None and not facts.memlock_raised
    if is_limited and any(planned.locks_memory and planned.spec.launch.runtime == "systemd" for planned in services):
        found.append(_memlock_step(facts))
    return found + _gpu_access_steps(services, facts)


def _gpu_access_steps(services: Collection[PlannedService], facts: Facts) -> list[Step]:
    """A container is given the groups itself."""
    backends = {planned.spec.backend for planned in services if planned.spec.launch.runtime != "compose"}
    closed = [node for node in _nodes_for(backends, facts) if not (node.is_open and node.stays_open)]
    if not closed:
        return []
    paths, groups = [node.path for node in closed], sorted({node.group for node in closed})
    title = f"let {facts.user} use {', '.join(paths)}"
    optional = all(node.is_open for node in closed)  # as while someone is logged in at its screen
    if not set(groups) <= GPU_GROUPS:  # as a container may have them; another group would give more than the GPU
        return [Step(title, optional=optional, remedy="Give those devices to the group render, and run again.")]
    commands = [Command(["usermod", "--append", "--groups", ",".join(groups), facts.user])]
    if not optional:  # its running systemd gets no new group, and restarting that would end its services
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
    """The running manager's limit is raised in place, since restarting it would end its services."""
    commands = [write(memlock_file(facts.uid), "[Service]\nLimitMEMLOCK=infinity\n")]
    if facts.user_manager:
        commands.append(Command(["prlimit", "--memlock=unlimited", "--pid", str(facts.user_manager)], may_fail=True))
    return Step(f"let {facts.user}'s services lock memory", commands, optional=True)
