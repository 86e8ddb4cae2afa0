"""Words that are typed without their flags, as in `deploy spark` and `logs qwen`."""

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
    """Those that follow a task's name, up to the first flag that is not one of its own."""
    if task not in sys.argv:
        return []
    takes_value = {to_flag(name): each.takes_value for each in options for name in each.names} | {"--dry": False}
    typed = iter(sys.argv[sys.argv.index(task) + 1 :])
    words = []
    for word in typed:
        if word == "-" or not word.startswith("-"):
            words.append(word)
        elif word.partition("=")[0] not in takes_value:
            break
        elif takes_value.get(word):
            next(typed, "")
    return words


def require_a_value(*flags: str) -> None:
    """Invoke lets a flag that may be repeated go without one, as in `deploy -i $UNSET`."""
    for word, following in itertools.pairwise([*sys.argv, "-"]):
        if word in flags and following.startswith("-"):
            raise InputError(f"{word} has no value.", "Give it one, or leave it out.")


def as_options(words: Sequence[str], service_option: str) -> dict[str, str]:
    """Each names hosts or a service, as the inventory shows. `service_option` is empty for a task without one."""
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
            raise _unknown(word, project, service_option)
    return options


def require_only_a_task(word: str) -> None:
    """Or `stop bench`, for a service of that name, would stop every service and then run `bench`."""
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


def _unknown(word: str, project: "Project", service_option: str) -> InputError:
    hosts = _hosts(project)
    services = _services(project) if service_option else set()
    if _names_hosts(word, project):
        return InputError(f"'{word}' is a second host or group.", "Join several with commas, as in spark,rtx5090.")
    if word in services:
        return InputError(f"'{word}' is a second service.", "Name one, or none for all of them.")
    kinds = "host, group or service" if service_option else "host or group"
    return InputError(f"There is no {kinds} '{word}' in the inventory.", suggest(word, hosts | services))
