"""The host's Docker client.

Most calls go to the daemon's socket, since the watchdog asks often and the `docker` command costs 30 ms a time.
"""

import contextlib
import datetime
import grp
import http.client
import json
import os
import pwd
import re
import shlex
import shutil
import signal
import socket
import sys
import time
import urllib.parse
from pathlib import Path
from typing import Any

from llamarig.common import commands
from llamarig.common.errors import RigError
from llamarig.protocol.logs import LogLine

PLUGIN_FOLDERS = (
    "~/.docker",
    "/usr/local/lib/docker",
    "/usr/local/libexec/docker",
    "/usr/lib/docker",
    "/usr/libexec/docker",
)
NANOSECONDS = 10**9
SIGNAL_OFFSET = 128  # Docker reports a signal as a shell does
FRAME_HEADER = 8  # bytes before each piece of a log; the last four are its length


def socket_path() -> str:
    configured = os.environ.get("DOCKER_HOST", "").removeprefix("unix://")
    if os.path.exists(configured):
        return configured
    rootless = f"/run/user/{os.getuid()}/docker.sock"
    return rootless if os.path.exists(rootless) or rootless_is_set_up() else "/var/run/docker.sock"


def rootless_is_set_up() -> bool:
    """Returns whether the user has enabled rootless Docker, which is then used even while it is not running."""
    return (Path.home() / ".config/systemd/user/default.target.wants/docker.service").exists()


def environment() -> dict[str, str]:
    """Returns the variables that make the `docker` command use the same daemon as this module."""
    return {"DOCKER_HOST": f"unix://{socket_path()}"}


def needs_root() -> bool:
    return not os.access(socket_path(), os.W_OK)


def is_installed() -> bool:
    return bool(shutil.which("docker"))


def starts_at_boot() -> bool:
    return os.path.exists("/etc/systemd/system/multi-user.target.wants/docker.service")


def has_compose() -> bool:
    plugins = [os.path.expanduser(f"{folder}/cli-plugins/docker-compose") for folder in PLUGIN_FOLDERS]
    return any(map(os.path.exists, plugins)) or commands.run(["docker", "compose", "version"]).ok


def compose_command(project: str, file: Path, private: Path) -> list[str]:
    """Returns the start of a Compose command. `private` is the path of llamarig's own Compose, if one was needed."""
    program = [str(private)] if private.exists() else ["docker", "compose"]
    return [*program, "--project-name", project, "--file", str(file)]


def pull_command(image: str) -> list[str]:
    return ["docker", "pull", image]


def run_inside(name: str, argv: list[str]) -> commands.Result:
    return commands.run(["docker", "exec", name, *argv], 30, environment())


def info() -> Any:
    return _get("/info")


def has_containerd_store(info: dict[str, Any]) -> bool:
    return ["driver-type", "io.containerd.snapshotter.v1"] in (info.get("DriverStatus") or [])


def images() -> Any:
    return _get("/images/json")


def image(name: str) -> dict[str, Any]:
    """Returns what `docker inspect` shows, or {} if there is no such image."""
    return _get(f"/images/{name}/json") or {}


def image_size(name: str) -> int | None:
    return image(name).get("Size")


def tag_image(name: str, tag: str) -> None:
    _request(f"/images/{name}/tag?{urllib.parse.urlencode({'repo': tag})}", "POST")


def remove_image(image: str) -> None:
    _request(f"/images/{image}", "DELETE", timeout=300)


def container_ids(part_of_name: str) -> list[str]:
    """Returns the IDs of the containers, running or stopped, whose names contain that text."""
    query = urllib.parse.urlencode({"all": 1, "filters": json.dumps({"name": [part_of_name]})})
    return [summary["Id"] for summary in _get(f"/containers/json?{query}") or []]


def container(name: str) -> dict[str, Any]:
    """Returns what `docker inspect` shows, or {} if there is no such container."""
    return _get(f"/containers/{name}/json") or {}


def stop_container(name: str, grace: int) -> None:
    _request(f"/containers/{name}/stop?t={grace}", "POST", timeout=120)


def remove_container(name: str) -> None:
    _request(f"/containers/{name}?force=true", "DELETE")


def remove_network(name: str) -> None:
    _request(f"/networks/{name}", "DELETE")


def exit_status(name: str, since_ns: int) -> int | None:
    """Returns the container's latest exit status since that time; negative for a signal.

    It reads Docker's events, since a restart clears the container's state.
    """
    filters = json.dumps({"container": [name], "event": ["die"]})
    query = {"since": _timestamp(since_ns), "until": _timestamp(time.time_ns()), "filters": filters}
    try:
        events = (_request(f"/events?{urllib.parse.urlencode(query)}") or b"").splitlines()
        code = int(json.loads(events[-1])["Actor"]["Attributes"]["exitCode"])
    except (RigError, LookupError, ValueError):  # an unknown status must not prevent the server's restart
        return None
    signal_number = code - SIGNAL_OFFSET
    return -signal_number if signal_number in signal.valid_signals() else code


def log_lines(name: str, since_ns: int, until_ns: int, limit: int) -> list[LogLine]:
    text = _log(name, f"timestamps=1&tail={limit}&since={_timestamp(since_ns)}&until={_timestamp(until_ns)}")
    return [
        LogLine(datetime.datetime.fromisoformat(f"{stamp}+00:00").timestamp(), line.rstrip())
        for stamp, line in re.findall(r"^([\d-]{10}T[\d:]{8})\S*Z (.*)", text, re.MULTILINE)
    ]


def log_between(name: str, since_ns: int, until_ns: int) -> str:
    return _log(name, f"tail=2000&since={_timestamp(since_ns)}&until={_timestamp(until_ns)}")


def _log(name: str, query: str) -> str:
    stream = _request(f"/containers/{name}/logs?stdout=1&stderr=1&{query}") or b""
    pieces = []
    offset = 0
    while offset < len(stream):
        start = offset + FRAME_HEADER
        length = int.from_bytes(stream[start - 4 : start], "big")
        pieces.append(stream[start : start + length])
        offset = start + length
    return b"".join(pieces).decode(errors="replace")


def _timestamp(nanoseconds: int) -> str:
    seconds, rest = divmod(nanoseconds, NANOSECONDS)
    return f"{seconds}.{rest:09d}"


def _request(path: str, method: str = "GET", timeout: float = 30) -> bytes | None:
    """Sends a request to the daemon. Returns the body, or None for a 404."""
    connection = http.client.HTTPConnection("docker", timeout=timeout)
    try:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(timeout)
        connection.sock.connect(socket_path())
        connection.request(method, path)
        response = connection.getresponse()
        body = response.read()
    except PermissionError:
        raise RigError("This user may not use Docker.", "Run `provision`, which adds it to the group.") from None
    except (OSError, http.client.HTTPException) as error:
        raise RigError(f"Docker does not answer ({error}).", "Start it: sudo systemctl start docker") from None
    finally:
        connection.close()
    if response.status == 404:
        return None
    if response.status >= 400:
        raise RigError(f"Docker refused {method} {path}.", detail=body.decode(errors="replace"))
    return body


def _get(path: str) -> Any:
    return json.loads(_request(path) or "null")


def group_is_pending(gids: set[int]) -> bool:
    """Returns whether the user is in the docker group, but a process with the groups `gids` is not yet."""
    with contextlib.suppress(KeyError):
        group = grp.getgrnam("docker")
        member = pwd.getpwuid(os.getuid()).pw_name in group.gr_mem
        return member and group.gr_gid not in gids
    return False


def join_group() -> None:
    """Starts this program again, in the docker group."""
    if not shutil.which("sg"):
        raise RigError("The watchdog was started before this user could use Docker.", "Run `provision`, or reboot.")
    os.execvp("sg", ["sg", "docker", "-c", "exec " + shlex.join(sys.orig_argv)])
