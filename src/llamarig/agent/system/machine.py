"""The operating system: its files and limits."""

import contextlib
import glob
import importlib.util
import os
import re
import stat
from pathlib import Path

from llamarig.agent.system import processes
from llamarig.common import files

CAP_SYS_RESOURCE = 1 << 24
EVERY_USER = ["0", "0", "4294967295"]  # the uid_map outside any user namespace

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
    """Those that this process may use."""
    return len(os.sched_getaffinity(0))


def oom_kills() -> int:
    """How many processes the kernel has killed for want of memory since the boot."""
    found = re.search(r"^oom_kill (\d+)", files.read("/proc/vmstat"), re.MULTILINE)
    return int(found[1]) if found else 0


def runs_systemd() -> bool:
    return os.path.isdir("/run/systemd/system")


def enforces_selinux() -> bool:
    return files.read("/sys/fs/selinux/enforce").strip() == "1"


def wsl_stops() -> bool:
    """systemd's services do not keep WSL running."""
    if "microsoft" not in files.read("/proc/sys/kernel/osrelease").lower():
        return False
    settings = "\n".join(map(files.read, glob.glob("/mnt/c/Users/*/.wslconfig")))
    return not re.search(r"^\s*instanceIdleTimeout *= *-1", settings, re.MULTILINE | re.IGNORECASE)


def lingers(user: str) -> bool:
    """Whether the user's units run while nobody is logged in."""
    return os.path.exists(f"/var/lib/systemd/linger/{user}")


def can_make_environments() -> bool:
    return importlib.util.find_spec("ensurepip") is not None  # Debian ships it apart


def stamps(paths: list[str]) -> dict[str, str]:
    """Of the paths that exist: enough to tell that a file was replaced, and nothing for a folder."""
    found = {}
    for path in paths:
        with contextlib.suppress(OSError, ValueError):
            status = os.stat(os.path.expanduser(path))
            found[path] = f"{status.st_size} {int(status.st_mtime)}" if stat.S_ISREG(status.st_mode) else ""
    return found


def sizes(root: Path, paths: list[str]) -> dict[str, int]:
    found = {}
    for path in paths:
        with contextlib.suppress(OSError):
            found[path] = (root / path).stat().st_size
    return found


def user_manager() -> int:
    """The PID of this user's systemd, or 0."""
    uid = os.getuid()
    if uid == 0:
        return 0
    group = f"user.slice/user-{uid}.slice/user@{uid}.service/init.scope/cgroup.procs"
    return min(map(int, files.read(f"/sys/fs/cgroup/{group}").split()), default=0)


def own_groups() -> set[int]:
    return {os.getgid(), *os.getgroups()}


def groups_of_services() -> set[int]:
    """A user's systemd keeps those that it started with, and restarting it would end the user's models."""
    manager = processes.Process.find(user_manager())
    return manager.groups if manager else own_groups()


def inherited_memlock_mib() -> int | None:
    """A user's units cannot exceed the limit of the user's manager."""
    if os.getuid() == 0 and runs_systemd() and may_raise_limits():
        return None
    return processes.memlock_mib(user_manager() or "self")


def may_raise_limits() -> bool:
    """Whether root here can have unlimited locked memory. Many containers and sandboxes withhold CAP_SYS_RESOURCE."""
    bounding = re.search(r"CapBnd:\s+(\w+)", files.read("/proc/self/status"))
    if not (bounding and int(bounding[1], 16) & CAP_SYS_RESOURCE):
        return False
    # In a user namespace, as under unprivileged LXC, root has every capability and none counts for this.
    is_real_root = files.read("/proc/self/uid_map").split() in (EVERY_USER, [])
    return is_real_root or processes.memlock_mib(1) is None


def busy_cpu_seconds() -> float:
    """Of all cores since the boot, with what a hypervisor gave to others."""
    _, user, nice, system, _idle, _iowait, _irq, _softirq, steal, *_ = files.read("/proc/stat").split()
    return (int(user) + int(nice) + int(system) + int(steal)) / os.sysconf("SC_CLK_TCK")
