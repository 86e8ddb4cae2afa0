"""Reads a Compose file, its `services` alone, or the body of one service."""

import re
from typing import Any

from llamarig.common.errors import InputError
from llamarig.importer import containers
from llamarig.importer.formats import envfile, trees
from llamarig.importer.records import Launch, ParsedInput, unknown
from llamarig.importer.shell import words
from llamarig.importer.shell.script import Script

KIND = "a Compose file"
COMMAND_KEY = re.compile(r"(?m)^[ \t]*(?:image|command|entrypoint|build|extends)\s*:(?:\s|$)")
# A command that was copied from a script may still have its line continuations and comment lines.
SCRIPT_LEFTOVERS = re.compile(r"\\\s*\n|\\\s+(?=-)|(?m:^[ \t]*#.*$)")
IMPORTED_KEYS = re.compile(
    r"image|command|entrypoint|environment|env_file|volumes|ports|gpus|devices|deploy|working_dir"
)
# These keys are dropped without a warning, since llamarig sets them itself.
IGNORED_KEYS = re.compile(
    r"container_name|hostname|restart|healthcheck|logging|runtime|pull_policy|platform|init|tty|stdin_open|stop_.*"
    r"|expose|ulimits|cap_(add|drop)|security_opt|group_add|ipc|shm_size|read_only|tmpfs|privileged|build|x-.*"
)
APPENDED_KEYS = ("volumes", "ports", "env_file")  # `extends` appends to these lists, and replaces all others


def recognises(text: str) -> bool:
    return bool(COMMAND_KEY.search(text) and trees.TOP_KEY.search(text))


def read(text: str, name: str, parsed: ParsedInput) -> None:
    tree = trees.parse(text, name)
    services = {"": tree} if "image" in tree else tree.get("services") or tree
    if tree.get("include"):
        parsed.warnings.append("The files under `include` were not read. Import each by itself.")
    for service_name, body in services.items():
        if not isinstance(body, dict) or service_name.startswith("x-"):
            continue
        service = _extended(service_name, services, parsed)
        container = _Service(service, parsed).container(str(service_name), tree.get("volumes"))
        if not Script(parsed).read_container(container) and ("image" in service or "build" in service):
            parsed.warnings.append(f"The service {service_name} is not a model server, and was left out.")


def _extended(name: str, services: dict[str, Any], parsed: ParsedInput) -> dict[str, Any]:
    """Returns the service merged with the services that it extends."""
    service = dict(services[name])
    chain = [name]
    while extends := service.pop("extends", None):
        base, file = (extends.get("service"), extends.get("file")) if isinstance(extends, dict) else (extends, None)
        if file or base not in services:
            parsed.warnings.append(f"{name} extends {base}, which is not in this file. Import `docker compose config`.")
            break
        if base in chain:
            raise InputError(f"The service {name} extends itself, through {base}.", "Correct its `extends`.")
        chain.append(base)
        service = _merged(services[base], service)
    return service


def _merged(base: dict[str, Any], override: dict[str, Any]) -> dict[str, Any]:
    merged = base | override
    for key in base.keys() & override.keys():
        if key == "environment":
            merged[key] = _as_mapping(base[key]) | _as_mapping(override[key])
        elif key in APPENDED_KEYS:
            merged[key] = trees.as_list(base[key]) + trees.as_list(override[key])
        elif isinstance(base[key], dict) and isinstance(override[key], dict):
            merged[key] = _merged(base[key], override[key])
    return merged


def _as_mapping(environment: Any) -> dict[str, str | None]:
    """Returns `environment` as a mapping. None marks a name that takes its value from Compose's own environment."""
    if isinstance(environment, dict):
        return environment
    parts = [str(item).partition("=") for item in environment or ()]
    return {name: value if equals else None for name, equals, value in parts}


def _apply_build(container: Launch) -> None:
    """Handles a service with `build`. Its image is kept for vLLM or SGLang, while llamarig builds llama.cpp itself."""
    image = container.image
    command = " ".join(container.words).split()  # with the words of a script for `sh -c`
    if image and (containers.is_vllm_or_sglang(container) or containers.find_other_server(command)):
        container.notes.append(
            f"Compose builds {image}, and llamarig does not. Run `docker compose build` on the host."
        )
        return
    container.image = unknown("build")
    container.notes.append("Its Dockerfile was not read. Import that to see which engine it builds.")
    if image:
        container.notes.append(f"To run the image that Compose has built, write `engine: {{image: '{image}'}}`.")


class _Service:
    """Turns the keys of one Compose service into a container."""

    def __init__(self, keys: dict[str, Any], parsed: ParsedInput) -> None:
        self._keys = keys
        self._pasted_env = parsed.variables
        self._variables = envfile.as_variables(parsed.variables)
        self._used: set[str] = set()

    def container(self, name: str, named_volumes: Any) -> Launch:
        keys = self._keys
        command = self._words(keys.get("entrypoint")) + self._words(keys.get("command"))
        container = Launch(command, image=self._text(keys.get("image")), name=name)
        container.workdir = self._text(keys.get("working_dir"))
        if "build" in keys:
            _apply_build(container)
        self._add_volumes(container, named_volumes)
        self._add_ports(container)
        self._add_gpus(container)
        self._add_environment(container)
        container.left_out += self._left_out_keys()
        return container

    def _text(self, value: Any) -> str:
        return words.interpolate(str(value or ""), self._variables, self._used)

    def _words(self, value: Any) -> list[str]:
        if isinstance(value, list):
            return [self._text(item) for item in value]
        text = self._text(value)
        if script := re.fullmatch(r"""(?s)\s*(\S*sh(?: -\w+)*)\s+(?:'([^']*)'|"((?:\\.|[^"\\])*)")\s*""", text):
            return [*script[1].split(), script[2] or re.sub(r'\\(["\\])', r"\1", script[3] or "")]  # keeps the newlines
        return words.split_unexpanded(SCRIPT_LEFTOVERS.sub(" ", text))

    def _add_volumes(self, container: Launch, named_volumes: Any) -> None:
        for volume in self._keys.get("volumes") or ():
            is_long = isinstance(volume, dict)
            containers.add_mount(
                container, {k: self._text(v) for k, v in volume.items()} if is_long else self._text(volume)
            )
        for target, source in container.mounts.items():
            if isinstance(named_volumes, dict) and (
                folder := trees.get(named_volumes, source, "driver_opts", "device")
            ):
                container.mounts[target] = self._text(folder)

    def _add_ports(self, container: Launch) -> None:
        for port in trees.as_list(self._keys.get("ports")):
            if isinstance(port, dict):
                port = ":".join(str(port[key]) for key in ("host_ip", "published", "target") if port.get(key))
            containers.publish_port(container, self._text(port))

    def _add_gpus(self, container: Launch) -> None:
        reserved = trees.get(self._keys, "deploy", "resources", "reservations", "devices")
        for request in (*trees.as_list(reserved), *trees.as_list(self._keys.get("gpus"))):
            if not isinstance(request, dict):  # gpus: all
                continue
            for device in trees.as_list(request.get("device_ids")):
                containers.add_gpus(container, self._text(device).removeprefix("nvidia.com/gpu="), "device_ids")
            if "count" in request:
                containers.note_gpu_count(container, self._text(request["count"]))
        for device in self._keys.get("devices") or ():
            containers.add_device(container, self._text(device.get("source") if isinstance(device, dict) else device))

    def _add_environment(self, container: Launch) -> None:
        """Sets the container's environment. Call it last, to leave out pasted variables that were only interpolated."""
        for name, value in _as_mapping(self._keys.get("environment")).items():
            container.env[str(name)] = self._text(f"${{{name}}}" if value is None else value)
        files = trees.as_list(self._keys.get("env_file"))
        if files and self._pasted_env:
            is_shell = containers.shell_script(container.words)
            from_env_file = {
                name: value for name, value in self._pasted_env.items() if name not in self._used or is_shell
            }
            container.env = from_env_file | container.env
        else:
            container.notes += [
                envfile.not_read_warning(file["path"] if isinstance(file, dict) else file) for file in files
            ]

    def _left_out_keys(self) -> list[str]:
        keys = {key: value for key, value in self._keys.items() if (key, value) != ("network_mode", "host")}
        left_out = [key for key in keys if not (IMPORTED_KEYS.fullmatch(key) or IGNORED_KEYS.fullmatch(key))]
        deploy = keys.get("deploy") or {}
        left_out += [f"deploy.{key}" for key in deploy if key not in ("resources", "restart_policy")]
        return left_out + [f"its limit of {key}" for key in trees.get(deploy, "resources", "limits") or ()]
