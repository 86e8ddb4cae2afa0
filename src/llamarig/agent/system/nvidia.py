"""Queries nvidia-smi, which may be off PATH, broken, or hung."""

import glob
import os
import re
import shutil

from llamarig.agent.system import processes
from llamarig.common import commands, files
from llamarig.protocol import nvidia_smi
from llamarig.protocol.cards import Holder, Nvidia, Power
from llamarig.protocol.gauges import Sensors
from llamarig.protocol.names import UVM_NODE

TIMEOUT = 15


def command() -> str | None:
    return shutil.which("nvidia-smi", path=f"{os.environ.get('PATH', '')}:{nvidia_smi.SEARCH}")


def query() -> Nvidia:
    if not (smi := command()):
        return Nvidia()
    return nvidia_smi.parse(nvidia_smi.query(lambda arguments: commands.run([smi, *arguments], TIMEOUT)))


def holders() -> list[Holder]:
    """Returns the processes that hold GPU memory, or [] if nvidia-smi cannot list them."""
    rows = [row for row in _rows("--query-compute-apps=pid,gpu_uuid,used_memory") if len(row) > 1]
    listed = []
    for pid, *uuid, used in rows:
        program = processes.program_of(int(pid)) or "a process"
        listed.append(Holder(pid=int(pid), gpu="".join(uuid), mib=nvidia_smi.number(used) or 0, program=program))
    return listed


def is_working(pids: list[int]) -> bool:
    """Returns whether one of these processes is running kernels. Other work on the same card does not count."""
    result = commands.run([command() or "nvidia-smi", "pmon", "--count", "1", "--select", "u"], TIMEOUT)
    for line in result.output.splitlines():
        match line.split():
            case [card, pid, _, busy_percent, *_] if not card.startswith("#"):
                if nvidia_smi.number(pid) in pids and nvidia_smi.number(busy_percent):
                    return True
    return False


def sensors() -> dict[int, Sensors]:
    """Returns each card's temperature and power draw, by its index."""
    rows = _rows("--query-gpu=index,temperature.gpu,power.draw")
    return {int(row[0]): Sensors(_decimal(row[1]), _decimal(row[2])) for row in rows if len(row) == 3}


def watts() -> float | None:
    """Returns the power draw of all cards together."""
    draws = [reading.watts for reading in sensors().values() if reading.watts is not None]
    return sum(draws) if draws else None


def power() -> list[Power]:
    rows = _rows("--query-gpu=index,uuid,power.limit,power.min_limit,power.max_limit,persistence_mode")
    return [
        Power(int(index), uuid, _decimal(limit), _decimal(lowest), _decimal(highest), persistence == "Enabled")
        for index, uuid, limit, lowest, highest, persistence in rows
    ]


def _rows(option: str) -> list[list[str]]:
    """Returns the rows that a query option prints, or [] if nvidia-smi is missing or fails."""
    if (smi := command()) and (result := commands.run([smi, option, nvidia_smi.CSV], TIMEOUT)).ok:
        return nvidia_smi.rows_of(result.output)
    return []


def _decimal(cell: str) -> float | None:
    return float(cell) if cell.replace(".", "", 1).isdigit() else None


def device_nodes() -> list[str]:
    """Returns the cards' device nodes by card index, which follows the PCI bus. A node's own number may differ."""
    descriptions = [files.read(path) for path in sorted(glob.glob("/proc/driver/nvidia/gpus/*/information"))]
    minors = re.findall(r"^Device Minor:\s*(\d+)", "\n".join(descriptions), re.MULTILINE)
    uvm_is_available = os.path.exists(UVM_NODE) or shutil.which("nvidia-modprobe")
    return [f"/dev/nvidia{minor}" for minor in minors] if uvm_is_available else []


def make_device_nodes() -> None:
    """Creates the UVM device node, which Docker needs before it starts a container.

    Without a udev rule, the node appears only when the first program after a boot uses CUDA.
    """
    if not os.path.exists(UVM_NODE):
        commands.run(["nvidia-modprobe", "--unified-memory", "--create-nvidia-device-file=0"])
