"""Asks NVIDIA's driver library for what nvidia-smi does not report."""

import ctypes
import os
import subprocess
import sys

from llamarig.agent.system import nvidia
from llamarig.common.background import Background

LIBRARY = "libcuda.so.1"
START_SECONDS = 20
# This runs in a separate process, since a context lasts as long as its process, and a driver can hang.
HOLD_A_CONTEXT = f"""
import ctypes, sys
cuda, context = ctypes.CDLL("{LIBRARY}"), ctypes.c_void_p()
if cuda.cuInit(0) == 0 and cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0:
    print("held", flush=True)
    sys.stdin.read()
"""


def newest_version() -> str:
    """Returns the newest CUDA that the driver supports, such as 13.0, or nothing. No card is woken for it."""
    number = ctypes.c_int()
    try:
        ctypes.CDLL(LIBRARY).cuDriverGetVersion(ctypes.byref(number))
    except (OSError, AttributeError):
        return ""
    return f"{number.value // 1000}.{number.value % 1000 // 10}" if number.value else ""


def context_mib(uuid: str) -> int:
    """Measures what an empty CUDA context takes of that card. Returns 0 where that cannot be done."""
    free_before = _free_mib(uuid)
    child = subprocess.Popen(
        [sys.executable, "-I", "-c", HOLD_A_CONTEXT],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "CUDA_VISIBLE_DEVICES": uuid},
    )
    assert child.stdout
    try:
        answer = Background(child.stdout.readline)
        if not (answer.ends_within(START_SECONDS) and answer.result()):
            return 0
        listed = sum(holder.mib for holder in nvidia.holders() if holder.pid == child.pid)
        return listed or max(0, free_before - _free_mib(uuid))  # WSL2 and containers do not list it
    finally:
        child.kill()
        Background(child.wait).ends_within(START_SECONDS)


def _free_mib(uuid: str) -> int:
    cards = nvidia.query()
    return next((gpu.free_mib or 0 for gpu in cards.gpus if gpu.index == cards.uuids.get(uuid)), 0)
