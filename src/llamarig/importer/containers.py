"""Helpers for what `docker run`, Compose, Quadlet and Kubernetes all describe: a container and the server in it."""

import dataclasses
import itertools
import posixpath
import re
from typing import Any

from llamarig.importer import arguments, common_keys, python_server
from llamarig.importer.records import SINGLE_BINARY, UNKNOWN, Launch
from llamarig.protocol.foreign import SERVE_COMMANDS

SERVERS = re.compile(r"llama|vllm|sglang", re.IGNORECASE)
NOT_LLAMA_SERVER = re.compile(r"vllm|sglang")  # in an image's name
OTHER_SERVER_COMMAND = re.compile(
    r"(?:\S*/)?(?:python[\d.]* (?:-u )?-m )?(?P<name>vllm|sglang)(?: serve|\.\S*server)(?!\S)"
)
IMAGE_WITH_VLLM_ENTRY_POINT = "vllm-openai"  # in an image's name
SHORT_VOLUME = re.compile(r"(?P<source>.+?):(?P<target>/[^:]*)(?::[\w,]+)?")
SHORT_PORT = re.compile(r"(?:(?P<address>.*):)?(?P<outer>[^:]*):(?P<inner>[^:/]+)(?:/\w+)?")
PORT = re.compile(r"\d{1,5}")


def is_vllm_or_sglang(launch: Launch) -> bool:
    """Returns whether the launch runs vLLM or SGLang."""
    return bool(NOT_LLAMA_SERVER.search(launch.image) or NOT_LLAMA_SERVER.fullmatch(launch.program))


def find_other_server(command: list[str]) -> tuple[int, str] | None:
    """Returns the index at which the command starts vLLM or SGLang, and that server's name."""
    for index in range(len(command)):
        if match := OTHER_SERVER_COMMAND.match(" ".join(command[index : index + 4])):
            return index, match["name"]
    return None


def runs_another_tool(command: list[str]) -> bool:
    """Returns whether the command is `llama cli`, `llama bench` or any other subcommand that does not serve."""
    match command[1:] if command[:1] == ["exec"] else command:
        case [program, tool, *_] if SINGLE_BINARY.fullmatch(program):
            return bool(re.fullmatch(r"[a-z][a-z-]*", tool)) and tool not in SERVE_COMMANDS
    return False


def shell_script(command: list[str]) -> tuple[str, list[str]] | None:
    """Returns the script and the arguments of `sh -c SCRIPT NAME ARGUMENTS`, or None for another command."""
    for index, word in enumerate(command):
        if re.fullmatch(r"(ba|da|a|z)?sh", posixpath.basename(word)):
            options = list(
                itertools.takewhile(lambda arg: arg.startswith("-") or arg == "pipefail", command[index + 1 :])
            )
            rest = command[index + 1 + len(options) :]
            if rest and any(re.fullmatch(r"-\w*c\w*", option) for option in options):
                is_quoted = len(rest[0].split()) > 1  # a single word means that the script's quotes were lost
                return (rest[0], rest[2:]) if is_quoted else (" ".join(rest), [])
    return None


def as_server_launch(container: Launch) -> Launch | None:
    """Returns the container with only the server's arguments as its words, or None if it runs no model server."""
    command = container.words
    if other := find_other_server(command):
        index, program = other
        return dataclasses.replace(container, program=program, words=command[index:])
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
    if words[:1] == ["--server"] or (
        words[:1] == ["-s"] and "full" in container.image
    ):  # this flag only selects the tool
        del words[0]
    return dataclasses.replace(container, words=words)


def without_entry_point(image: str, command: list[str]) -> list[str]:
    """Drops `vllm serve` from the command if the image's entry point has it, since a role cannot change that."""
    match = OTHER_SERVER_COMMAND.match(" ".join(command))
    return command[len(match[0].split()) :] if match and IMAGE_WITH_VLLM_ENTRY_POINT in image else command


def _serves_a_model(container: Launch) -> bool:
    clues = (container.image, *container.words[:2], *filter(arguments.flag_of, container.env))
    if any(SERVERS.search(re.sub("(?i)ollama", "", clue)) for clue in clues):
        return True
    return any(".gguf" in word or word in ("-hf", "--hf-repo", "--models-preset") for word in container.words)


def add_mount(container: Launch, volume: str | dict[str, Any]) -> None:
    """Records a volume, given as SOURCE:TARGET or as a mapping."""
    if isinstance(volume, str):
        if match := SHORT_VOLUME.fullmatch(volume):
            container.mounts[match["target"]] = match["source"]
        return
    source = next((str(volume[key]) for key in ("source", "src") if key in volume), "")
    target = next((str(volume[key]) for key in ("target", "dst", "destination") if key in volume), "")
    if source and target:
        container.mounts[target] = source


def publish_port(container: Launch, ports: str) -> None:
    """Records a published port, given as [ADDRESS:]HOST_PORT:CONTAINER_PORT."""
    match = SHORT_PORT.fullmatch(ports)
    if not match:  # Docker chooses the port
        return
    if PORT.fullmatch(match["outer"]) and PORT.fullmatch(match["inner"]):
        container.published.setdefault(int(match["inner"]), int(match["outer"]))
    elif missing := UNKNOWN.findall(ports):
        container.left_out.append(f"the published port, for which {missing[0]} has no value")
    else:
        container.left_out.append(f"the published ports {ports}")
    if match["address"] and match["address"] not in ("0.0.0.0", "[::]"):
        container.notes.append(f"Its port was published on {match['address']} only. Use rig_bind.")


def add_gpus(container: Launch, devices: str, setting: str) -> None:
    """Records the GPUs that the container is given, such as `0,1` or `all`. A warning calls the option `setting`."""
    indexes = common_keys.parse_gpu_indexes(devices)
    if indexes is not None:
        container.gpus = [*(container.gpus or []), *indexes]
    elif devices != "all":
        container.notes.append(common_keys.unnumbered_gpus_warning(setting))


def note_gpu_count(container: Launch, count: str) -> None:
    """Adds a note if the container is given a number of GPUs, since a role can only choose them by index."""
    if count not in ("all", "-1"):
        container.notes.append(f"It was given {count} of the cards, and the role takes them all. Choose with `gpus`.")


def add_device(container: Launch, device: str) -> None:
    """Records a device as a choice of GPU or backend, or as left out."""
    path = device.lstrip("-").partition(":")[0]
    if path.startswith("nvidia.com/gpu="):
        add_gpus(container, path.partition("=")[2], "Its device")
    elif card := re.fullmatch(r"/dev/nvidia(\d{1,3})", path):
        add_gpus(container, card[1], "Its device")
    elif path == "/dev/kfd":
        container.backend = "rocm"
    elif path.startswith("/dev/dri"):
        container.backend = container.backend or "vulkan"
        if path.rstrip("/") != "/dev/dri":
            container.left_out.append(f"the choice of {path}")
    elif not path.startswith("/dev/nvidia"):
        container.left_out.append(f"the device {path}")
