"""Positional arguments, as in `deploy spark` and `logs qwen`."""

import itertools
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from invoke.parser.argument import Argument
from invoke.parser.context import to_flag

from llamarig.common.errors import InputError, suggest

if TYPE_CHECKING:
    from llamarig.config.project import Project


def typed_after(task: str, options: Sequence[Argument]) -> list[str]:
    """Returns the positional arguments after a task's name, up to the first flag that the task does not have."""
    if task not in sys.argv:
        return []
    takes_value = {to_flag(name): option.takes_value for option in options for name in option.names} | {"--dry": False}
    argv = iter(sys.argv[sys.argv.index(task) + 1 :])
    words = []
    for word in argv:
        if word == "-" or not word.startswith("-"):
            words.append(word)
        elif word.partition("=")[0] not in takes_value:
            break
        elif takes_value.get(word):
            next(argv, "")
    return words


def require_a_value(*flags: str) -> None:
    """Raises if one of the flags has no value. Invoke allows that for a repeatable flag, as in `deploy -i $UNSET`."""
    for word, following in itertools.pairwise([*sys.argv, "-"]):
        if word in flags and following.startswith("-"):
            raise InputError(f"{word} has no value.", "Give it one, or leave it out.")


def as_options(words: Sequence[str], service_option: str) -> dict[str, str]:
    """Matches each word to a host or a service in the inventory. `service_option` is empty if the task has none."""
    from llamarig.config.project import Project

    project = Project.find(Path.cwd())
    project.is_lenient = True  # only names are needed here
    options = {}
    for word in words:
        if "host" not in options and _names_hosts(word, project):
            options["host"] = word
        elif service_option and service_option not in options and word in _services(project):
            options[service_option] = word
        else:
            raise _unknown_name_error(word, project, service_option)
    return options


def require_only_a_task(word: str) -> None:
    """Raises if a host or service has a task's name, or `stop bench` would stop every service and then run `bench`."""
    from llamarig.config.project import Project

    project = Project.find(Path.cwd())
    project.is_lenient = True
    if word in _hosts(project) or word in _services(project):
        raise InputError(
            f"'{word}' is a task, and also a name in the inventory.",
            f"Write `--host {word}` or `--service {word}`. To run it as a second task, give the first one --host.",
        )


def _hosts(project: "Project") -> set[str]:
    return {*project.inventory.hosts, *project.inventory.groups, *project.departed}


def _names_hosts(word: str, project: "Project") -> bool:
    return set(word.split(",")) <= _hosts(project)


def _services(project: "Project") -> set[str]:
    wanted = {name for host in project.hosts_in_use for name in project.host(host).names}
    return wanted | {name for host in project.lock.hosts for name in project.lock.services(host)}


def _unknown_name_error(word: str, project: "Project", service_option: str) -> InputError:
    hosts = _hosts(project)
    services = _services(project) if service_option else set()
    if _names_hosts(word, project):
        return InputError(f"'{word}' is a second host or group.", "Join several with commas, as in spark,rtx5090.")
    if word in services:
        return InputError(f"'{word}' is a second service.", "Name one, or none for all of them.")
    kinds = "host, group or service" if service_option else "host or group"
    return InputError(f"There is no {kinds} '{word}' in the inventory.", suggest(word, hosts | services))
