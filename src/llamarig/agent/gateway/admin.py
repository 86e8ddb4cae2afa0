"""HAProxy's admin socket."""

import os
import re
import socket

from llamarig.agent.store.rig import Rig


def ask(rig: Rig, command: str) -> str:
    """The answer, or nothing if HAProxy is not running."""
    try:
        folder = os.open(rig.root / "run", os.O_PATH)
    except FileNotFoundError:
        return ""
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(5)
            connection.connect(f"/proc/self/fd/{folder}/gateway.sock")  # a socket's path may have 107 bytes
            connection.sendall(f"{command}\n".encode())
            return connection.makefile(errors="replace").read()
    except OSError:
        return ""
    finally:
        os.close(folder)


def worker(rig: Rig) -> str:
    found = re.search(r"^Pid: (\d+)", ask(rig, "show info"), re.MULTILINE)
    return found[1] if found else ""
