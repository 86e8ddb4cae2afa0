"""Measures and frees memory on a host whose GPU shares its RAM, such as a DGX Spark."""

import contextlib
import re
from collections.abc import Iterable

from llamarig.agent.system import disk, nvidia, processes
from llamarig.common import files

DRIVER_OPTIONS = "/proc/driver/nvidia/params"
# The fields of /proc/meminfo that count as unavailable memory, apart from what the GPU's processes hold.
NAMED_USES = ("AnonPages", "Shmem", "Mlocked", "SUnreclaim", "KernelStack", "PageTables", "Hugetlb")
UNNAMED_MIB = 3072  # an allowance for the driver itself and the desktop


def available_mib() -> int:
    """Returns the memory that a new program could have."""
    return processes.memory_mib("MemAvailable") + pooled_mib()


def pooled_mib() -> int:
    """Estimates the memory that the driver has kept from programs that have ended.

    From 590 on, it hands that to the next program, or to Linux under pressure, and yet it does not count as available.
    No file gives its size, so it is taken to be what nothing else accounts for.
    """
    has_pools = re.search(r"^EnableSystemMemoryPools: *[1-9]", files.read(DRIVER_OPTIONS), re.MULTILINE)
    if not (has_pools and nvidia.query().unified):
        return 0
    holders = nvidia.holders()
    if not all(holder.mib for holder in holders):  # a process's unreported memory would be counted as the driver's
        return 0
    taken = processes.memory_mib("MemTotal") - processes.memory_mib("MemAvailable")
    accounted = sum(map(processes.memory_mib, NAMED_USES)) + sum(holder.mib for holder in holders)
    return max(0, taken - accounted - UNNAMED_MIB)


def release_page_cache(paths: Iterable[str]) -> None:
    """Drops these files from the page cache, which makes CUDA's allocations fail or crawl. Mapped pages stay."""
    if nvidia.query().unified:
        for path in paths:
            with contextlib.suppress(OSError), open(path, "rb") as file:
                disk.release_cache(file.fileno())
