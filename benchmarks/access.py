"""2,000 random key changes, moves, wipes, backups and restores on two hosts, with every key tried after each."""

import os

import random_labs
from harness import access_lab

if __name__ == "__main__":
    cores = len(os.sched_getaffinity(0))
    random_labs.run(access_lab.access_lab, access_lab.STEPS, seeds=range(201, 221), at_once=cores + 1)
