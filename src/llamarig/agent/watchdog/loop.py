"""The watchdog's main thread, which keeps a monitor for each service and does the host's housekeeping."""

import contextlib
import functools
import itertools
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

from llamarig.agent.gateway import control
from llamarig.agent.store import health_records, journal, logs, reserve
from llamarig.agent.store.rig import MARKER, Rig
from llamarig.agent.store.run_files import RunFile
from llamarig.agent.system import docker, machine, processes
from llamarig.agent.watchdog import supervision
from llamarig.agent.watchdog.alerts import Alerts
from llamarig.agent.watchdog.always_loaded import AlwaysLoadedMonitor
from llamarig.agent.watchdog.checker import Checker
from llamarig.agent.watchdog.gpu import GpuWatch
from llamarig.agent.watchdog.host_actions import HostActions
from llamarig.agent.watchdog.memory import MemoryGuard
from llamarig.agent.watchdog.metrics import MetricsServer
from llamarig.agent.watchdog.monitor import Monitor
from llamarig.agent.watchdog.on_demand import OnDemandMonitor
from llamarig.agent.watchdog.pause_timer import PauseTimer
from llamarig.agent.watchdog.polling import Poll
from llamarig.agent.watchdog.reminders import Reminders
from llamarig.agent.watchdog.repairs import Repairs
from llamarig.agent.watchdog.routes import RouteWatch
from llamarig.agent.watchdog.scheduler import Scheduler
from llamarig.agent.watchdog.snapshots import Snapshots
from llamarig.agent.watchdog.threads import Duty
from llamarig.common import files
from llamarig.protocol import failures
from llamarig.protocol.names import GATEWAY
from llamarig.protocol.state import State, Wanted

TICK_SECONDS = 0.5
CHORE_TICKS = 10


def watch(rig: Rig, supervisor: str) -> None:
    if not _take_over(rig, supervisor):
        return
    _record_boot(rig)
    watchdog = Watchdog(rig)
    health_records.log(f"started, on agent {rig.agent_digest}")
    parent = os.getppid()
    for tick in itertools.count():
        if supervisor == "systemd" and os.getppid() != parent:
            return  # systemd has ended the `sg` that started us, and takes that for the watchdog
        if not (rig.root / MARKER).exists():
            return
        if not rig.run_file(RunFile.WATCHDOG_LOCK).exists() and not _take_over(rig, supervisor):
            return
        watchdog.tick(chores=tick % CHORE_TICKS == 0)
        time.sleep(TICK_SECONDS)


def _take_over(rig: Rig, supervisor: str) -> bool:
    """Opens the log and takes the watchdog's lock. Returns False if another watchdog holds that.

    The unit does not open the log, since systemd would not start it while the log's folder is missing.
    """
    with contextlib.suppress(OSError):
        rig.make_folders()
        with open(rig.names.watchdog_log, "ab") as log:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(log.fileno(), stream.fileno())
    if files.take_lock(rig.run_file(RunFile.WATCHDOG_LOCK)) is None:
        return False
    supervision.record_start(rig, supervisor)
    return True


def _record_boot(rig: Rig) -> None:
    file = rig.run_file(RunFile.WATCHDOG_BOOT)
    if files.read(file) not in ("", processes.boot_id()):
        journal.add(rig, "boot", "", "The host has started again.")
    files.write_note(file, processes.boot_id())


class Watchdog:
    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._state = State()
        self._version: tuple[int, int] | None = None
        self._monitors: dict[str, Monitor] = {}
        self._polls: dict[str, Poll] = {}  # by the gateway's host
        self._duties: dict[str, Duty] = {}
        self._clocks: dict[Path, logs.Clock] = {}
        self._alerts = Alerts(rig)
        self._actions = HostActions(rig, self._alerts.send)
        self._gpu = GpuWatch()
        self._scheduler = Scheduler(rig, self._alerts, self._gpu, self._wake_monitors)
        self._memory = MemoryGuard(self._alerts)
        self._endpoint: MetricsServer | None = None
        self._routes = RouteWatch(rig, self._alerts)
        self._pause_timer = PauseTimer(rig, self._alerts)
        self._repairs = Repairs(rig, self._alerts)
        self._reminders = Reminders(rig, self._alerts)

    def tick(self, chores: bool) -> None:
        """Does each duty once, whether or not another fails. The heartbeat says that every service is watched."""
        watching = self._try("read the state", self._reload_state)
        for name in self._state.services:
            if not self._try(f"watch {name}", functools.partial(self._monitor, name)):
                watching = False
        if not self._try("start its threads", self._keep_threads) or self._scheduler.duty.failures:
            watching = False
        self._try("report to the gateways", self._keep_polls)
        self._try("serve metrics", self._keep_endpoint)
        self._try("keep its folders", self._rig.make_folders)
        self._try("note the times of the logs' lines", self._timestamp_logs)
        self._try("end the pause", lambda: self._pause_timer.step(self._state))
        self._try("guard the memory", self._guard_memory)
        if watching:
            self._alerts.send_heartbeat()
        if watching and chores:
            supervision.pulse(self._rig)
        if chores:
            self._do_chores()

    def _do_chores(self) -> None:
        self._try("mend the state", self._repair_state)
        if any(record.current.spec.keyed for record in self._state.services.values()):
            self._try("keep the API key", self._rig.key_file.ensure)
        self._try("rotate the logs", self._rotate_logs)
        if GATEWAY in self._state.services:
            self._try("keep the gateway's registry", lambda: control.repair(self._rig))
        self._try("keep some disk in reserve", lambda: reserve.refill(self._rig))
        self._try("watch the disk", lambda: self._reminders.check_disk(self._state))
        self._try("watch the scheduled updates", lambda: self._reminders.check_schedule(self._state))

    def _try(self, action: str, work: Callable[[], object]) -> bool:
        """Runs a quick duty on this thread. Returns whether it succeeded."""
        return self._duties.setdefault(action, Duty(action, self._alerts.send)).attempt(work)

    def _reload_state(self) -> None:
        version = None
        with contextlib.suppress(FileNotFoundError):
            status = self._rig.store.file.stat()
            version = (status.st_ino, status.st_mtime_ns)
        if version and version == self._version:
            return
        self._state = self._rig.fallback = self._rig.state()
        self._alerts.configure(self._state.watchdog)
        for name, monitor in list(self._monitors.items()):
            if not monitor.checker.is_current(self._state):
                self._monitors.pop(name).stop()
        self._scheduler.wake()
        self._repairs.wake()
        self._version = version

    def _monitor(self, name: str) -> None:
        record = self._state.services[name]
        if name in self._monitors:
            self._monitors[name].ensure_running()
            return
        try:
            if record.current.spec.launch.image and docker.group_is_pending(machine.own_groups()):
                docker.join_group()
            monitor = self._new_monitor(name)
            monitor.ensure_running()
        except Exception as error:
            failure = failures.describe(error)
            watch = health_records.read_watch(self._rig, name)
            watch.activated = record.activated
            watch.state = "failing"
            watch.reason = f"It is not watched. {failure.cause} {failure.remedy}".strip()
            health_records.write_watch(self._rig, name, watch)
            raise
        self._monitors[name] = monitor

    def _new_monitor(self, name: str) -> Monitor:
        checker = Checker(self._rig, self._state, name, self._alerts, self._gpu)
        if checker.wanted is Wanted.ON_DEMAND:
            return OnDemandMonitor(checker, self._scheduler.wake)
        return AlwaysLoadedMonitor(checker)

    def _wake_monitors(self) -> None:
        for monitor in list(self._monitors.values()):
            if isinstance(monitor, OnDemandMonitor):
                monitor.wake()

    def _keep_polls(self) -> None:
        uplinks = {gateway: uplink for gateway, uplink in self._state.uplinks.items() if uplink.address}
        for gateway, poll in list(self._polls.items()):
            if poll.uplink != uplinks.get(gateway):
                self._polls.pop(gateway).stop()
        for gateway in uplinks.keys() - self._polls.keys():
            snapshots = Snapshots(self._rig, self._monitors, self._actions)
            self._polls[gateway] = Poll(self._rig, gateway, uplinks[gateway], self._alerts, self._scheduler, snapshots)
        for poll in self._polls.values():
            poll.ensure_running()

    def _keep_threads(self) -> None:
        self._alerts.ensure_running()
        if self._state.services or self._state.trial:  # otherwise the state may be unreadable, which is reported
            self._repairs.ensure_running()
        if self._state.names(Wanted.ON_DEMAND):
            self._scheduler.ensure_running()
        if GATEWAY in self._state.services:
            self._routes.ensure_running()

    def _keep_endpoint(self) -> None:
        address = (self._state.watchdog.metrics_bind, self._state.watchdog.metrics_port)
        if self._endpoint and self._endpoint.address != address:
            self._endpoint.stop()
            self._endpoint = None
        if self._state.watchdog.metrics_port:
            self._endpoint = self._endpoint or MetricsServer(self._rig, self._monitors, address)
            self._endpoint.ensure_running()

    def _guard_memory(self) -> None:
        self._memory.check(list(self._monitors.values()), self._state.watchdog.min_available_mib)

    def _repair_state(self) -> None:
        store = self._rig.store
        text = files.read(store.file)
        if self._state.services and (not text or text != files.read(store.copy)):
            fault = store.read().fault
            self._rig.repair_state()
            if fault:
                self._alerts.send(f"{store.file} {fault}. It was written again from its last good copy.")

    def _logs(self) -> list[Path]:
        names, trial = self._rig.names, self._state.trial
        services = dict.fromkeys([*self._state.services, *(trial.names if trial else [])])
        return [Path(path) for path in (names.watchdog_log, *map(names.log, services))]

    def _timestamp_logs(self) -> None:
        """Records when the logs' new lines appeared. The first round finds what was written while no watchdog ran."""
        was_watching = bool(self._clocks)
        self._clocks = {log: self._clocks.get(log) or logs.Clock(log, was_watching) for log in self._logs()}
        for clock in self._clocks.values():
            clock.tick()

    def _rotate_logs(self) -> None:
        for log in self._logs():
            logs.rotate(log)
