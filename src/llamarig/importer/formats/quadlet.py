"""A Podman Quadlet, whose keys stand for options of `podman run`."""

import collections
import re

from llamarig.config.validation import assignments
from llamarig.importer import docker_run
from llamarig.importer.formats import envfile, unitfile
from llamarig.importer.records import Found, Launch
from llamarig.importer.shell import words
from llamarig.importer.shell.script import Script

KIND = "a Quadlet"
OPTIONS = {
    "AddDevice": "device",
    "Entrypoint": "entrypoint",
    "Mount": "mount",
    "Network": "network",
    "PublishPort": "publish",
    "Volume": "volume",
    "WorkingDir": "workdir",
}
NOT_MISSED = re.compile(
    r"Health.*|Log(Driver|Opt)|(Add|Drop)Capability|SecurityLabel.*|SeccompProfile|NoNewPrivileges|ReadOnly.*|Pull"
    r"|GroupAdd|ShmSize|Ulimit|Tmpfs|HostName|RunInit|Stop.*|ExposeHostPort|Notify"
)


def recognises(text: str) -> bool:
    return bool(re.search(r"(?m)^[ \t]*\[Container\]", text))


def read(text: str, name: str, found: Found) -> None:
    for settings in unitfile.units(text):
        container = _container(settings, found)
        if container.image and not Script(found).container(container):
            found.warnings.append(f"{container.image} is not a model server, and was left out.")


def _container(settings: list[unitfile.Setting], found: Found) -> Launch:
    container = Launch([])
    variables = _variables(settings) | envfile.as_variables(found.variables)
    used: set[str] = set()
    arguments = []
    for key, value in settings:
        listed = [word for command in words.commands(value, variables, "systemd", used) for word in command]
        whole = words.interpolate(value, variables, used)
        if key == "Image":
            container.image = whole
        elif key == "ContainerName":
            container.name = whole
        elif key == "Exec":
            arguments = listed
        elif key == "Environment":
            container.env |= assignments(listed)
        elif key == "EnvironmentFile" and found.variables:
            container.env = found.variables | container.env
        elif key == "EnvironmentFile":
            container.notes.append(envfile.was_not_read(whole.lstrip("-")))
        elif key == "PodmanArgs":
            for option, text in docker_run.options(collections.deque(listed)):
                docker_run.take(container, option, text, variables)
        elif key in OPTIONS:
            docker_run.take(container, OPTIONS[key], whole, variables)
        elif not (NOT_MISSED.fullmatch(key) or unitfile.NOT_MISSED.fullmatch(key)):
            container.left_out.append(key)
    container.words += arguments
    only_filled_in = {name for name in used if not name.startswith("LLAMA_ARG_")}
    container.env = {name: value for name, value in container.env.items() if name not in only_filled_in}
    return container


def _variables(settings: list[unitfile.Setting]) -> words.Variables:
    """systemd fills in those of [Service]."""
    assigned = [word for key, value in settings if key == "Environment" for word in words.unexpanded(value)]
    return envfile.as_variables(assignments(assigned))
