"""Inspects and ends processes. Each is identified by its start time as well as its PID, which can be reused."""

import contextlib
import glob
import os
import re
import selectors
import signal
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from llamarig.common import commands, files
from llamarig.common.errors import RigError

TICKS = os.sysconf("SC_CLK_TCK")
KILL_SECONDS = 30
SIGKILL_BIT = 1 << (signal.SIGKILL - 1)  # in a mask of signals

# Indexes into the list that `_stat` returns.
STATE = 0
SESSION = 3
USER_TICKS = 11
SYSTEM_TICKS = 12
THREADS = 17
STARTED = 19


def boot_id() -> str:
    return files.read("/proc/sys/kernel/random/boot_id").strip()


def memory_mib(field: str, source: str = "/proc/meminfo") -> int:
    match = re.search(rf"^{field}:\s+(\d+)", files.read(source), re.MULTILINE)
    return int(match[1]) // 1024 if match else 0


def memlock_mib(pid: int | str) -> int | None:
    """Returns the hard limit on locked memory, or None if it is unlimited or unknown."""
    match = re.search(r"Max locked memory +\S+ +(\d+)", files.read(f"/proc/{pid}/limits"))
    return int(match[1]) >> 20 if match else None


def _stat(pid: int) -> list[str]:
    """Returns the fields of /proc/PID/stat after the command's name, which may itself contain spaces."""
    return files.read(f"/proc/{pid}/stat").rpartition(")")[2].split()


def program_of(pid: int) -> str:
    return files.read(f"/proc/{pid}/comm").strip()


def _status(pid: int, field: str) -> list[str]:
    match = re.search(rf"^{field}:(.*)", files.read(f"/proc/{pid}/status"), re.MULTILINE)
    return match[1].split() if match else []


def _was_sent_sigkill(pid: int) -> bool:
    pending = _status(pid, "ShdPnd")
    return bool(pending and int(pending[0], 16) & SIGKILL_BIT)


@dataclass(frozen=True)
class Process:
    pid: int
    started: int  # clock ticks after boot

    @staticmethod
    def find(pid: int) -> "Process | None":
        fields = _stat(pid)
        if not fields:
            return None
        # A zombie leader whose other threads are still ending holds its port and its GPU memory.
        if fields[STATE] in ("Z", "X") and int(fields[THREADS]) <= 1:
            return None
        return Process(pid, int(fields[STARTED]))

    @staticmethod
    def recorded(path: Path) -> "Process | None":
        """Returns the process that `record` wrote to that file, if it still runs."""
        process = Process.last_recorded(path)
        return process if process and process.alive else None

    @staticmethod
    def last_recorded(path: Path) -> "Process | None":
        """Returns the process that `record` wrote to that file since this boot, even if it has ended."""
        return Process.from_identity(files.read(path))

    @staticmethod
    def from_identity(text: str) -> "Process | None":
        """Parses an `identity`. Returns None if it is from another boot."""
        match text.split():
            case [boot, pid, started] if boot == boot_id() and (pid + started).isdigit():
                return Process(int(pid), int(started))
        return None

    @property
    def identity(self) -> str:
        return f"{boot_id()} {self.pid} {self.started}"

    def record(self, path: Path) -> None:
        files.write_note(path, self.identity)

    @property
    def alive(self) -> bool:
        return Process.find(self.pid) == self

    @property
    def dying(self) -> bool:
        """Whether it has ended, or it or a descendant was sent SIGKILL. It stays `alive` until its memory is freed."""
        return any(map(_was_sent_sigkill, self.family())) or not self.alive

    @property
    def uptime(self) -> float:
        return time.clock_gettime(time.CLOCK_BOOTTIME) - self.started / TICKS

    def family(self) -> list[int]:
        """Returns its PID and its descendants', since a wrapper script or vLLM does the work in children."""
        pids = [self.pid]
        for pid in pids:
            with contextlib.suppress(OSError):
                for task in os.listdir(f"/proc/{pid}/task"):
                    pids += map(int, files.read(f"/proc/{pid}/task/{task}/children").split())
        return pids

    def members(self) -> list["Process"]:
        """Returns itself and its running descendants, or [] once it has ended."""
        if not self.alive:
            return []
        return [member for member in map(Process.find, self.family()) if member]

    @property
    def session(self) -> int:
        fields = _stat(self.pid)
        return int(fields[SESSION]) if fields else 0

    @property
    def program(self) -> str:
        """The first 15 bytes of its name."""
        return program_of(self.pid)

    @property
    def uid(self) -> int:
        real, *_ = _status(self.pid, "Uid") or ["0"]
        return int(real)

    @property
    def groups(self) -> set[int]:
        return set(map(int, [*_status(self.pid, "Gid"), *_status(self.pid, "Groups")]))

    @property
    def depth(self) -> int:
        """The depth of its PID namespace: 0 on this system, 1 in a container, and more in nested containers."""
        return max(0, len(_status(self.pid, "NSpid")) - 1)

    @property
    def cgroup(self) -> str:
        """The cgroup's path. Where a system has both the v1 and the unified hierarchy, systemd may use either."""
        paths = re.findall(r"^\d+:(?:name=systemd)?:(.*)", files.read(f"/proc/{self.pid}/cgroup"), re.MULTILINE)
        return max(paths, key=len, default="")

    @property
    def output(self) -> str:
        """The path that its standard output goes to, even if that was deleted."""
        return self._link("fd/1")

    @property
    def folder(self) -> str:
        return self._link("cwd")

    @property
    def binary(self) -> str:
        return self._link("exe")

    @property
    def binary_is_deleted(self) -> bool:
        """Whether its binary was deleted or replaced, as by a new build."""
        try:
            return os.readlink(f"/proc/{self.pid}/exe").endswith(" (deleted)")
        except OSError:
            return False

    @property
    def argv(self) -> list[str]:
        return files.read(f"/proc/{self.pid}/cmdline").split("\0")[:-1]

    @property
    def environment(self) -> list[str]:
        """The environment, as NAME=VALUE items."""
        return files.read(f"/proc/{self.pid}/environ").split("\0")[:-1]

    def open_files(self) -> list[str]:
        """Returns the files that it and its descendants have open, as far as this user may see them."""
        paths = []
        for pid in self.family():
            for descriptor in glob.glob(f"/proc/{pid}/fd/*"):
                with contextlib.suppress(OSError):
                    paths.append(os.readlink(descriptor))
        return paths

    def _link(self, name: str) -> str:
        try:
            return os.readlink(f"/proc/{self.pid}/{name}").removesuffix(" (deleted)")
        except OSError:
            return ""

    @property
    def suspended(self) -> bool:
        """Whether its main thread is stopped. Other threads may still spin as they wait for it."""
        fields = _stat(self.pid)
        return bool(fields) and fields[STATE] in ("T", "t")

    def cpu_seconds(self) -> float:
        ticks = 0
        for pid in self.family():
            if fields := _stat(pid):
                ticks += int(fields[USER_TICKS]) + int(fields[SYSTEM_TICKS])
        return ticks / TICKS

    def memory_mib(self, field: str = "VmRSS") -> int:
        return sum(memory_mib(field, f"/proc/{pid}/status") for pid in self.family())

    def send_signal(self, number: int) -> None:
        """Sends the signal, unless the process has ended."""
        with contextlib.suppress(ProcessLookupError):
            if self.alive:
                os.kill(self.pid, number)

    def end(self, grace: float, family: bool = True) -> None:
        """Sends SIGTERM, and SIGKILL after `grace` seconds. `family` includes its descendants."""
        end(self.members() if family else [self], grace)


def of_this_user() -> list[Process]:
    """Returns all of this user's processes."""
    owned = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if os.stat(f"/proc/{name}").st_uid == os.getuid() and (process := Process.find(int(name))):
                owned.append(process)
    return owned


def running(*programs: str) -> list[Process]:
    """Returns any user's processes whose program's name begins with one of these, oldest first."""
    pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
    matching = [Process.find(pid) for pid in pids if program_of(pid).startswith(programs)]
    return sorted(filter(None, matching), key=lambda process: (process.started, process.pid))


def end(members: list[Process], grace: float) -> None:
    """Sends the processes SIGTERM, and SIGKILL after `grace` seconds. Raises if one survives."""
    for number, timeout in ((signal.SIGTERM, grace), (signal.SIGKILL, KILL_SECONDS)):
        for member in members:
            member.send_signal(number)
        if commands.wait_until(lambda: not any(member.alive for member in members), timeout):
            return
    raise RigError(f"Process {members[0].pid} survived SIGKILL.", "It is stuck in a driver: reboot the host.")


def on_exit(process: Process, callback: Callable[[], object]) -> None:
    """Calls `callback` from a thread as soon as the process ends. Does nothing without pidfds, as before Linux 5.3."""

    def wait(descriptor: int) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(descriptor, selectors.EVENT_READ)
            selector.select()
        os.close(descriptor)
        callback()

    with contextlib.suppress(OSError, AttributeError):  # a Python that was built for older kernels lacks the call
        threading.Thread(target=wait, args=(os.pidfd_open(process.pid),), daemon=True).start()


def describe_exit(status: int | None) -> str:
    """Describes an exit, worded to follow "the server". A negative status is a signal's number, as in subprocess."""
    if status is None:
        return "exited"
    if status >= 0:
        return f"exited with status {status}"
    try:
        return f"was killed by {signal.Signals(-status).name}"
    except ValueError:
        return f"was killed by signal {-status}"


def parse_environment(assignments: list[str]) -> dict[str, str]:
    """Parses NAME=VALUE items, as an environment has them."""
    parts = [assignment.partition("=") for assignment in assignments]
    return {name: value for name, _, value in parts}
