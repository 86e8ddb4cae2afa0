"""A Compose file, its services, or the body of one service."""

import re
from typing import Any

from llamarig.common.errors import InputError
from llamarig.importer import containers
from llamarig.importer.formats import envfile, trees
from llamarig.importer.records import Found, Launch, unknown
from llamarig.importer.shell import words
from llamarig.importer.shell.script import Script

KIND = "a Compose file"
COMMAND_KEY = re.compile(r"(?m)^[ \t]*(?:image|command|entrypoint|build|extends)\s*:(?:\s|$)")
# What is not part of a command that was copied from a script: continuations, and lines of comment.
LEFT_FROM_A_SCRIPT = re.compile(r"\\\s*\n|\\\s+(?=-)|(?m:^[ \t]*#.*$)")
CARRIED = re.compile(r"image|command|entrypoint|environment|env_file|volumes|ports|gpus|devices|deploy|working_dir")
# llamarig settles these itself.
NOT_MISSED = re.compile(
    r"container_name|hostname|restart|healthcheck|logging|runtime|pull_policy|platform|init|tty|stdin_open|stop_.*"
    r"|expose|ulimits|cap_(add|drop)|security_opt|group_add|ipc|shm_size|read_only|tmpfs|privileged|build|x-.*"
)
ADD_UP = ("volumes", "ports", "env_file")  # under `extends`; other lists are replaced


def recognises(text: str) -> bool:
    return bool(COMMAND_KEY.search(text) and trees.TOP_KEY.search(text))


def read(text: str, name: str, found: Found) -> None:
    tree = trees.parse(text, name)
    services = {"": tree} if "image" in tree else tree.get("services") or tree
    if tree.get("include"):
        found.warnings.append("The files under `include` were not read. Import each by itself.")
    for called, written in services.items():
        if not isinstance(written, dict) or called.startswith("x-"):
            continue
        service = _extended(called, services, found)
        container = _Service(service, found).container(str(called), tree.get("volumes"))
        if not Script(found).container(container) and ("image" in service or "build" in service):
            found.warnings.append(f"The service {called} is not a model server, and was left out.")


def _extended(name: str, services: dict[str, Any], found: Found) -> dict[str, Any]:
    """With what it inherits."""
    service = dict(services[name])
    chain = [name]
    while extends := service.pop("extends", None):
        base, file = (extends.get("service"), extends.get("file")) if isinstance(extends, dict) else (extends, None)
        if file or base not in services:
            found.warnings.append(f"{name} extends {base}, which is not in this file. Import `docker compose config`.")
            break
        if base in chain:
            raise InputError(f"The service {name} extends itself, through {base}.", "Correct its `extends`.")
        chain.append(base)
        service = _merged(services[base], service)
    return service


def _merged(base: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    merged = base | own
    for key in base.keys() & own.keys():
        if key == "environment":
            merged[key] = _as_mapping(base[key]) | _as_mapping(own[key])
        elif key in ADD_UP:
            merged[key] = trees.as_list(base[key]) + trees.as_list(own[key])
        elif isinstance(base[key], dict) and isinstance(own[key], dict):
            merged[key] = _merged(base[key], own[key])
    return merged


def _as_mapping(environment: Any) -> dict[str, str | None]:
    """A name without a value takes that of Compose's own environment."""
    if isinstance(environment, dict):
        return environment
    parts = [str(item).partition("=") for item in environment or ()]
    return {name: value if equals else None for name, equals, value in parts}


def _note_the_build(container: Launch) -> None:
    """Keeps the name of an image that Compose builds, unless it has llama.cpp, which llamarig builds by itself."""
    image = container.image
    command = " ".join(container.words).split()  # with the words of a script for `sh -c`
    if image and (containers.is_another_server(container) or containers.other_server_in(command)):
        container.notes.append(
            f"Compose builds {image}, and llamarig does not. Run `docker compose build` on the host."
        )
        return
    container.image = unknown("build")
    container.notes.append("Its Dockerfile was not read. Import that to see which engine it builds.")
    if image:
        container.notes.append(f"To run the image that Compose has built, write `engine: {{image: '{image}'}}`.")


class _Service:
    def __init__(self, keys: dict[str, Any], found: Found) -> None:
        self._keys = keys
        self._pasted = found.variables
        self._variables = envfile.as_variables(found.variables)
        self._used: set[str] = set()

    def container(self, name: str, named_volumes: Any) -> Launch:
        keys = self._keys
        command = self._words(keys.get("entrypoint")) + self._words(keys.get("command"))
        container = Launch(command, image=self._text(keys.get("image")), name=name)
        container.workdir = self._text(keys.get("working_dir"))
        if "build" in keys:
            _note_the_build(container)
        self._volumes(container, named_volumes)
        self._ports(container)
        self._cards(container)
        self._environment(container)
        container.left_out += self._not_carried()
        return container

    def _text(self, written: Any) -> str:
        return words.interpolate(str(written or ""), self._variables, self._used)

    def _words(self, written: Any) -> list[str]:
        if isinstance(written, list):
            return [self._text(item) for item in written]
        text = self._text(written)
        if script := re.fullmatch(r"""(?s)\s*(\S*sh(?: -\w+)*)\s+(?:'([^']*)'|"((?:\\.|[^"\\])*)")\s*""", text):
            return [*script[1].split(), script[2] or re.sub(r'\\(["\\])', r"\1", script[3] or "")]  # lines and all
        return words.unexpanded(LEFT_FROM_A_SCRIPT.sub(" ", text))

    def _volumes(self, container: Launch, named_volumes: Any) -> None:
        for volume in self._keys.get("volumes") or ():
            is_long = isinstance(volume, dict)
            containers.mount(
                container, {k: self._text(v) for k, v in volume.items()} if is_long else self._text(volume)
            )
        for inside, outside in container.mounts.items():
            if isinstance(named_volumes, dict) and (
                folder := trees.at(named_volumes, outside, "driver_opts", "device")
            ):
                container.mounts[inside] = self._text(folder)

    def _ports(self, container: Launch) -> None:
        for port in trees.as_list(self._keys.get("ports")):
            if isinstance(port, dict):
                port = ":".join(str(port[key]) for key in ("host_ip", "published", "target") if port.get(key))
            containers.publish(container, self._text(port))

    def _cards(self, container: Launch) -> None:
        reserved = trees.at(self._keys, "deploy", "resources", "reservations", "devices")
        for request in (*trees.as_list(reserved), *trees.as_list(self._keys.get("gpus"))):
            if not isinstance(request, dict):  # gpus: all
                continue
            for device in trees.as_list(request.get("device_ids")):
                containers.give_cards(container, self._text(device).removeprefix("nvidia.com/gpu="), "device_ids")
            if "count" in request:
                containers.give_some_cards(container, self._text(request["count"]))
        for device in self._keys.get("devices") or ():
            containers.give_device(container, self._text(device.get("source") if isinstance(device, dict) else device))

    def _environment(self, container: Launch) -> None:
        """Last, when it is known which of the pasted variables only filled in the file."""
        for name, value in _as_mapping(self._keys.get("environment")).items():
            container.env[str(name)] = self._text(f"${{{name}}}" if value is None else value)
        files = trees.as_list(self._keys.get("env_file"))
        if files and self._pasted:
            is_shell = containers.shell_script(container.words)
            given = {name: value for name, value in self._pasted.items() if name not in self._used or is_shell}
            container.env = given | container.env
        else:
            container.notes += [
                envfile.was_not_read(file["path"] if isinstance(file, dict) else file) for file in files
            ]

    def _not_carried(self) -> list[str]:
        keys = {key: value for key, value in self._keys.items() if (key, value) != ("network_mode", "host")}
        left = [key for key in keys if not (CARRIED.fullmatch(key) or NOT_MISSED.fullmatch(key))]
        deploy = keys.get("deploy") or {}
        left += [f"deploy.{key}" for key in deploy if key not in ("resources", "restart_policy")]
        return left + [f"its limit of {key}" for key in trees.at(deploy, "resources", "limits") or ()]
