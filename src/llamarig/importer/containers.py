"""`docker run`, and a service of a Compose file."""

import itertools
import re
from typing import Any

from llamarig.config.validation import assignments
from llamarig.importer import words
from llamarig.importer.found import Launch

SWITCHES = (
    "--rm",
    "--detach",
    "--interactive",
    "--tty",
    "--init",
    "--privileged",
    "--read-only",
    "--no-healthcheck",
    "--publish-all",
)
SERVERS = re.compile(r"llama|vllm|sglang", re.IGNORECASE)
NOT_LLAMA_SERVER = re.compile(r"vllm|sglang")  # in an image's name
SHORT_SWITCHES = re.compile(r"-[ditP]+")
SHORT_VOLUME = re.compile(r"(?P<source>.+?):(?P<target>/[^:]*)(?::[\w,]+)?")
# What is not part of a Compose command that was copied from a script: continuations, and lines of comment.
LEFT_FROM_A_SCRIPT = re.compile(r"\\\s*\n|\\\s+(?=-)|(?m:^\s*#.*$)")


def from_run(command: list[str], variables: words.Variables) -> Launch | None:
    rest = _after_run(command)
    launch = Launch([])
    while rest and rest[0].startswith("-"):
        option, equals, value = rest.pop(0).partition("=")
        is_switch = option in SWITCHES or SHORT_SWITCHES.fullmatch(option)
        if rest and not equals and not is_switch:
            value = rest.pop(0)
        if option in ("-e", "--env"):
            name, given, text = value.partition("=")
            launch.env[name] = text if given else " ".join(variables.get(name, []))
        elif option in ("-v", "--volume"):
            launch.mounts |= _short_mount(value)
        elif option == "--mount":
            launch.mounts |= _long_mount(assignments(value.split(",")))
        elif option == "--gpus" and (devices := re.search(r"device=([\d,]+)", value)):
            launch.env["CUDA_VISIBLE_DEVICES"] = devices[1]
    if not rest:
        return None
    image, *arguments = rest
    return _finished(launch, image, arguments)


def _after_run(command: list[str]) -> list[str]:
    """What follows `docker run` or `docker container run`; nothing for another command."""
    for at, word in enumerate(command):
        if word in ("docker", "podman") or word.endswith("/docker"):
            rest = command[at + 1 :]
            return rest[rest.index("run") + 1 :] if "run" in rest[:2] else []
    return []


def from_service(name: str, service: dict[str, Any]) -> Launch | None:
    environment = service.get("environment") or {}
    if not isinstance(environment, dict):
        environment = assignments(environment)
    env = {str(key): words.interpolate(value or "") for key, value in environment.items()}
    launch = Launch([], env, name=str(name))
    for volume in service.get("volumes") or ():
        if isinstance(volume, dict):
            launch.mounts |= _long_mount(volume)
        else:
            launch.mounts |= _short_mount(words.interpolate(volume))
    command = _words_of(service.get("entrypoint")) + _words_of(service.get("command"))
    if len(command) == 3 and command[0].endswith("sh"):  # sh -c SCRIPT
        command = _longest_command(command[2], env)
    return _finished(launch, words.interpolate(service.get("image") or ""), command)


def _words_of(written: Any) -> list[str]:
    """Of a service's `command` or `entrypoint`."""
    if isinstance(written, list):
        return [words.interpolate(str(item)) for item in written]
    return words.unexpanded(LEFT_FROM_A_SCRIPT.sub(" ", words.interpolate(written or "")))


def _longest_command(script: str, env: dict[str, str]) -> list[str]:
    one_line = re.sub(r"\\?\n", " ", script)
    variables = {name: [value] for name, value in env.items()}
    return max(words.commands(one_line, variables, "sh"), key=len, default=[])


def _finished(launch: Launch, image: str, command: list[str]) -> Launch | None:
    if not _serves_a_model(image, command, launch.env):
        return None
    launch.image = image
    if NOT_LLAMA_SERVER.search(image):
        launch.words = command
    else:
        from_first_flag = itertools.dropwhile(lambda word: not word.startswith("-"), command)
        launch.words = [word for word in from_first_flag if word != "--server"]
    return launch


def _serves_a_model(image: str, command: list[str], env: dict[str, str]) -> bool:
    evidence = [word.replace("ollama", "").replace("OLLAMA", "") for word in (image, *command[:2], *env)]
    return any(SERVERS.search(word) for word in evidence) or any(".gguf" in word for word in command)


def _short_mount(volume: str) -> dict[str, str]:
    found = SHORT_VOLUME.fullmatch(volume)
    return {found["target"]: found["source"]} if found else {}


def _long_mount(volume: dict[str, Any]) -> dict[str, str]:
    def first_of(*keys: str) -> str:
        return next((str(volume[key]) for key in keys if key in volume), "")

    target = first_of("target", "dst", "destination")
    return {target: first_of("source", "src")} if target else {}
