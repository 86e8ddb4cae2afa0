"""What `docker run`, Compose, Quadlet and Kubernetes have in common: a container, and the server in it."""

import dataclasses
import itertools
import posixpath
import re
from typing import Any

from llamarig.importer import arguments, python_server, surroundings
from llamarig.importer.records import SINGLE_BINARY, UNKNOWN, Launch
from llamarig.protocol.foreign import SERVE_COMMANDS

SERVERS = re.compile(r"llama|vllm|sglang", re.IGNORECASE)
NOT_LLAMA_SERVER = re.compile(r"vllm|sglang")  # in an image's name
OTHER_PROGRAMS = re.compile(r"(?:\S*/)?(?:python[\d.]* (?:-u )?-m )?(?P<name>vllm|sglang)(?: serve|\.\S*server)(?!\S)")
STARTS_VLLM_ITSELF = "vllm-openai"  # in an image's name
SHORT_VOLUME = re.compile(r"(?P<source>.+?):(?P<target>/[^:]*)(?::[\w,]+)?")
SHORT_PORT = re.compile(r"(?:(?P<address>.*):)?(?P<outer>[^:]*):(?P<inner>[^:/]+)(?:/\w+)?")
PORT = re.compile(r"\d{1,5}")


def is_another_server(launch: Launch) -> bool:
    return bool(NOT_LLAMA_SERVER.search(launch.image) or NOT_LLAMA_SERVER.fullmatch(launch.program))


def other_server_in(command: list[str]) -> tuple[int, str] | None:
    """Where vLLM or SGLang is started, and which."""
    for at in range(len(command)):
        if found := OTHER_PROGRAMS.match(" ".join(command[at : at + 4])):
            return at, found["name"]
    return None


def runs_another_tool(command: list[str]) -> bool:
    """Tells `llama cli`, `llama bench` and the like from `llama serve`."""
    match command[1:] if command[:1] == ["exec"] else command:
        case [program, tool, *_] if SINGLE_BINARY.fullmatch(program):
            return bool(re.fullmatch(r"[a-z][a-z-]*", tool)) and tool not in SERVE_COMMANDS
    return False


def shell_script(command: list[str]) -> tuple[str, list[str]] | None:
    """The script of `sh -c SCRIPT NAME ARGUMENTS`, and its arguments."""
    for at, word in enumerate(command):
        if re.fullmatch(r"(ba|da|a|z)?sh", posixpath.basename(word)):
            options = list(
                itertools.takewhile(lambda each: each.startswith("-") or each == "pipefail", command[at + 1 :])
            )
            rest = command[at + 1 + len(options) :]
            if rest and any(re.fullmatch(r"-\w*c\w*", option) for option in options):
                is_whole = len(rest[0].split()) > 1  # or else its quotes were lost
                return (rest[0], rest[2:]) if is_whole else (" ".join(rest), [])
    return None


def as_a_server(container: Launch) -> Launch | None:
    """With the server's own arguments for its words."""
    command = container.words
    if other := other_server_in(command):
        at, program = other
        return dataclasses.replace(container, program=program, words=command[at:])
    if python_server.MODULE in command:
        return python_server.as_llama_server(container, command[command.index(python_server.MODULE) + 1 :])
    if python_server.IMAGE in container.image:
        return python_server.as_llama_server(container, [])
    if runs_another_tool(command) or not _serves_a_model(container):
        return None
    if NOT_LLAMA_SERVER.search(container.image):
        return container
    from_first_flag = itertools.dropwhile(lambda word: not word.startswith("-") or word == "--", command)
    words = list(from_first_flag)
    if words[:1] == ["--server"] or (words[:1] == ["-s"] and "full" in container.image):  # for that image's dispatcher
        del words[0]
    return dataclasses.replace(container, words=words)


def without_its_entry_point(image: str, command: list[str]) -> list[str]:
    """A role gives an image its arguments, and cannot change its entry point."""
    found = OTHER_PROGRAMS.match(" ".join(command))
    return command[len(found[0].split()) :] if found and STARTS_VLLM_ITSELF in image else command


def _serves_a_model(container: Launch) -> bool:
    clues = (container.image, *container.words[:2], *filter(arguments.flag_of, container.env))
    if any(SERVERS.search(re.sub("(?i)ollama", "", clue)) for clue in clues):
        return True
    return any(".gguf" in word or word in ("-hf", "--hf-repo", "--models-preset") for word in container.words)


def mount(container: Launch, volume: str | dict[str, Any]) -> None:
    """From SOURCE:TARGET, or from a mapping."""
    if isinstance(volume, str):
        if found := SHORT_VOLUME.fullmatch(volume):
            container.mounts[found["target"]] = found["source"]
        return
    source = next((str(volume[key]) for key in ("source", "src") if key in volume), "")
    target = next((str(volume[key]) for key in ("target", "dst", "destination") if key in volume), "")
    if source and target:
        container.mounts[target] = source


def publish(container: Launch, ports: str) -> None:
    """From ADDRESS:OUTER:INNER, or its end."""
    found = SHORT_PORT.fullmatch(ports)
    if not found:  # Docker chooses the port
        return
    if PORT.fullmatch(found["outer"]) and PORT.fullmatch(found["inner"]):
        container.published.setdefault(int(found["inner"]), int(found["outer"]))
    elif missing := UNKNOWN.findall(ports):
        container.left_out.append(f"the published port, for which {missing[0]} has no value")
    else:
        container.left_out.append(f"the published ports {ports}")
    if found["address"] and found["address"] not in ("0.0.0.0", "[::]"):
        container.notes.append(f"Its port was published on {found['address']} only. Use rig_bind.")


def give_cards(container: Launch, named: str, setting: str) -> None:
    """From 0,1 or `all`."""
    indexes = surroundings.indexes(named)
    if indexes is not None:
        container.gpus = [*(container.gpus or []), *indexes]
    elif named != "all":
        container.notes.append(surroundings.not_by_number(setting))


def give_some_cards(container: Launch, count: str) -> None:
    if count not in ("all", "-1"):
        container.notes.append(f"It was given {count} of the cards, and the role takes them all. Choose with `gpus`.")


def give_device(container: Launch, device: str) -> None:
    path = device.lstrip("-").partition(":")[0]
    if path.startswith("nvidia.com/gpu="):
        give_cards(container, path.partition("=")[2], "Its device")
    elif card := re.fullmatch(r"/dev/nvidia(\d{1,3})", path):
        give_cards(container, card[1], "Its device")
    elif path == "/dev/kfd":
        container.backend = "rocm"
    elif path.startswith("/dev/dri"):
        container.backend = container.backend or "vulkan"
        if path.rstrip("/") != "/dev/dri":
            container.left_out.append(f"the choice of {path}")
    elif not path.startswith("/dev/nvidia"):
        container.left_out.append(f"the device {path}")
