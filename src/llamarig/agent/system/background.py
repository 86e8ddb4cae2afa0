"""Work in the background: processes that outlive their parent, or come last for the machine's time."""

import contextlib
import os
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from llamarig.agent.system.processes import Process
from llamarig.common import commands


def yield_to_others() -> None:
    """This process and its children come last for the processor and the disk, and first for an OOM kill."""
    os.nice(19)
    # Where the kernel groups by session, a process's own niceness counts for nothing.
    with contextlib.suppress(OSError):
        Path("/proc/self/autogroup").write_text("19")
    commands.run(["ionice", "--class", "2", "--classdata", "7", "--pid", str(os.getpid())])
    Path("/proc/self/oom_score_adj").write_text("1000")


def detach(
    argv: Sequence[str], log: Path, env: Mapping[str, str], cwd: Path, pid_file: Path | None = None
) -> subprocess.Popen[bytes]:
    """Starts a process that outlives this one and its SSH session, and writes it down."""
    log.parent.mkdir(exist_ok=True, mode=0o700)
    with log.open("ab") as output:
        child = subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=env, cwd=cwd, start_new_session=True
        )
    if pid_file and (process := Process.find(child.pid)):
        process.record(pid_file)
    threading.Thread(target=child.wait, daemon=True).start()  # leaves no zombie while we live
    return child


def fork_away(work: Callable[[], object]) -> None:
    """Does it in a copy of this process, which outlives it and its SSH session. It needs nothing on the disk."""
    if os.fork():
        return
    try:
        os.setsid()
        nowhere = os.open(os.devnull, os.O_RDWR)
        for stream in (0, 1, 2):
            os.dup2(nowhere, stream)
        work()
    finally:
        os._exit(0)
