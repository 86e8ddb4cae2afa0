"""Estimates a build's progress by compile time. A count of files would mislead, since a few take minutes."""

import contextlib
import itertools
import os
import re
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from llamarig.agent.jobs import compile_times
from llamarig.agent.jobs.compile_times import CACHE_HIT_SHARE, CompileTimes
from llamarig.agent.jobs.context import Context
from llamarig.agent.system.processes import Process
from llamarig.common import times

POLL_SECONDS = 1
SLOW_FILE_SECONDS = 120
OVERRUN = 0.25  # a running file is expected to need at least this share of its time so far again
TRUSTED_AFTER_FILES = 4


@dataclass(frozen=True)
class Progress:
    share: float
    seconds_left: float | None


def estimate(
    objects: list[str], durations: CompileTimes, finished: Mapping[str, float], running: Mapping[str, float], jobs: int
) -> Progress:
    """Estimates progress from the seconds spent on `finished` and `running` objects, which also show today's speed."""
    compiled = [name for name, seconds in finished.items() if seconds >= CACHE_HIT_SHARE * durations.expected(name)]
    slowness = sum(finished[name] for name in compiled) / sum(map(durations.expected, compiled)) if compiled else 1
    remaining = [
        max(slowness * durations.expected(name) - running.get(name, 0), OVERRUN * running.get(name, 0))
        for name in objects
        if name not in finished
    ]
    spent = sum(finished.values()) + sum(running.values())
    is_trusted = durations.measured or len(compiled) >= TRUSTED_AFTER_FILES
    seconds_left = max(sum(remaining) / jobs, *remaining) if remaining and is_trusted else None
    return Progress(spent / (spent + sum(remaining)) if spent else 0, seconds_left)


@contextlib.contextmanager
def reported(context: Context, build: Path, commands: str, durations: CompileTimes, jobs: int) -> Iterator[None]:
    """Reports the progress of the build that runs meanwhile. `commands` is what `ninja -t commands` prints."""
    phase = f"compiling, {jobs} at a time"
    objects = re.findall(r" -o (\S+\.o)\b", commands)
    has_ended = threading.Event()

    def report() -> None:
        while not has_ended.wait(POLL_SECONDS):
            running = _running(set(objects))
            progress = estimate(objects, durations, compile_times.finished(build), running, jobs)
            status = context.status
            status.done = max(status.done, min(99, int(100 * progress.share)))  # linking is still to come
            status.seconds_left = progress.seconds_left
            status.remark = _slowest(running)
            context.report()

    context.phase(phase, 100, "percent")
    reporter = threading.Thread(target=report, daemon=True)
    reporter.start()
    try:
        yield
    finally:
        has_ended.set()
        reporter.join()


def _running(objects: set[str]) -> dict[str, float]:
    """Returns how long each running compiler has run, by object. ninja prints a file only once it is done."""
    job = Process.find(os.getpid())
    seconds: dict[str, float] = {}
    for process in job.members() if job else ():
        for option, name in itertools.pairwise(process.argv):
            if option == "-o" and name in objects:
                seconds.setdefault(name, process.uptime)
    return seconds


def _slowest(running: Mapping[str, float]) -> str:
    name = max(running, key=lambda name: running[name], default="")
    if not name or running[name] < SLOW_FILE_SECONDS:
        return ""
    return f"{PurePosixPath(name).stem} has taken {times.format_duration(running[name])}"
