"""1,000 random tasks, inventory edits, faults and acts of damage, with the promises checked after each."""

import collections
import contextlib
import shutil
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from common import say
from harness import machines, random_steps
from harness.watched_lab import watched_lab

SEEDS = range(101, 111)  # each has a lab of its own
STEPS = 100
AT_ONCE = 4


def one_lab(seed):
    folder = Path(tempfile.mkdtemp(prefix=f"llamarig-seed-{seed}-"))
    with (
        (folder / "log").open("w", buffering=1) as log,
        contextlib.redirect_stdout(log),
        machines.network() as network,
        watched_lab(network, folder) as lab,
    ):
        try:
            random_steps.walk(lab, seed, STEPS)
        except AssertionError:
            traceback.print_exc(file=log)
            print(lab.project.run("status", None).text, lab.read("logs/watchdog.own.log")[-5000:])
            return lab.counts + collections.Counter({f"BROKEN: see {log.name}": 1})
    shutil.rmtree(folder)
    return lab.counts


if __name__ == "__main__":
    began = time.monotonic()
    with ProcessPoolExecutor(AT_ONCE) as pool:
        counts = sum(pool.map(one_lab, SEEDS), collections.Counter())
    for what, count in sorted(counts.items()):
        say(what, count)
    say("labs with a broken promise", sum(what.startswith("BROKEN") for what in counts))
    say("minutes", (time.monotonic() - began) / 60)
