"""The watchdog's main thread: a monitor for each service, and the chores of the host as a whole."""

import contextlib
import itertools
import shutil
import threading
import time
import traceback

from llamarig.host import docker, files, recovery
from llamarig.host.gateway import counts
from llamarig.host.records.gateway import GATEWAY
from llamarig.host.records.state import State, Trial
from llamarig.host.rig import MARKER, Rig
from llamarig.host.watchdog import notes, supervision
from llamarig.host.watchdog.alerts import Alerts
from llamarig.host.watchdog.gpu import GpuWatch
from llamarig.host.watchdog.memory import MemoryGuard
from llamarig.host.watchdog.metrics import Endpoint
from llamarig.host.watchdog.monitor import Monitor

TICK_SECONDS = 0.5
CHORE_TICKS = 10
MAX_LOG = 16 << 20


def watch(rig: Rig, supervisor: str) -> None:
    if files.take_lock(rig.run_file("watchdog.lock")) is None:
        return
    watchdog = Watchdog(rig)
    supervision.announce(rig, supervisor)
    notes.log(f"started, on host layer {rig.host_layer}")
    for tick in itertools.count():
        if not (rig.root / MARKER).exists():
            return
        try:
            watchdog.tick(chores=tick % CHORE_TICKS == 0)
        except Exception:
            notes.log(traceback.format_exc())
            time.sleep(TICK_SECONDS * CHORE_TICKS)
        time.sleep(TICK_SECONDS)


class Watchdog:
    def __init__(self, rig: Rig) -> None:
        self._rig, self._state = rig, State()
        self._version: tuple[int, int] | None = None
        self._undone: Trial | None = None
        self._monitors: dict[str, Monitor] = {}
        self._alerts, self._gpu = Alerts(), GpuWatch()
        self._memory = MemoryGuard(self._alerts)
        self._endpoint = Endpoint(self._monitors)

    def tick(self, chores: bool) -> None:
        self._follow_state()
        self._undo_abandoned_activation()
        self._memory.check(list(self._monitors.values()), self._state.watchdog.min_available_mib)
        self._alerts.beat()
        if chores:
            self._endpoint.configure(self._state.watchdog)
            self._rotate_logs()
            if GATEWAY in self._state.services:
                counts.tally(self._rig)

    def _follow_state(self) -> None:
        status = self._rig.state_file.stat()
        if (status.st_ino, status.st_mtime_ns) == self._version:
            return
        self._state, self._version = self._rig.state(), (status.st_ino, status.st_mtime_ns)
        self._alerts.settings, services = self._state.watchdog, self._state.services
        self._endpoint.configure(self._state.watchdog)
        if any(record.current.spec.launch.image for record in services.values()) and docker.group_is_pending():
            docker.join_group()
        for name, monitor in list(self._monitors.items()):
            if name not in services or not monitor.watches(services[name]):
                self._monitors.pop(name).retire()
        for name in services.keys() - self._monitors.keys():
            self._monitors[name] = Monitor(self._rig, services[name], self._alerts, self._gpu)
            threading.Thread(target=self._monitors[name].run, daemon=True).start()

    def _undo_abandoned_activation(self) -> None:
        """Once only: on a full disk the trial cannot be struck from the state."""
        trial = self._state.trial
        if trial is None or trial is self._undone or files.is_locked(self._rig.activation_lock):
            return
        self._undone = trial

        def undo() -> None:
            with files.locked(self._rig.activation_lock):
                recovery.undo_abandoned(self._rig)

        threading.Thread(target=undo, daemon=True).start()

    def _rotate_logs(self) -> None:
        """By copying, since the servers keep their logs open."""
        for log in self._rig.root.glob("logs/*.log"):
            if log.stat().st_size > MAX_LOG:
                with log.open("r+b") as file:
                    file.seek(-MAX_LOG, 2)
                    with contextlib.suppress(OSError), log.with_suffix(".log.1").open("wb") as older:
                        shutil.copyfileobj(file, older)
                    file.truncate(0)
