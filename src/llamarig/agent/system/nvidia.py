"""Asks nvidia-smi, which may be off PATH, broken, or stuck."""

import os
import shutil

from llamarig.common import commands, files, signatures
from llamarig.protocol.facts import Gpu, Holder, Nvidia

SEARCH = "/usr/bin:/usr/local/bin:/usr/lib/wsl/lib:/usr/local/nvidia/bin:/usr/local/cuda/bin"
FIELDS = "index,name,compute_cap,memory.total,memory.free,driver_version,uuid"
CSV = "--format=csv,noheader,nounits"
TIMEOUT = 15


def command() -> str | None:
    return shutil.which("nvidia-smi", path=f"{os.environ.get('PATH', '')}:{SEARCH}")


def query() -> Nvidia:
    if not (smi := command()):
        return Nvidia()
    return parse(commands.run([smi, f"--query-gpu={FIELDS}", CSV], TIMEOUT))


def parse(result: commands.Result) -> Nvidia:
    rows = [row for row in _rows(result.output) if len(row) >= 6 and row[2].replace(".", "").isdigit()]
    signature = signatures.match(result.output)
    if signature or not result.ok or not rows:
        unexplained = "driver-not-loaded" if result.ok or result.status == 9 else "gpu-lost"
        return Nvidia(problem=signature.name if signature else unexplained, message=result.output.strip()[:400])
    gpus = [Gpu(int(row[0]), row[1], int(row[2].replace(".", "")), _mib(row[3]), _mib(row[4])) for row in rows]
    return Nvidia(gpus, driver=rows[0][5], uuids={row[6]: int(row[0]) for row in rows if len(row) > 6})


def holders() -> list[Holder]:
    """None are listed where nvidia-smi cannot say."""
    if not (smi := command()):
        return []
    result = commands.run([smi, "--query-compute-apps=pid,gpu_uuid,used_memory", CSV], TIMEOUT)
    found = []
    for pid, *uuid, used in (row for row in _rows(result.output) if result.ok and len(row) > 1):
        program = files.read(f"/proc/{pid}/comm").strip() or "a process"
        found.append(Holder(int(pid), "".join(uuid), _mib(used) or 0, program))
    return found


def held_by(pids: list[int], listed: list[Holder]) -> list[Holder]:
    return [each for each in listed if each.pid in pids]


def is_working(pids: list[int]) -> bool:
    """Whether one of these processes is running kernels. A neighbour's work on the same card does not count."""
    result = commands.run([command() or "nvidia-smi", "pmon", "--count", "1", "--select", "u"], TIMEOUT)
    rows = [line.split() for line in result.output.splitlines() if not line.startswith("#")]
    return any(len(row) > 3 and _mib(row[1]) in pids and _mib(row[3]) for row in rows)


def watts() -> float | None:
    """Of all cards together."""
    result = commands.run([command() or "nvidia-smi", "--query-gpu=index,power.draw", CSV], TIMEOUT)
    draws = [float(row[-1]) for row in _rows(result.output) if row[-1].replace(".", "", 1).isdigit()]
    return sum(draws) if result.ok and draws else None


def _rows(text: str) -> list[list[str]]:
    rows = [[cell.strip() for cell in line.split(",")] for line in text.splitlines()]
    return [row for row in rows if row[0].isdigit()]


def _mib(cell: str) -> int | None:
    """A Spark says [N/A]."""
    number = cell.removesuffix(" MiB")
    return int(number) if number.isdigit() else None
