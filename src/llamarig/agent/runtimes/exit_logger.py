"""Starts a server under a small parent process that logs how it ended, since only a parent learns an exit status."""

import fcntl
import json
import re
import subprocess
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from llamarig.agent.store.rig import PYTHON

# The command comes on standard input, so that `ps` and `pkill -f` find the server only once.
PARENT_SCRIPT = """\
import json, os, subprocess, sys  # llamarig: it waits for a server to end
argv, env, cwd, lock = json.load(sys.stdin)
try:
    server = subprocess.Popen(
        argv, stdin=subprocess.DEVNULL, stdout=sys.stderr, env=env, cwd=cwd, start_new_session=True
    )
except OSError as error:
    print(json.dumps([error.errno, error.strerror, error.filename]))
else:
    os.close(lock)
    print(server.pid, flush=True)
    status = server.wait()
    how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
    print(f"llamarig: process {server.pid} {how}", file=sys.stderr)
"""
EXIT_LINE = re.compile(r"llamarig: process (\d+) (?:was killed by signal (\d+)|exited with status (\d+))")


def start(argv: Sequence[str], log: Path, env: Mapping[str, str], cwd: Path, lock_file: Path) -> int:
    """Starts the server, and returns its PID. It and its parent outlive this process and its SSH session.

    The parent holds the lock until the server exists, so that nobody overlooks a server that is about to start.
    """
    log.parent.mkdir(exist_ok=True, mode=0o700)
    with log.open("ab") as output, lock_file.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        parent = subprocess.Popen(
            [PYTHON, "-I", "-S", "-c", PARENT_SCRIPT],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=output,
            cwd="/",
            start_new_session=True,
            pass_fds=[lock.fileno()],
        )
        assert parent.stdin and parent.stdout
        with parent.stdin:
            parent.stdin.write(json.dumps([argv, env, str(cwd), lock.fileno()]).encode())
    threading.Thread(target=parent.wait, daemon=True).start()  # leaves no zombie while we live
    with parent.stdout:
        answer = json.loads(parent.stdout.readline())
    if isinstance(answer, list):
        raise OSError(*answer)
    return int(answer)


def exit_status(log: str, pid: int) -> int | None:
    """Returns the exit status that the log has for that PID, negative for a signal, or None if it has none yet."""
    for logged_pid, signal_number, status in EXIT_LINE.findall(log):
        if int(logged_pid) == pid:
            return -int(signal_number) if signal_number else int(status)
    return None
