"""How nvidia-smi's answer becomes facts. The agent asks it, or the controller where a host has no Python yet."""

from llamarig.common import commands, signatures
from llamarig.protocol.cards import Gpu, Nvidia

SEARCH = "/usr/bin:/usr/local/bin:/usr/lib/wsl/lib:/usr/local/nvidia/bin:/usr/local/cuda/bin"
FIELDS = "index,name,compute_cap,memory.total,memory.free,driver_version,uuid"
CSV = "--format=csv,noheader,nounits"
DRIVER_NOT_LOADED = 9  # an exit status


def parse(result: commands.Result) -> Nvidia:
    rows = [row for row in rows_of(result.output) if len(row) >= 6 and row[2].replace(".", "").isdigit()]
    signature = signatures.match(result.output)
    if signature or not result.ok or not rows:
        problem = signature.name if signature else _unexplained(result)
        return Nvidia(problem=problem, message=result.output.strip()[:400])
    gpus = []
    uuids = {}
    for index, name, capability, total, free, _, *uuid in rows:
        gpus.append(Gpu(int(index), name, int(capability.replace(".", "")), number(total), number(free)))
        if uuid:
            uuids[uuid[0]] = int(index)
    return Nvidia(gpus, driver=rows[0][5], uuids=uuids)


def _unexplained(result: commands.Result) -> str:
    """The name of the likeliest signature."""
    return "driver-not-loaded" if result.ok or result.status == DRIVER_NOT_LOADED else "gpu-lost"


def rows_of(text: str) -> list[list[str]]:
    rows = [[cell.strip() for cell in line.split(",")] for line in text.splitlines()]
    return [row for row in rows if row[0].isdigit()]


def number(cell: str) -> int | None:
    """A Spark says [N/A]."""
    digits = cell.removesuffix(" MiB")
    return int(digits) if digits.isdigit() else None
