"""Runs a program to its end, and waits for a condition. Both are bounded in time."""

import os
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from llamarig.common import files
from llamarig.common.errors import RigError

NOT_FOUND = 127
TIMED_OUT = 124


@dataclass(frozen=True)
class Result:
    status: int
    output: str  # both streams

    @property
    def ok(self) -> bool:
        return self.status == 0


def run(
    argv: Sequence[str], timeout: float = 60, env: Mapping[str, str] | None = None, cwd: Path | None = None
) -> Result:
    """Runs a program. Never raises, and never waits for a child that cannot be killed, as nvidia-smi can become."""
    try:
        child = subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**os.environ, "LC_ALL": "C", **(env or {})},
            cwd=cwd,
        )
    except OSError as error:
        return Result(NOT_FOUND, f"{argv[0]}: {error.strerror}")
    try:
        output = child.communicate(timeout=timeout)[0].decode(errors="replace")
    except subprocess.TimeoutExpired:
        child.kill()
        return Result(TIMED_OUT, f"{argv[0]} gave no answer in {timeout:g} s")
    return Result(child.returncode, output)


def check_output(argv: Sequence[str], timeout: float = 120, env: Mapping[str, str] | None = None) -> str:
    """Runs a program, and returns its output. Raises RigError if it fails."""
    result = run(argv, timeout, env)
    if not result.ok:
        raise RigError(f"`{' '.join(argv)}` failed.", "Its output follows.", files.last_lines(result.output, 20))
    return result.output


def wait_until(condition: Callable[[], object], seconds: float, every: float = 0.02) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(every)
    return True
