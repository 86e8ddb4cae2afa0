"""HAProxy's admin socket."""

import re
import socket

from llamarig.agent.store.rig import Rig
from llamarig.agent.system import sockets


def ask(rig: Rig, command: str) -> str:
    """The answer, or nothing if HAProxy is not running."""
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(5)
            sockets.connect_unix(connection, rig.run_file("gateway.sock"))
            connection.sendall(f"{command}\n".encode())
            return connection.makefile(errors="replace").read()
    except OSError:
        return ""


def worker(rig: Rig) -> str:
    found = re.search(r"^Pid: (\d+)", ask(rig, "show info"), re.MULTILINE)
    return found[1] if found else ""
