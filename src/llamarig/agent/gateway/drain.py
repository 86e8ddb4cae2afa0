"""Keeps new requests from replicas that are about to stop.

It marks them as down again and again instead of disabling them, so that their health checks bring them
back if the controller goes away.
"""

import threading

from llamarig.agent.gateway import admin, rendering
from llamarig.agent.store.rig import Rig
from llamarig.common import commands

RENEW_SECONDS = 0.2
RETURN_SECONDS = 3


class Drain:
    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._held: list[str] = []
        self._released = threading.Event()

    def hold(self, host: str, names: list[str]) -> None:
        self._released.set()
        # The next host's turn must not begin before these are back.
        commands.wait_until(lambda: all(map(self._is_up, self._held)), RETURN_SECONDS, every=0.1)
        self._held = [rendering.replica_id(host, name) for name in names]
        self._released = threading.Event()
        if self._held:
            self._mark()
            threading.Thread(target=self._renew, args=(self._released,), daemon=True).start()

    def _renew(self, released: threading.Event) -> None:
        while not released.wait(RENEW_SECONDS):
            self._mark()

    def _mark(self) -> None:
        admin.ask(self._rig, "; ".join(f"set server {replica}/replica health down" for replica in self._held))

    def _is_up(self, replica: str) -> bool:
        return ",DOWN" not in admin.ask(self._rig, f"show stat {replica} 4 -1")  # 4: servers; -1: all of them
