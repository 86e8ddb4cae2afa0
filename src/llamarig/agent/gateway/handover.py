"""Takes over from an earlier gateway process, without refusing a connection or cutting off an answer."""

import contextlib
import ctypes
import os
import signal
import socket
import struct
import threading
import time

from llamarig.agent.gateway import haproxy
from llamarig.agent.runtimes import process as detached
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import sockets
from llamarig.agent.system.processes import Process
from llamarig.protocol.names import GATEWAY

FINISH = signal.SIGUSR1  # tells a gateway that it was replaced
SO_ATTACH_REUSEPORT_CBPF = 51
BPF_RETURN = 0x06
POLL_SECONDS = 0.1
MAX_DRAIN_SECONDS = 2 * 3600  # for an earlier process to finish


def take_over(rig: Rig, listener: socket.socket) -> None:
    """Makes this process the supervised one, and gives it all new connections. Call it once the process listens."""
    myself = Process.find(os.getpid())
    assert myself
    earlier = [other for other in detached.logging_to(rig.names.log(GATEWAY)) if other.started < myself.started]
    if not earlier:
        return
    _steer_to(listener)
    if path := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
            systemd.sendto(f"MAINPID={myself.pid}".encode(), "\0" + path[1:] if path.startswith("@") else path)
    else:
        myself.record(detached.pid_file(rig, GATEWAY))
    for process in earlier:
        if not haproxy.is_haproxy(process):
            process.send_signal(FINISH)
    threading.Thread(target=_wait_for_exit, args=(rig, listener, earlier), daemon=True).start()


def _wait_for_exit(rig: Rig, listener: socket.socket, earlier: list[Process]) -> None:
    """Waits for the earlier processes to finish, and ends any that takes too long."""
    drain = haproxy.Drain(rig, list(filter(haproxy.is_haproxy, earlier)))
    deadline = time.monotonic() + MAX_DRAIN_SECONDS
    while time.monotonic() < deadline and any(process.alive for process in earlier):
        if drain.is_under_way:
            _steer_to(listener)  # the socket's index changes when a third process closes its own
            drain.step()
        time.sleep(POLL_SECONDS if drain.is_under_way else 1)
    for process in earlier:
        process.end(grace=5)


def _steer_to(listener: socket.socket) -> None:
    """Makes the kernel give each new connection to the last socket that shares this port.

    It would otherwise spread them over all, and reset those that an earlier process had not accepted when it closed.
    """
    with contextlib.suppress(OSError):
        address, port = listener.getsockname()[:2]
        last = sum((other.address, other.port) == (address, port) for other in sockets.listeners()) - 1
        program = ctypes.create_string_buffer(struct.pack("HBBI", BPF_RETURN, 0, 0, max(0, last)))
        listener.setsockopt(
            socket.SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, struct.pack("HP", 1, ctypes.addressof(program))
        )
