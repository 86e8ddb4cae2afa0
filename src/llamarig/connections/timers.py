"""Has the controller's own machine run a script at a set time: by the user's systemd, or else by cron."""

import datetime
import getpass
import re
import shlex
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from llamarig.common import commands, files, times
from llamarig.common.errors import InputError, RigError, suggest
from llamarig.protocol import unitfile

DAYS = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
SYSTEMCTL = ["systemctl", "--user"]
SERVICE = """\
[Unit]
Description=llamarig: rebuild

[Service]
Type=oneshot
ExecStart={command}
# On a host that is this machine, the servers and the watchdog outlive it.
KillMode=process
"""
TIMER = """\
[Unit]
Description=llamarig: rebuild

[Timer]
OnCalendar={day}*-*-* {hour:02d}:{minute:02d}
Persistent=true

[Install]
WantedBy=timers.target
"""


@dataclass(frozen=True)
class When:
    hour: int
    minute: int
    day: str  # of the week; empty for every day

    @staticmethod
    def parse(at: str, on: str) -> "When":
        if not (clock := times.parse_time_of_day(at)):
            raise InputError(f"--at cannot be '{at}'.", "Give a time of day, as in 04:17 or 23:30.")
        day = next((name for name in DAYS if on.strip().lower() in (name, name[:3])), "")
        if on and not day:
            raise InputError(f"--on cannot be '{on}'.", suggest(on, DAYS))
        return When(clock.hour, clock.minute, day)

    @property
    def clock(self) -> datetime.time:
        return datetime.time(self.hour, self.minute)

    def seconds_to_next(self) -> float:
        return times.seconds_until(self.clock, (DAYS.index(self.day) - 1) % 7 if self.day else None)

    def __str__(self) -> str:
        return f"Every {self.day.capitalize() or 'day'} at {self.hour:02d}:{self.minute:02d}"


def available() -> str:
    """Returns the timer that this machine has: "systemd" or "cron"."""
    if commands.run([*SYSTEMCTL, "show-environment"]).ok:
        return "systemd"
    if shutil.which("crontab"):
        return "cron"
    raise RigError(
        "This machine has neither a systemd for this user nor cron.", "Install cron, or schedule it on another machine."
    )


def installed(script: Path) -> str | None:
    """Returns the timer that runs the script, if any: "systemd" or "cron"."""
    if _unit_file(script, "timer").exists():
        return "systemd"
    return "cron" if any(_is_our_entry(line, script) for line in _crontab()) else None


def install(timer: str, script: Path, when: When) -> None:
    if installed(script) not in (None, timer):
        remove(script)
    if timer == "cron":
        day = DAYS.index(when.day) if when.day else "*"
        _write_crontab(script, [f"{when.minute} {when.hour} * * {day} {_cron_command(script)}"])
        return
    day = f"{when.day.capitalize()} " if when.day else ""
    service = SERVICE.format(command=unitfile.command(["/bin/sh", str(script)]))
    files.write_atomic(_unit_file(script, "service"), service, 0o644)
    files.write_atomic(_unit_file(script, "timer"), TIMER.format(day=day, hour=when.hour, minute=when.minute), 0o644)
    _stop(script)
    commands.check_output([*SYSTEMCTL, "daemon-reload"])
    commands.check_output([*SYSTEMCTL, "enable", "--now", _unit_file(script, "timer").name])


def remove(script: Path) -> None:
    """Removes the script's timer. A run that has begun goes on."""
    timer = installed(script)
    if timer == "cron":
        _write_crontab(script, [])
    elif timer:
        _stop(script)
        for kind in ("service", "timer"):
            _unit_file(script, kind).unlink(missing_ok=True)


def needs_a_login(timer: str) -> bool:
    return timer == "systemd" and not Path("/var/lib/systemd/linger", getpass.getuser()).exists()


def _stop(script: Path) -> None:
    """Stops the timer and clears its last run, or a new time between then and now would count as missed."""
    name = _unit_file(script, "timer").name
    commands.run([*SYSTEMCTL, "disable", "--no-reload", "--now", name])
    commands.run([*SYSTEMCTL, "clean", "--what=state", name])


def _unit_file(script: Path, kind: str) -> Path:
    return Path.home() / f".config/systemd/user/{script.stem}.{kind}"


def _cron_command(script: Path) -> str:
    return shlex.quote(str(script)).replace("%", r"\%")


def _is_our_entry(line: str, script: Path) -> bool:
    """Returns whether `install` wrote the line. Any other is the user's, even if it names the script."""
    return bool(re.fullmatch(rf"\d+ \d+ \* \* [\d*] {re.escape(_cron_command(script))}", line.strip()))


def _crontab() -> list[str]:
    """Returns the crontab's lines. Raises if it cannot be read, since a write would then lose the user's own lines."""
    result = commands.run(["crontab", "-l"])
    if result.ok:
        return result.output.splitlines()
    if result.status == commands.NOT_FOUND or re.search(r"no crontab|No such file", result.output):
        return []
    raise RigError("The crontab cannot be read.", "What cron said follows.", result.output)


def _write_crontab(script: Path, entries: list[str]) -> None:
    lines = [*(line for line in _crontab() if not _is_our_entry(line, script)), *entries]
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        file.write("".join(f"{line}\n" for line in lines))
        file.flush()
        commands.check_output(["crontab", file.name])
