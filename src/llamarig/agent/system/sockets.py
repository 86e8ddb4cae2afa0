"""Who listens on which TCP port, and options of sockets."""

import contextlib
import errno
import ipaddress
import os
import socket
from collections.abc import Iterator
from pathlib import Path

from llamarig.common import files
from llamarig.protocol.facts import Listener

LISTENING = "0A"
ESTABLISHED = "01"

# Columns of /proc/net/tcp.
LOCAL = 1
REMOTE = 2
STATE = 3
UID = 7
INODE = 9


def listeners() -> list[Listener]:
    return [_endpoint(row[LOCAL]) for row in _rows(LISTENING)]


def is_listening(port: int, address: str = "0.0.0.0") -> bool:
    """Returns whether anything listens where it would keep a server from that address and port."""
    return any(listener.blocks(address, port) for listener in listeners())


def is_in_use(address: str, port: int, reusing: bool = False) -> bool:
    """Returns whether a server could not bind that address and port now. `reusing` is for one with SO_REUSEADDR."""
    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, reusing)
        try:
            probe.bind((address, port))
        except OSError as error:
            return error.errno == errno.EADDRINUSE
    return False


def owner(port: int) -> int:
    """Returns the PID that listens on a port, or 0 if this user may not see it."""
    sockets = {f"socket:[{row[INODE]}]" for row in _rows(LISTENING) if _endpoint(row[LOCAL]).port == port}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(PermissionError):
            if sockets & _open_files(pid):
                return pid
    return 0


def listeners_of(pid: int) -> list[Listener]:
    """Returns where a process listens in its own network. Raises PermissionError for another user's."""
    open_files = _open_files(pid)
    return [
        _endpoint(row[LOCAL]) for row in _rows(LISTENING, f"/proc/{pid}/net") if f"socket:[{row[INODE]}]" in open_files
    ]


def _open_files(pid: int) -> set[str]:
    targets = set()
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it has ended
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(FileNotFoundError):
                targets.add(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
    return targets


def listeners_near(pid: int, uid: int) -> list[Listener]:
    """Returns all of a user's listeners in the network namespace of that process. Anyone may see these."""
    return [_endpoint(row[LOCAL]) for row in _rows(LISTENING, f"/proc/{pid}/net") if row[UID] == str(uid)]


def is_connected(peer: str) -> bool:
    """Returns whether something on this host has a connection to that address:port."""
    ends = (_endpoint(row[REMOTE]) for row in _rows(ESTABLISHED))
    return any(f"{end.address}:{end.port}" == peer for end in ends)


def has_clients(pid: int, port: int) -> bool:
    """Returns whether a server has a connection on that port, in its own network, which may be a container's."""
    return any(_endpoint(row[LOCAL]).port == port for row in _rows(ESTABLISHED, f"/proc/{pid}/net"))


def private_address_towards(other: str) -> str:
    """Returns this machine's address on the route to another. Returns "" if there is no route, or either is public."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((other, 9))  # it only looks up the route
        own: str = probe.getsockname()[0]
        if not any(ipaddress.ip_address(address).is_global for address in (own, probe.getpeername()[0])):
            return own
    return ""


def keep_alive(connection: socket.socket, idle: int, interval: int) -> None:
    """Makes the kernel end the connection after three unanswered probes. A machine that loses power closes nothing."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in ((socket.TCP_KEEPIDLE, idle), (socket.TCP_KEEPINTVL, interval), (socket.TCP_KEEPCNT, 3)):
        connection.setsockopt(socket.IPPROTO_TCP, option, value)


@contextlib.contextmanager
def short_path(path: Path) -> Iterator[str]:
    """Yields a short path to the file, through its folder's descriptor, since a socket's may have only 107 bytes."""
    folder = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)


def _rows(state: str, folder: str = "/proc/net") -> list[list[str]]:
    lines = [line for table in ("tcp", "tcp6") for line in files.read(f"{folder}/{table}").splitlines()]
    return [row for row in map(str.split, lines) if row[STATE] == state]


def _endpoint(column: str) -> Listener:
    address, port = column.split(":")
    raw = bytes.fromhex(address)
    packed = b"".join(raw[start : start + 4][::-1] for start in range(0, len(raw), 4))  # little-endian words
    return Listener(str(ipaddress.ip_address(packed)), int(port, 16))
