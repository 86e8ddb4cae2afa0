"""Turns a container of vLLM or SGLang into a role."""

import re
from typing import Any

from llamarig.importer import common_keys, containers
from llamarig.importer.paths import Paths
from llamarig.importer.records import SECRET_LEFT_OUT, UNKNOWN, Launch, Report, for_display, has_unknown

USUAL_PORTS = {"vllm": 8000, "sglang": 30000}
DEFAULT_IMAGES = {"vllm": "vllm/vllm-openai", "sglang": "lmsysorg/sglang"}
REPOSITORY = re.compile(r"(?:--model(?:-path)?=)?(?P<repository>\w[\w.-]*/(?P<name>[\w.-]+))")


def to_role(launch: Launch, report: Report) -> tuple[dict[str, Any], list[str]]:
    """Returns the role and its model's names, the first of which names the service."""
    command = list(launch.words)
    if _pop_values(command, "--api-key") + _pop_values(command, "--hf-token"):
        report.warn(f"The API key {SECRET_LEFT_OUT}")
    port = "".join(_pop_values(command, "--port")[-1:])
    names = [name for name in _pop_values(command, "--served-model-name", several=True) if not UNKNOWN.search(name)]
    for word in command:
        report.warnings += [f"The input gives no value for {name}; fill it in." for name in UNKNOWN.findall(word)]
    _report_volumes(command, launch, report)
    image = _image(launch, report)
    command = containers.without_entry_point(image, command)
    keys = {
        "engine": {"image": image},
        "command": [*map(for_display, command), "--port", "{port}", "--served-model-name", "{name}"],
    }
    if missing := UNKNOWN.findall(port):
        report.missing += missing
        port = ""
    usual_ports = (USUAL_PORTS[_server(launch)],)
    return keys | common_keys.for_launch(launch, port, usual_ports, report), names or _repository_names(command)


def _server(launch: Launch) -> str:
    return "sglang" if "sglang" in launch.image + launch.program else "vllm"


def _image(launch: Launch, report: Report) -> str:
    if not has_unknown(launch.image):
        return launch.image
    repository = launch.image.partition(":")[0]
    image = f"{DEFAULT_IMAGES[_server(launch)] if has_unknown(repository) else repository}:latest"
    report.warn(f"The input does not say which image it runs, so the role has {image}.")
    return image


def _report_volumes(command: list[str], launch: Launch, report: Report) -> None:
    paths = Paths(launch, report)
    for word in command:
        path = word.rpartition("=")[2]
        if path.startswith("/") and (mount := paths.mount_of(path)):
            report.warn(
                f"It reads {for_display(path)} from the volume {for_display(launch.mounts[mount[0]])}, "
                "which a role cannot mount. "
                "Name a model by its repository on the Hub, or add the volume to compose/compose.yml."
            )
    report.left_out += paths.unused_volumes()


def _pop_values(command: list[str], option: str, several: bool = False) -> list[str]:
    """Removes each `--option VALUE` or `--option=VALUE` from the command, and returns the values."""
    values = []
    index = 0
    while index < len(command):
        name, equals, attached = command[index].partition("=")
        if name.replace("_", "-") != option:
            index += 1
            continue
        del command[index]
        if equals:
            values.append(attached)
            continue
        while index < len(command) and not command[index].startswith("--"):
            values.append(command.pop(index))
            if not several:
                break
    return values


def _repository_names(command: list[str]) -> list[str]:
    """Returns the short and the full name of the model's repository. The server's clients asked for the full one."""
    match = next(filter(None, map(REPOSITORY.fullmatch, command)), None)
    return [match["name"], match["repository"]] if match else []
