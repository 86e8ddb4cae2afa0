"""Faults to inject into a real server or job. It runs on a test host too, as a script: `faults.py NAME PID`."""

import ctypes
import os
import shutil
import signal
import sys
import time

PTRACE_SEIZE, PTRACE_INTERRUPT, ALL_THREADS = 0x4206, 0x4207, 0x40000000


def hang(pid):
    """Stops only the main thread, so that /health still answers. It lasts until the process is killed."""
    libc = ctypes.CDLL(None, use_errno=True)
    for request in (PTRACE_SEIZE, PTRACE_INTERRUPT):
        assert libc.ptrace(request, pid, None, None) == 0, os.strerror(ctypes.get_errno())
    deadline = time.monotonic() + 300
    while time.monotonic() < deadline:
        found, status = os.waitpid(pid, ALL_THREADS | os.WNOHANG)
        if found and not os.WIFSTOPPED(status):
            return
        time.sleep(0.05)


def garble(pid):
    """Overwrites half of the weights in a server's own memory. Zeros would only skip layers, which it half survives."""
    with open(f"/proc/{pid}/maps") as maps:
        anonymous = [row[0].split("-") for row in map(str.split, maps) if len(row) == 5 and row[1] == "rw-p"]
    start, end = max(((int(start, 16), int(end, 16)) for start, end in anonymous), key=lambda each: each[1] - each[0])
    with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
        memory.seek(start + (end - start) // 4)
        memory.write(b"\x2c" * ((end - start) // 2))


def held_up_script(server, command):
    """Returns a script that runs a shell command before the server loads. It tells its version and flags at once."""
    return f'#!/bin/sh\ncase "$*" in *--version | *--help) ;; *) {command} ;; esac\nexec {server} "$@"\n'


def held_up_server(server, command, folder):
    """Writes that script into the folder, and returns its path."""
    script = folder / "llama-server"
    script.write_text(held_up_script(server, command))
    script.chmod(0o755)
    return script


def damage(model):
    """In place, so that it still loads, and talks nonsense."""
    size = os.path.getsize(model)
    with open(model, "r+b") as weights:
        weights.seek(size // 2)
        weights.write(bytes(size - size // 2))


def delete_folder(folder):
    """The watchdog may write to it meanwhile, and those files stay."""
    shutil.rmtree(folder, ignore_errors=True)


def kill_job(rig_root, pattern):
    """Kills the newest job whose name matches."""
    pid_file = max(rig_root.glob(f"jobs/{pattern}/pid"), key=os.path.getmtime)
    os.kill(int(pid_file.read_text().split()[1]), signal.SIGKILL)


if __name__ == "__main__":
    {"hang": hang}[sys.argv[1]](int(sys.argv[2]))
