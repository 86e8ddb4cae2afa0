"""Logs in to a host, and starts the agent there."""

import shlex
import sys
from dataclasses import dataclass

from llamarig.common.errors import InputError
from llamarig.config.services import Host
from llamarig.connections.agent import Agent, NoPython
from llamarig.connections.link import Link, LocalLink, Prompter


@dataclass(frozen=True)
class Contact:
    """An open link to a host, and the agent that runs over it."""

    link: Link
    agent: Agent | None  # None where the host has no Python yet

    def close(self) -> None:
        if self.agent:
            self.agent.close()
        self.link.close()


def connect(host: Host, prompter: Prompter) -> Contact:
    link = _log_in(host, prompter)
    try:
        return Contact(link, _start_agent(host, link))
    except BaseException:
        link.close()
        raise


def _log_in(host: Host, prompter: Prompter) -> Link:
    if host.is_local:
        return LocalLink()
    from llamarig.connections.ssh import SshLink

    return SshLink(host.variables.ansible_host or host.name, host.ssh_options, prompter, host.passwords.ssh)


def _start_agent(host: Host, link: Link) -> Agent | None:
    python = _python(host)
    libraries = sys.path[1:] if host.is_local else []
    try:
        return Agent(link, python, host.variables.rig_root, libraries)
    except NoPython:
        if python != "python3":
            raise InputError(f"{host.name} has no {python}.", "Correct ansible_python_interpreter.") from None
        return None


def _python(host: Host) -> str:
    if host.is_local:
        return sys.executable
    interpreter = host.variables.ansible_python_interpreter
    if not interpreter or interpreter.startswith("auto"):
        return "python3"
    return shlex.split(interpreter)[-1]  # it may be `/usr/bin/env python3`
