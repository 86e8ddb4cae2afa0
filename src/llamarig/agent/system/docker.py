"""The Docker daemon's socket. The watchdog asks often, and the `docker` command costs 30 ms a time."""

import contextlib
import grp
import http.client
import json
import os
import pwd
import shlex
import socket
import sys
from typing import Any

from llamarig.common.errors import RigError


def socket_path() -> str:
    named = os.environ.get("DOCKER_HOST", "").removeprefix("unix://")
    rootless = f"/run/user/{os.getuid()}/docker.sock"
    return next((path for path in (named, rootless) if os.path.exists(path)), "/var/run/docker.sock")


def environment() -> dict[str, str]:
    """Makes the `docker` command use the same daemon as we do."""
    return {"DOCKER_HOST": f"unix://{socket_path()}"}


def request(path: str, method: str = "GET", timeout: float = 30) -> bytes | None:
    """None where there is no such thing."""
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
    if response.status >= 400 and response.status != 404:
        raise RigError(f"Docker refused {method} {path}.", detail=body.decode(errors="replace"))
    return None if response.status == 404 else body


def get(path: str) -> Any:
    return json.loads(request(path) or "null")


def group_is_pending() -> bool:
    """A lingering user manager keeps its old groups, and restarting it would end the user's models."""
    with contextlib.suppress(KeyError):
        group = grp.getgrnam("docker")
        member = pwd.getpwuid(os.getuid()).pw_name in group.gr_mem
        return member and group.gr_gid not in (os.getgid(), *os.getgroups())
    return False


def join_group() -> None:
    """Starts this program again, in the docker group."""
    os.execvp("sg", ["sg", "docker", "-c", "exec " + shlex.join(sys.orig_argv)])
