"""1,000 random tasks, inventory edits, faults and acts of damage, with the promises checked after each."""

import contextlib

import random_labs
from harness import machines, random_steps
from harness.watched_lab import watched_lab


@contextlib.contextmanager
def open_lab(folder):
    with machines.network() as network, watched_lab(network, folder) as lab:
        yield lab


if __name__ == "__main__":
    random_labs.run(open_lab, random_steps.STEPS, seeds=range(101, 111), at_once=4)
