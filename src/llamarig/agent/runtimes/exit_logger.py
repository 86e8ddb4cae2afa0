"""Starts a server under a small parent that notes in the log how it ended. Nobody but its parent is told of that."""

import fcntl
import json
import re
import subprocess
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from llamarig.agent.store.rig import PYTHON

# The command comes on standard input, so that `ps` and `pkill -f` find the server only once.
KEEPER = """\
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
ENDING = re.compile(r"llamarig: process (\d+) (?:was killed by signal (\d+)|exited with status (\d+))")


def start(argv: Sequence[str], log: Path, env: Mapping[str, str], cwd: Path, lock_file: Path) -> int:
    """Returns the server's PID. Both outlive this process and its SSH session.

    The keeper holds the lock until the server exists, so that nobody misses one that is just about to.
    """
    log.parent.mkdir(exist_ok=True, mode=0o700)
    with log.open("ab") as output, lock_file.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        keeper = subprocess.Popen(
            [PYTHON, "-I", "-S", "-c", KEEPER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=output,
            cwd="/",
            start_new_session=True,
            pass_fds=[lock.fileno()],
        )
        assert keeper.stdin and keeper.stdout
        with keeper.stdin:
            keeper.stdin.write(json.dumps([argv, env, str(cwd), lock.fileno()]).encode())
    threading.Thread(target=keeper.wait, daemon=True).start()  # leaves no zombie while we live
    with keeper.stdout:
        answer = json.loads(keeper.stdout.readline())
    if isinstance(answer, list):
        raise OSError(*answer)
    return int(answer)


def exit_status(log: str, pid: int) -> int | None:
    """Negative for a signal. None until it is noted."""
    for noted_pid, signal_number, status in ENDING.findall(log):
        if int(noted_pid) == pid:
            return -int(signal_number) if signal_number else int(status)
    return None
