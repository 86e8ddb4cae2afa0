"""`docker run`, and a service of a Compose file."""

import re
from typing import Any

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


def from_run(command: list[str], variables: words.Variables) -> Launch | None:
    at = next(
        (at for at, word in enumerate(command) if word in ("docker", "podman") or word.endswith("/docker")),
        len(command),
    )
    if "run" not in command[at + 1 : at + 3]:
        return None
    launch, rest = Launch([]), command[command.index("run", at) + 1 :]
    while rest and rest[0].startswith("-"):
        option, equals, value = rest.pop(0).partition("=")
        if not (equals or option in SWITCHES or re.fullmatch(r"-[ditP]+", option)) and rest:
            value = rest.pop(0)
        if option in ("-e", "--env"):
            name, given, text = value.partition("=")
            launch.env[name] = text if given else " ".join(variables.get(name, []))
        elif option in ("-v", "--volume", "--mount"):
            launch.mounts |= _mount(
                dict(part.partition("=")[::2] for part in value.split(",")) if option == "--mount" else value
            )
        elif option == "--gpus" and (devices := re.search(r"device=([\d,]+)", value)):
            launch.env["CUDA_VISIBLE_DEVICES"] = devices[1]
    return _finished(launch, rest[0], rest[1:]) if rest else None


def from_service(name: str, service: dict[str, Any], variables: words.Variables) -> Launch | None:
    def listed(value: Any) -> list[str]:
        if isinstance(value, list):
            return [words.interpolate(str(item), variables) for item in value]
        text = re.sub(r"\\\s*\n|\\\s+(?=-)|(?m:^\s*#.*$)", " ", words.interpolate(value or "", variables))
        return [word for command in words.commands(text.replace("$", "$$"), {}, "systemd") for word in command]

    environment = service.get("environment") or {}
    pairs = (
        environment.items()
        if isinstance(environment, dict)
        else (str(item).partition("=")[::2] for item in environment)
    )
    launch = Launch([], {str(key): words.interpolate(value or "", variables) for key, value in pairs}, name=str(name))
    for volume in service.get("volumes") or ():
        launch.mounts |= _mount(volume if isinstance(volume, dict) else words.interpolate(volume, variables))
    command = listed(service.get("entrypoint")) + listed(service.get("command"))
    if len(command) == 3 and command[0].endswith("sh"):
        command = max(
            words.commands(
                re.sub(r"\\?\n", " ", command[2]), {key: [value] for key, value in launch.env.items()}, "sh"
            ),
            key=len,
            default=[],
        )
    return _finished(launch, words.interpolate(service.get("image") or "", variables), command)


def _finished(launch: Launch, image: str, command: list[str]) -> Launch | None:
    evidence = [image, *command[:2], *launch.env]
    if not any(SERVERS.search(word.replace("ollama", "").replace("OLLAMA", "")) for word in evidence) and not any(
        ".gguf" in word for word in command
    ):
        return None
    first_flag = next((at for at, word in enumerate(command) if word.startswith("-")), len(command))
    own = command if re.search("vllm|sglang", image) else [word for word in command[first_flag:] if word != "--server"]
    launch.image, launch.words = image, own
    return launch


def _mount(volume: str | dict[str, Any]) -> dict[str, str]:
    if isinstance(volume, dict):
        source, target = (
            next((str(volume[key]) for key in keys if key in volume), "")
            for keys in (("source", "src"), ("target", "dst", "destination"))
        )
        return {target: source} if target else {}
    found = re.fullmatch(r"(.+?):(/[^:]*)(?::[\w,]+)?", volume)
    return {found[2]: found[1]} if found else {}
