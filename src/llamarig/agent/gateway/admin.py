"""HAProxy's admin socket."""

import re
import socket

from llamarig.agent.store.rig import Rig
from llamarig.agent.system import sockets
from llamarig.agent.system.processes import Process

START_SECONDS = 5
SOCKETS_GONE = "Its sockets under rig_root/run are gone, so it passes no request on."


def ask(rig: Rig, command: str) -> str:
    """The answer, or nothing if HAProxy is not running."""
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(5)
            with sockets.short_path(rig.run_file("gateway.sock")) as path:
                connection.connect(path)
            connection.sendall(f"{command}\n".encode())
            return connection.makefile(errors="replace").read()
    except OSError:
        return ""


def has_lost_its_sockets(rig: Rig, master: Process) -> bool:
    """A reload would hand the same ones to the next worker, so only a restart mends that."""
    is_ours = master.folder == str(rig.root) and master.uptime > START_SECONDS
    return is_ours and not rig.run_file("gateway.sock").exists()


def worker(rig: Rig) -> str:
    found = re.search(r"^Pid: (\d+)", ask(rig, "show info"), re.MULTILINE)
    return found[1] if found else ""
