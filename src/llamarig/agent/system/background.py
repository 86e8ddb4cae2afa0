"""Starts processes that outlive their parent, and lowers a process's priority."""

import contextlib
import os
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from llamarig.agent.system.processes import Process
from llamarig.common import commands


def lower_priority() -> None:
    """Gives this process and its children the lowest CPU and disk priority, and makes them the first OOM victims."""
    os.nice(19)
    # Where the kernel schedules by session (autogroup), a process's own niceness has no effect.
    with contextlib.suppress(OSError):
        Path("/proc/self/autogroup").write_text("19")
    commands.run(["ionice", "--class", "2", "--classdata", "7", "--pid", str(os.getpid())])
    Path("/proc/self/oom_score_adj").write_text("1000")


def detach(
    argv: Sequence[str], log: Path, env: Mapping[str, str], cwd: Path, pid_file: Path | None = None
) -> subprocess.Popen[bytes]:
    """Starts a process that outlives this one and its SSH session, and records it in `pid_file`."""
    log.parent.mkdir(exist_ok=True, mode=0o700)
    with log.open("ab") as output:
        child = subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=env, cwd=cwd, start_new_session=True
        )
    if pid_file and (process := Process.find(child.pid)):
        process.record(pid_file)
    threading.Thread(target=child.wait, daemon=True).start()  # leaves no zombie while we live
    return child


def fork_detached(work: Callable[[], object]) -> None:
    """Runs `work` in a fork that outlives this process and its SSH session. No code has to be on the disk."""
    if os.fork():
        return
    try:
        os.setsid()
        devnull = os.open(os.devnull, os.O_RDWR)
        for stream in (0, 1, 2):
            os.dup2(devnull, stream)
        work()
    finally:
        os._exit(0)
