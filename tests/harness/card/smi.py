"""The nvidia-smi of the simulated cards. It is copied into their folder, and reads what card.c writes there."""

import fcntl
import struct
import sys
from pathlib import Path

HELD = struct.Struct("8Q")  # bytes on each card
SHARED_POOL = 121
DRIVER_MIB = 450  # of the total, which CUDA never sees


def holders(folder):
    """MiB on each card, by the PID of each living process."""
    found = {}
    for file in (folder / "held").iterdir():
        with file.open("rb") as opened:
            try:
                fcntl.flock(opened, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                found[int(file.name)] = [size >> 20 for size in HELD.unpack(opened.read().ljust(HELD.size, b"\0"))]
    return found


def uuid(index):
    return f"GPU-{index:08d}-aaaa-bbbb-cccc-dddddddddddd"


def cards(folder):
    for index, line in enumerate((folder / "cards").read_text().splitlines()):
        usable, capability, name = line.split(", ")
        free = int(usable) - sum(sizes[index] for sizes in holders(folder).values())
        shared = int(capability) == SHARED_POOL
        yield {
            "index": index,
            "uuid": uuid(index),
            "name": name,
            "compute_cap": int(capability) / 10,
            "memory.total": "[N/A]" if shared else int(usable) + DRIVER_MIB,
            "memory.free": "[N/A]" if shared else free,
            "driver_version": "580.95.05",
            "temperature.gpu": "[N/A]",
            "power.draw": "[N/A]",
        }


def processes(folder):
    for pid, sizes in holders(folder).items():
        yield from ({"pid": pid, "gpu_uuid": uuid(index), "used_memory": mib} for index, mib in enumerate(sizes) if mib)


if __name__ == "__main__":
    query, _, fields = sys.argv[1].partition("=")
    rows = {"--query-gpu": cards, "--query-compute-apps": processes}.get(query)
    for row in rows(Path(__file__).parent) if rows else ():
        print(", ".join(str(row[field]) for field in fields.split(",")))
