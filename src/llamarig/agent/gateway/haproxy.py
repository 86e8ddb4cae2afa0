"""Ends the HAProxy that was the gateway before 0.2.0, once it has answered its remaining requests."""

import contextlib
import re
import signal
import socket
import time

from llamarig.agent.gateway import registry_store
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import processes, sockets
from llamarig.agent.system.processes import Process
from llamarig.agent.usage import counts
from llamarig.common import files
from llamarig.protocol import migrations

QUIET_SECONDS = 1
SOFT_STOP = signal.SIGUSR1  # HAProxy finishes its streams, and forwards nothing more
CONNECTED = "03"
# Each request passes through one of these for as long as it waits or runs.
INNER_SOCKET = re.compile(r"run/(gateway-wait|replica-\w+)\.sock")


def is_haproxy(process: Process) -> bool:
    return any(word.endswith("haproxy.cfg") for word in process.argv)


class Drain:
    """Ends HAProxy once it is idle. It gets no new connections by now; a soft stop would reject its queued requests."""

    def __init__(self, rig: Rig, members: list[Process]) -> None:
        self._rig = rig
        self._members = members
        self._busy_at = time.monotonic()
        self._keys = registry_store.read(rig).people.live() if members else {}

    @property
    def is_under_way(self) -> bool:
        return bool(self._members)

    def step(self) -> None:
        self._save_counts()
        if self._has_requests():
            self._busy_at = time.monotonic()
        keys = registry_store.read(self._rig).people.live()
        # A keep-alive connection would go on working with a key that has since been revoked or limited.
        if any(keys.get(person) != key for person, key in self._keys.items()):
            self._keys = {}
            for process in self._members:
                process.send_signal(SOFT_STOP)
        if time.monotonic() - self._busy_at > QUIET_SECONDS:
            members, self._members = self._members, []
            processes.end(members, grace=5)
            for file in migrations.haproxy_files(self._rig.root):
                file.unlink(missing_ok=True)

    def _has_requests(self) -> bool:
        open_files = {name for process in self._members for name in process.open_files()}
        rows = [line.split() for line in files.read("/proc/net/unix").splitlines()]
        return any(
            row[5] == CONNECTED and INNER_SOCKET.search(row[-1]) and f"socket:[{row[6]}]" in open_files for row in rows
        )

    def _save_counts(self) -> None:
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as admin:
            admin.settimeout(1)
            with sockets.short_path(self._rig.root / "run/gateway.sock") as path:
                admin.connect(path)
            admin.sendall(b"show table people\n")
            rows = re.findall(r"key=(\S+) .*http_req_cnt=(\d+)", admin.makefile(errors="replace").read())
            counts.save_haproxy_counts(self._rig, {person: int(count) for person, count in rows})
