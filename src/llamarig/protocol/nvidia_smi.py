"""How nvidia-smi's answer becomes facts. The agent asks it, or the controller where a host has no Python yet."""

from llamarig.common import commands, signatures
from llamarig.protocol.facts import Gpu, Nvidia

SEARCH = "/usr/bin:/usr/local/bin:/usr/lib/wsl/lib:/usr/local/nvidia/bin:/usr/local/cuda/bin"
FIELDS = "index,name,compute_cap,memory.total,memory.free,driver_version,uuid"
CSV = "--format=csv,noheader,nounits"


def parse(result: commands.Result) -> Nvidia:
    rows = [row for row in rows_of(result.output) if len(row) >= 6 and row[2].replace(".", "").isdigit()]
    signature = signatures.match(result.output)
    if signature or not result.ok or not rows:
        unexplained = "driver-not-loaded" if result.ok or result.status == 9 else "gpu-lost"
        return Nvidia(problem=signature.name if signature else unexplained, message=result.output.strip()[:400])
    gpus = [Gpu(int(row[0]), row[1], int(row[2].replace(".", "")), number(row[3]), number(row[4])) for row in rows]
    return Nvidia(gpus, driver=rows[0][5], uuids={row[6]: int(row[0]) for row in rows if len(row) > 6})


def rows_of(text: str) -> list[list[str]]:
    rows = [[cell.strip() for cell in line.split(",")] for line in text.splitlines()]
    return [row for row in rows if row[0].isdigit()]


def number(cell: str) -> int | None:
    """A Spark says [N/A]."""
    digits = cell.removesuffix(" MiB")
    return int(digits) if digits.isdigit() else None
