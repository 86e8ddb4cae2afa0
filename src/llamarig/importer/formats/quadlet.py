"""Reads a Podman Quadlet, whose keys stand for options of `podman run`."""

import collections
import re

from llamarig.config.validation import assignments
from llamarig.importer import docker_run
from llamarig.importer.formats import envfile, unitfile
from llamarig.importer.records import Launch, ParsedInput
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
IGNORED_KEYS = re.compile(
    r"Health.*|Log(Driver|Opt)|(Add|Drop)Capability|SecurityLabel.*|SeccompProfile|NoNewPrivileges|ReadOnly.*|Pull"
    r"|GroupAdd|ShmSize|Ulimit|Tmpfs|HostName|RunInit|Stop.*|ExposeHostPort|Notify"
)


def recognises(text: str) -> bool:
    return bool(re.search(r"(?m)^[ \t]*\[Container\]", text))


def read(text: str, name: str, parsed: ParsedInput) -> None:
    for settings in unitfile.parse(text):
        container = _container(settings, parsed)
        if container.image and not Script(parsed).read_container(container):
            parsed.warnings.append(f"{container.image} is not a model server, and was left out.")


def _container(settings: list[unitfile.Setting], parsed: ParsedInput) -> Launch:
    container = Launch([])
    variables = _variables(settings) | envfile.as_variables(parsed.variables)
    used: set[str] = set()
    arguments = []
    for key, value in settings:
        value_words = [word for command in words.commands(value, variables, "systemd", used) for word in command]
        expanded = words.interpolate(value, variables, used)
        if key == "Image":
            container.image = expanded
        elif key == "ContainerName":
            container.name = expanded
        elif key == "Exec":
            arguments = value_words
        elif key == "Environment":
            container.env |= assignments(value_words)
        elif key == "EnvironmentFile" and parsed.variables:
            container.env = parsed.variables | container.env
        elif key == "EnvironmentFile":
            container.notes.append(envfile.not_read_warning(expanded.lstrip("-")))
        elif key == "PodmanArgs":
            for option, text in docker_run.pop_options(collections.deque(value_words)):
                docker_run.apply_option(container, option, text, variables)
        elif key in OPTIONS:
            docker_run.apply_option(container, OPTIONS[key], expanded, variables)
        elif not (IGNORED_KEYS.fullmatch(key) or unitfile.IGNORED_KEYS.fullmatch(key)):
            container.left_out.append(key)
    container.words += arguments
    interpolated = {name for name in used if not name.startswith("LLAMA_ARG_")}
    container.env = {name: value for name, value in container.env.items() if name not in interpolated}
    return container


def _variables(settings: list[unitfile.Setting]) -> words.Variables:
    """Returns the variables of the Environment= lines, since systemd expands those of [Service] in the command."""
    assigned = [word for key, value in settings if key == "Environment" for word in words.split_unexpanded(value)]
    return envfile.as_variables(assignments(assigned))
