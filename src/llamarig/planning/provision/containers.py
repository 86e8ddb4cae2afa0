"""Plans the installation and the start of Docker."""

import dataclasses

from llamarig.planning.provision import packages
from llamarig.planning.provision.step import Command, Step
from llamarig.protocol.facts import Facts

DOCKER_CE_CLI = "docker-ce-cli"  # every installation of Docker's own packages has it. They conflict with the system's.


def missing_packages(facts: Facts) -> list[str]:
    """Returns the Docker packages that are missing.

    The daemon's package has the `docker` command on Debian 12 and not on 13, which shows only once it is installed.
    """
    docker = facts.docker
    has_daemon = docker.answers or docker.kind != "engine" or "dockerd" in facts.commands
    missing = []
    if not has_daemon:
        missing += ["docker-ce" if DOCKER_CE_CLI in facts.packages else "docker", "ca-certificates"]
    elif not docker.installed:
        missing.append("docker-cli")
    if not docker.compose and system_has_compose(facts):
        missing.append("compose")
    return missing


def system_has_compose(facts: Facts) -> bool:
    """Returns whether Compose can be installed from the system's packages. If not, llamarig installs its own."""
    return packages.offers("compose", facts) and DOCKER_CE_CLI not in facts.packages


def steps(facts: Facts) -> list[Step]:
    needed = []
    if not facts.docker.answers:
        needed.append(_start_step(facts))
    if facts.docker.group_is_pending and "sg" not in facts.commands:
        step = packages.install(["sg"], facts)
        title = f"{step.title}, with which the watchdog can use Docker before the next boot"
        needed.append(dataclasses.replace(step, title=title))
    return needed


def _start_step(facts: Facts) -> Step:
    if facts.docker.kind == "rootless":
        start = Command(["env", f"XDG_RUNTIME_DIR=/run/user/{facts.uid}", "systemctl", "--user", "start", "docker"])
        remedy = "See `systemctl --user status docker` on the host."
        return Step("start rootless Docker", [start], runs_as="user", remedy=remedy)
    commands = []
    if facts.systemd and not facts.docker.at_boot:  # this reloads systemd, which can take the GPU from containers
        commands.append(Command(["systemctl", "enable", "docker"]))
    if facts.systemd:
        commands.append(Command(["systemctl", "start", "docker"]))
    if facts.uid != 0:
        commands.append(Command(["usermod", "--append", "--groups", "docker", facts.user]))
    remedy = "If llamarig runs on the host itself, log in again. Otherwise see `systemctl status docker` there."
    return Step(f"start Docker and let {facts.user} use it", commands, remedy=remedy)
