"""Queries nvidia-smi and parses its output, for the agent, or for the controller where a host has no Python yet."""

from collections.abc import Callable

from llamarig.common import commands, signatures
from llamarig.protocol.cards import Gpu, Nvidia

SEARCH = "/usr/bin:/usr/local/bin:/usr/lib/wsl/lib:/usr/local/nvidia/bin:/usr/local/cuda/bin"
FIELDS = "index,name,compute_cap,memory.total,memory.free,{version},uuid"
CSV = "--format=csv,noheader,nounits"
DRIVER_NOT_LOADED = 9  # an exit status


def query(run: Callable[[list[str]], commands.Result]) -> commands.Result:
    """Asks for the cards. `run` calls nvidia-smi with the arguments that it is given."""
    # Driver 610 brought the second name and deprecated the first. One unknown field fails the whole query.
    for version in ("driver_version", "kmd_version"):
        result = run([f"--query-gpu={FIELDS.format(version=version)}", CSV])
        if result.ok or version not in result.output:
            break
    return result


def parse(result: commands.Result) -> Nvidia:
    rows = [row for row in rows_of(result.output) if len(row) >= 6 and row[2].replace(".", "").isdigit()]
    signature = signatures.match(result.output)
    if signature or not result.ok or not rows:
        problem = signature.name if signature else _guess_problem(result)
        return Nvidia(problem=problem, message=result.output.strip()[:400])
    gpus = []
    uuids = {}
    for index, name, capability, total, free, _, *uuid in rows:
        gpus.append(Gpu(int(index), name, int(capability.replace(".", "")), number(total), number(free)))
        if uuid:
            uuids[uuid[0]] = int(index)
    driver = rows[0][5].partition(" ")[0]  # a notice of deprecation may follow it
    return Nvidia(gpus, driver=driver, uuids=uuids)


def _guess_problem(result: commands.Result) -> str:
    """Returns the name of the likeliest signature, for output that matches none."""
    return "driver-not-loaded" if result.ok or result.status == DRIVER_NOT_LOADED else "gpu-lost"


def rows_of(text: str) -> list[list[str]]:
    rows = [[cell.strip() for cell in line.split(",")] for line in text.splitlines()]
    return [row for row in rows if row[0].isdigit()]


def number(cell: str) -> int | None:
    """Parses a cell that holds a number. Returns None for anything else, such as a Spark's [N/A]."""
    digits = cell.removesuffix(" MiB")
    return int(digits) if digits.isdigit() else None
