"""Asks NVIDIA's driver library what nvidia-smi does not tell."""

import ctypes

LIBRARY = "libcuda.so.1"


def newest_version() -> str:
    """Returns the newest CUDA that the driver supports, such as 13.0, or nothing. No card is woken for it."""
    number = ctypes.c_int()
    try:
        ctypes.CDLL(LIBRARY).cuDriverGetVersion(ctypes.byref(number))
    except (OSError, AttributeError):
        return ""
    return f"{number.value // 1000}.{number.value % 1000 // 10}" if number.value else ""
