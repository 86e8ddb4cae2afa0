"""Runs seeded labs side by side, for the benchmarks that take random steps."""

import collections
import contextlib
import functools
import shutil
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from common import say
from harness import random_steps

STEPS = 100  # in each lab


def run(open_lab, steps, seeds, at_once):
    """`open_lab` is given a folder, and yields a lab. The log of one that breaks a promise is kept."""
    began = time.monotonic()
    with ProcessPoolExecutor(at_once) as pool:
        counts = sum(pool.map(functools.partial(one_lab, open_lab, steps), seeds), collections.Counter())
    for what, count in sorted(counts.items()):
        say(what, count)
    say("labs with a broken promise", sum(what.startswith("BROKEN") for what in counts))
    say("minutes", (time.monotonic() - began) / 60)


def one_lab(open_lab, steps, seed):
    folder = Path(tempfile.mkdtemp(prefix=f"llamarig-seed-{seed}-"))
    with (folder / "log").open("w", buffering=1) as log, contextlib.redirect_stdout(log), open_lab(folder) as lab:
        try:
            random_steps.walk(lab, seed, STEPS, steps)
        except (AssertionError, OSError):
            traceback.print_exc(file=log)
            print(*(lab.project.run(task, None).text for task in ("status", "logs --watchdog --host all")))
            return lab.counts + collections.Counter({f"BROKEN: see {log.name}": 1})
    shutil.rmtree(folder)
    return lab.counts
