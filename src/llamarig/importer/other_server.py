"""A container of vLLM or SGLang, as a role."""

import re
from typing import Any

from llamarig.importer import containers, surroundings
from llamarig.importer.paths import Paths
from llamarig.importer.records import UNKNOWN, Launch, has_unknown, shown
from llamarig.importer.report import NO_KEYS, Report

USUAL_PORTS = {"vllm": 8000, "sglang": 30000}
USUAL_IMAGES = {"vllm": "vllm/vllm-openai", "sglang": "lmsysorg/sglang"}
REPOSITORY = re.compile(r"(?:--model(?:-path)?=)?(?P<repository>\w[\w.-]*/(?P<name>[\w.-]+))")


def role(launch: Launch, report: Report) -> tuple[dict[str, Any], list[str]]:
    """With the names of its model, of which the first is to be the service's."""
    command = list(launch.words)
    if _pop_values(command, "--api-key") + _pop_values(command, "--hf-token"):
        report.warn(f"The API key {NO_KEYS}")
    port = "".join(_pop_values(command, "--port")[-1:])
    names = [name for name in _pop_values(command, "--served-model-name", several=True) if not UNKNOWN.search(name)]
    for word in command:
        report.warnings += [f"The input gives no value for {name}; fill it in." for name in UNKNOWN.findall(word)]
    _report_volumes(command, launch, report)
    image = _image(launch, report)
    command = containers.without_its_entry_point(image, command)
    made = {
        "engine": {"image": image},
        "command": [*map(shown, command), "--port", "{port}", "--served-model-name", "{name}"],
    }
    if missing := UNKNOWN.findall(port):
        report.missing += missing
        port = ""
    usual_ports = (USUAL_PORTS[_server(launch)],)
    return made | surroundings.keys(launch, port, usual_ports, report), names or _names_of_the_repository(command)


def _server(launch: Launch) -> str:
    return "sglang" if "sglang" in launch.image + launch.program else "vllm"


def _image(launch: Launch, report: Report) -> str:
    if not has_unknown(launch.image):
        return launch.image
    repository = launch.image.partition(":")[0]
    image = f"{USUAL_IMAGES[_server(launch)] if has_unknown(repository) else repository}:latest"
    report.warn(f"The input does not say which image it runs, so the role has {image}.")
    return image


def _report_volumes(command: list[str], launch: Launch, report: Report) -> None:
    paths = Paths(launch, report)
    for word in command:
        path = word.rpartition("=")[2]
        if path.startswith("/") and (mount := paths.mount_of(path)):
            report.warn(
                f"It reads {shown(path)} from the volume {shown(launch.mounts[mount[0]])}, which a role cannot mount. "
                "Name a model by its repository on the Hub, or add the volume to compose/compose.yml."
            )
    report.left_out += paths.unused_volumes()


def _pop_values(command: list[str], option: str, several: bool = False) -> list[str]:
    """Takes each `--option VALUE` or `--option=VALUE` out of the command."""
    values = []
    at = 0
    while at < len(command):
        name, equals, attached = command[at].partition("=")
        if name.replace("_", "-") != option:
            at += 1
            continue
        del command[at]
        if equals:
            values.append(attached)
            continue
        while at < len(command) and not command[at].startswith("--"):
            values.append(command.pop(at))
            if not several:
                break
    return values


def _names_of_the_repository(command: list[str]) -> list[str]:
    """Its clients asked for the whole of it."""
    found = next(filter(None, map(REPOSITORY.fullmatch, command)), None)
    return [found["name"], found["repository"]] if found else []
