"""Keeps the watchdog itself running, on the current agent."""

import os
import time
from pathlib import Path

from llamarig.agent.runtimes import process
from llamarig.agent.store.rig import PYTHON, Rig
from llamarig.agent.store.run_files import RunFile
from llamarig.agent.system import background, systemctl
from llamarig.agent.system.processes import Process
from llamarig.common import commands, files
from llamarig.common.errors import RigError
from llamarig.protocol import unitfile

START_SECONDS = 15
STALLED_SECONDS = 60  # a round may have to wait for nvidia-smi
# Without this, glibc gives threads their own heaps, up to eight a core, and each stays at its peak size.
ONE_HEAP = {"MALLOC_ARENA_MAX": "1"}

UNIT = """\
[Unit]
Description=llamarig watchdog
StartLimitIntervalSec=0

[Service]
ExecStart={command}
{environment}Restart=always
RestartSec=1
# The servers and jobs that it started outlive it.
KillMode=process

{install}"""


def running_version(rig: Rig) -> str:
    """Returns the running watchdog's agent digest and supervisor, or "" if it is missing or stalled."""
    watchdog = Process.recorded(rig.run_file(RunFile.WATCHDOG_PID))
    if not watchdog or watchdog.suspended or _root_was_moved(watchdog):
        return ""
    last_pulse = files.read(rig.run_file(RunFile.WATCHDOG_PULSE))
    # The monotonic clock is the same for all processes.
    if last_pulse.isdigit() and time.monotonic() - int(last_pulse) > STALLED_SECONDS:
        return ""
    return files.read(rig.run_file(RunFile.WATCHDOG_VERSION))


def _root_was_moved(watchdog: Process) -> bool:
    """Returns whether rig_root was moved by hand. The PID file has moved too, but the watchdog is about to exit."""
    match watchdog.argv:
        case [*_, agent, "watchdog", _]:
            return not os.path.exists(agent)
    return False


def pulse(rig: Rig) -> None:
    """Records that the watchdog's loop is still running."""
    files.write_note(rig.run_file(RunFile.WATCHDOG_PULSE), f"{time.monotonic():.0f}")


def record_start(rig: Rig, supervisor: str) -> None:
    """Records this process as the running watchdog."""
    pulse(rig)
    files.write_note(rig.run_file(RunFile.WATCHDOG_VERSION), f"{rig.agent_digest} {supervisor}")
    if myself := Process.find(os.getpid()):
        myself.record(rig.run_file(RunFile.WATCHDOG_PID))


def ensure(rig: Rig, supervisor: str) -> None:
    """Starts or replaces the watchdog under that supervisor, unless it is current. Removes it if there is none."""
    if not supervisor:
        remove(rig)
        return
    wanted = f"{rig.agent_digest} {supervisor}"
    if running_version(rig) == wanted:
        return
    log = Path(rig.names.watchdog_log)
    command = [PYTHON, "-I", rig.names.current_agent, "watchdog", supervisor]
    if supervisor == "systemd":
        _stop(rig)
        install = unitfile.install_section(os.getuid())
        environment = unitfile.environment_lines(ONE_HEAP)
        text = UNIT.format(command=unitfile.command(command), environment=environment, install=install)
        systemctl.install(rig.names.watchdog_unit, text)
        systemctl.run("start", rig.names.watchdog_unit)
    else:
        remove(rig)
        background.detach(command, log, process.inherited() | ONE_HEAP, rig.root, rig.run_file(RunFile.WATCHDOG_PID))
    if not commands.wait_until(lambda: running_version(rig) == wanted, START_SECONDS):
        raise RigError("The watchdog did not start.", "The end of its log follows.", files.tail(log, 20))


def remove(rig: Rig) -> None:
    _stop(rig)
    if systemctl.unit_file(rig.names.watchdog_unit).exists():
        systemctl.uninstall(rig.names.watchdog_unit)


def _stop(rig: Rig) -> None:
    if systemctl.unit_file(rig.names.watchdog_unit).exists():
        systemctl.stop(rig.names.watchdog_unit)
    if watchdog := Process.recorded(rig.run_file(RunFile.WATCHDOG_PID)) or process.leaders().get(
        rig.names.watchdog_log
    ):
        watchdog.end(grace=2, family=False)
    for file in (RunFile.WATCHDOG_VERSION, RunFile.WATCHDOG_PULSE):
        rig.run_file(file).unlink(missing_ok=True)
