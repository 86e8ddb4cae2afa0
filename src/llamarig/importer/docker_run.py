"""Reads `docker run` and `podman run` commands."""

import collections
import json
import posixpath
import re
from collections.abc import Iterator

from llamarig.config.validation import assignments
from llamarig.importer import containers
from llamarig.importer.records import UNKNOWN, Launch, unknown
from llamarig.importer.shell import words

# These options take no value, according to Docker's --help and Podman's manual.
SWITCH = re.compile(
    r"--(rmi?|detach|interactive|tty|init|privileged|read-only(-tmpfs)?|no-(healthcheck|hosts|hostname)|publish-all"
    r"|quiet|replace|oom-kill-disable|sig-proxy|disable-content-trust|use-api-socket|env-host|http-proxy|passwd"
    r"|rootfs|tls-verify|unsetenv-all)"
)
SHORT_OPTIONS = re.compile(r"-[ditPq]*(?P<letter>[a-zA-Z]?)=?(?P<value>.*)", re.DOTALL)
LONG_NAMES = {"e": "env", "v": "volume", "p": "publish", "w": "workdir", "u": "user", "m": "memory", "l": "label"}
# These options are dropped without a warning, since llamarig sets them itself.
IGNORED_OPTIONS = re.compile(
    r"name|h|hostname|restart|pull|platform|runtime|ipc|shm-size|ulimit|cap-(add|drop)|security-opt|group-add|expose"
    r"|tmpfs|(health|log|stop)-.*|sdnotify|cgroups|cidfile"
)
SERVER_IMAGE = re.compile(r"\w[\w./-]*/[\w.-]*(llama|vllm|sglang)[a-z\d_.-]*:[\w.-]+")
DOCKER_ONLY_OPTIONS = ("-p", "-v", "-e", "--name", "--rm", "--gpus", "--network", "--env", "--volume", "--publish")


def read(command: list[str], variables: words.Variables) -> Launch | None:
    """Returns the container that the command runs, if any.

    Its words are the entry point and the container's command.
    """
    rest = collections.deque(_after_run(command))
    container = Launch([])
    for option, value in pop_options(rest):
        apply_option(container, option, value, variables)
    if not rest:
        return None
    container.image = rest.popleft()
    container.words += rest
    return container


def pop_options(rest: collections.deque[str]) -> Iterator[tuple[str, str]]:
    """Pops the options off the front of `rest`, and yields each one's long name and value. Switches are skipped."""
    while rest and (rest[0].startswith("-") or _starts_with_unknown_options(rest)):
        word = rest.popleft()
        if SWITCH.fullmatch(word.partition("=")[0]):
            continue
        if word.startswith("--"):
            name, has_value, value = word[2:].partition("=")
        elif short := SHORT_OPTIONS.fullmatch(word):
            name, has_value, value = LONG_NAMES.get(short["letter"], short["letter"]), short["value"], short["value"]
        else:
            yield word, ""
            continue
        if name and not has_value and rest and not rest[0].startswith("--"):
            value = rest.popleft()
        if name:
            yield name, value


def apply_option(container: Launch, option: str, value: str, variables: words.Variables) -> None:
    """Applies one option of `docker run`, given by its long name, to the container."""
    if option == "env":
        name, equals, text = value.partition("=")
        container.env[name] = text if equals else " ".join(variables.get(name, [unknown(name)]))
    elif option == "env-file":
        container.notes.append(f"{value} was not read. Give its lines with -e, if it sets anything.")
    elif option == "volume":
        containers.add_mount(container, value)
    elif option == "mount":
        containers.add_mount(container, assignments(value.split(",")))
    elif option == "publish":
        containers.publish_port(container, value)
    elif option == "device":
        containers.add_device(container, value)
    elif option == "gpus":
        _apply_gpus(container, value.strip("\"'"))
    elif option == "entrypoint":
        container.words = _entry_point(value)
    elif option == "workdir":
        container.workdir = value
    elif option in ("network", "net") and value in ("host", "bridge"):
        return
    elif not IGNORED_OPTIONS.fullmatch(option):
        container.left_out.append(option if UNKNOWN.match(option) else f"--{option}")


def _after_run(command: list[str]) -> list[str]:
    """Returns the words after `docker run` or `docker container create`, or [] for another command."""
    for index, word in enumerate(command):
        if posixpath.basename(word).removesuffix(".exe") in ("docker", "podman", "nerdctl"):
            rest = command[index + 1 :]
            if rest[:1] == ["container"]:
                del rest[0]
            return rest[1:] if rest[:1] in (["run"], ["create"]) else []
    return []


def _starts_with_unknown_options(rest: collections.deque[str]) -> bool:
    """Returns whether the first word is an unknown value that cannot be the image, and so must hold options."""
    if len(rest) < 2 or not UNKNOWN.fullmatch(rest[0]):
        return False
    following = rest[1]
    return bool(
        following in DOCKER_ONLY_OPTIONS or UNKNOWN.fullmatch(following) or any(map(SERVER_IMAGE.fullmatch, rest))
    )


def _apply_gpus(container: Launch, value: str) -> None:
    if devices := re.search(r"device=(.*?)(?:,\w+=|$)", value):
        containers.add_gpus(container, devices[1], "--gpus")
    elif count := re.match(r"(?:count=)?(\d+)", value):
        containers.note_gpu_count(container, count[1])


def _entry_point(value: str) -> list[str]:
    """Returns the words of --entrypoint, for which Podman also accepts a JSON list."""
    try:
        return [str(word) for word in json.loads(value)] if value.startswith("[") else [value]
    except (ValueError, RecursionError):
        return [value]
