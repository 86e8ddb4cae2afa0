"""Reads facts about the operating system: its features, files and limits."""

import contextlib
import glob
import importlib.util
import os
import re
import stat
from pathlib import Path

from llamarig.agent.system import processes
from llamarig.common import commands, files

CAP_SYS_RESOURCE = 1 << 24
INITIAL_UID_MAP = ["0", "0", "4294967295"]  # the uid_map outside any user namespace

# What a process has open while it uses a GPU, by backend. /dev/dxg is WSL2's.
GPU_DEVICES = {
    "cuda": ("/dev/nvidia", "/dev/dxg"),
    "rocm": ("/dev/kfd", "/dev/dxg"),
    "vulkan": ("/dev/dri/", "/dev/nvidia", "/dev/dxg"),
}


def glibc() -> str:
    try:
        return (os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc ")
    except (OSError, ValueError):
        return ""


def cores() -> int:
    """Returns the number of cores that this process may use."""
    return len(os.sched_getaffinity(0))


def oom_kills() -> int:
    """Returns how many processes the OOM killer has killed since the boot."""
    match = re.search(r"^oom_kill (\d+)", files.read("/proc/vmstat"), re.MULTILINE)
    return int(match[1]) if match else 0


def runs_systemd() -> bool:
    return os.path.isdir("/run/systemd/system")


def enforces_selinux() -> bool:
    return files.read("/sys/fs/selinux/enforce").strip() == "1"


def wsl_stops() -> bool:
    """Returns whether this is a WSL instance that shuts down when idle. systemd's services do not keep it running."""
    if "microsoft" not in files.read("/proc/sys/kernel/osrelease").lower():
        return False
    settings = "\n".join(map(files.read, glob.glob("/mnt/c/Users/*/.wslconfig")))
    return not re.search(r"^\s*instanceIdleTimeout *= *-1", settings, re.MULTILINE | re.IGNORECASE)


def lingers(user: str) -> bool:
    """Returns whether the user's units run while nobody is logged in."""
    return os.path.exists(f"/var/lib/systemd/linger/{user}")


def can_create_venv() -> bool:
    return importlib.util.find_spec("ensurepip") is not None  # Debian has it in a separate package


def stamps(paths: list[str]) -> dict[str, str]:
    """Returns the size and mtime of each path that exists, to detect a replaced file. A folder's stamp is ""."""
    by_path = {}
    for path in paths:
        with contextlib.suppress(OSError, ValueError):
            status = os.stat(os.path.expanduser(path))
            by_path[path] = f"{status.st_size} {int(status.st_mtime)}" if stat.S_ISREG(status.st_mode) else ""
    return by_path


def sizes(root: Path, paths: list[str]) -> dict[str, int]:
    by_path = {}
    for path in paths:
        with contextlib.suppress(OSError):
            by_path[path] = (root / path).stat().st_size
    return by_path


def user_manager() -> int:
    """Returns the PID of this user's systemd manager, or 0."""
    uid = os.getuid()
    if uid == 0:
        return 0
    group = f"user.slice/user-{uid}.slice/user@{uid}.service/init.scope/cgroup.procs"
    return min(map(int, files.read(f"/sys/fs/cgroup/{group}").split()), default=0)


def own_groups() -> set[int]:
    return {os.getgid(), *os.getgroups()}


def groups_of_services() -> set[int]:
    """Returns the groups that the user's services run with.

    A user's systemd keeps the groups that it started with, and restarting it would stop the user's models.
    """
    manager = processes.Process.find(user_manager())
    return manager.groups if manager else own_groups()


def inherited_memlock_mib() -> int | None:
    """Returns the memlock limit that services inherit from the user's manager and cannot exceed, or None."""
    if os.getuid() == 0 and runs_systemd() and may_raise_limits():
        return None
    return processes.memlock_mib(user_manager() or "self")


def may_raise_limits() -> bool:
    """Returns whether root can lift the memlock limit. Many containers and sandboxes withhold CAP_SYS_RESOURCE."""
    bounding = re.search(r"CapBnd:\s+(\w+)", files.read("/proc/self/status"))
    if not (bounding and int(bounding[1], 16) & CAP_SYS_RESOURCE):
        return False
    # In a user namespace, as under unprivileged LXC, root has every capability and none counts for this.
    is_real_root = files.read("/proc/self/uid_map").split() in (INITIAL_UID_MAP, [])
    return is_real_root or processes.memlock_mib(1) is None


def busy_cpu_seconds() -> float:
    """Returns the busy time of all cores since the boot, including the time that a hypervisor stole."""
    _, user, nice, system, _idle, _iowait, _irq, _softirq, steal, *_ = files.read("/proc/stat").split()
    return (int(user) + int(nice) + int(system) + int(steal)) / os.sysconf("SC_CLK_TCK")


def installed_packages(packages: list[str], manager: str) -> list[str]:
    """Returns those of the packages that are installed, or that an installed package provides."""
    if not packages:
        return []
    if manager == "apt-get":
        present = _debian_packages()
        return [package for package in packages if package.partition(":")[0] in present]
    query = ["pacman", "--deptest"] if manager == "pacman" else ["rpm", "--query", "--whatprovides"]
    return [package for package in packages if commands.run([*query, package]).ok]


def _debian_packages() -> set[str]:
    listing = commands.run(["dpkg-query", "--show", "--showformat=${Status} ${Package},${Provides}\n"]).output
    present = set()
    for line in listing.splitlines():
        names = line.partition(" ok installed ")[2]
        for name in names.split(","):
            if words := name.split():  # a version may follow
                present.add(words[0])
    return present
