"""`docker run` and `podman run`."""

import collections
import json
import posixpath
import re
from collections.abc import Iterator

from llamarig.config.validation import assignments
from llamarig.importer import containers
from llamarig.importer.records import UNKNOWN, Launch, unknown
from llamarig.importer.shell import words

# All that take no value, by Docker's --help and Podman's manual.
SWITCH = re.compile(
    r"--(rmi?|detach|interactive|tty|init|privileged|read-only(-tmpfs)?|no-(healthcheck|hosts|hostname)|publish-all"
    r"|quiet|replace|oom-kill-disable|sig-proxy|disable-content-trust|use-api-socket|env-host|http-proxy|passwd"
    r"|rootfs|tls-verify|unsetenv-all)"
)
SHORT_OPTIONS = re.compile(r"-[ditPq]*(?P<letter>[a-zA-Z]?)=?(?P<value>.*)", re.DOTALL)
LONG_NAMES = {"e": "env", "v": "volume", "p": "publish", "w": "workdir", "u": "user", "m": "memory", "l": "label"}
# llamarig settles these itself.
NOT_MISSED = re.compile(
    r"name|h|hostname|restart|pull|platform|runtime|ipc|shm-size|ulimit|cap-(add|drop)|security-opt|group-add|expose"
    r"|tmpfs|(health|log|stop)-.*|sdnotify|cgroups|cidfile"
)
A_SERVERS_IMAGE = re.compile(r"\w[\w./-]*/[\w.-]*(llama|vllm|sglang)[a-z\d_.-]*:[\w.-]+")
ONLY_DOCKERS = ("-p", "-v", "-e", "--name", "--rm", "--gpus", "--network", "--env", "--volume", "--publish")


def read(command: list[str], variables: words.Variables) -> Launch | None:
    """A container, whose words are its entry point and its command."""
    rest = collections.deque(_after_run(command))
    container = Launch([])
    for option, value in options(rest):
        take(container, option, value, variables)
    if not rest:
        return None
    container.image = rest.popleft()
    container.words += rest
    return container


def options(rest: collections.deque[str]) -> Iterator[tuple[str, str]]:
    """Takes them from the front. Each comes by its long name, and switches are passed over."""
    while rest and (rest[0].startswith("-") or _stands_for_options(rest)):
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


def take(container: Launch, option: str, value: str, variables: words.Variables) -> None:
    if option == "env":
        name, given, text = value.partition("=")
        container.env[name] = text if given else " ".join(variables.get(name, [unknown(name)]))
    elif option == "env-file":
        container.notes.append(f"{value} was not read. Give its lines with -e, if it sets anything.")
    elif option == "volume":
        containers.mount(container, value)
    elif option == "mount":
        containers.mount(container, assignments(value.split(",")))
    elif option == "publish":
        containers.publish(container, value)
    elif option == "device":
        containers.give_device(container, value)
    elif option == "gpus":
        _gpus(container, value.strip("\"'"))
    elif option == "entrypoint":
        container.words = _entry_point(value)
    elif option == "workdir":
        container.workdir = value
    elif option in ("network", "net") and value in ("host", "bridge"):
        return
    elif not NOT_MISSED.fullmatch(option):
        container.left_out.append(option if UNKNOWN.match(option) else f"--{option}")


def _after_run(command: list[str]) -> list[str]:
    """What follows `docker run` or `docker container create`; nothing for another command."""
    for at, word in enumerate(command):
        if posixpath.basename(word).removesuffix(".exe") in ("docker", "podman", "nerdctl"):
            rest = command[at + 1 :]
            if rest[:1] == ["container"]:
                del rest[0]
            return rest[1:] if rest[:1] in (["run"], ["create"]) else []
    return []


def _stands_for_options(rest: collections.deque[str]) -> bool:
    """A variable without a value, where the image cannot be."""
    if len(rest) < 2 or not UNKNOWN.fullmatch(rest[0]):
        return False
    following = rest[1]
    return bool(following in ONLY_DOCKERS or UNKNOWN.fullmatch(following) or any(map(A_SERVERS_IMAGE.fullmatch, rest)))


def _gpus(container: Launch, value: str) -> None:
    if devices := re.search(r"device=(.*?)(?:,\w+=|$)", value):
        containers.give_cards(container, devices[1], "--gpus")
    elif count := re.match(r"(?:count=)?(\d+)", value):
        containers.give_some_cards(container, count[1])


def _entry_point(value: str) -> list[str]:
    """Podman takes a list in JSON too."""
    try:
        return [str(word) for word in json.loads(value)] if value.startswith("[") else [value]
    except (ValueError, RecursionError):
        return [value]
