"""Reads AMD's cards, and which processes hold memory on them, from the kernel. No ROCm tool is needed."""

import collections
import glob
import re
from pathlib import Path

from llamarig.agent.system import processes
from llamarig.common import files
from llamarig.protocol.cards import AmdGpu, Holder
from llamarig.protocol.gauges import Sensors

CLASSES = Path("/sys/class")
SERVER_PROGRAMS = ("llama", "rpc-server", "ggml")  # looking into every process would take too long
MIN_HELD_MIB = 64  # a program that only lists the cards takes a little of each
UNITS = {"": 1, "KiB": 2**10, "MiB": 2**20}


def cards() -> list[AmdGpu]:
    """Returns the cards in the order of their render nodes, which is also HIP's."""
    nodes = [node for node in sorted(CLASSES.glob("drm/renderD*")) if (node / "device/mem_info_vram_total").exists()]
    return [_card(index, node / "device") for index, node in enumerate(nodes)]


def _card(index: int, device: Path) -> AmdGpu:
    def mib(name: str) -> int:
        return _number(device / f"mem_info_{name}") >> 20

    # The driver hides these for an APU, whose memory is what the BIOS set aside, or a share of RAM (GTT).
    integrated = not any((device / name).exists() for name in ("board_info", "mem_info_vram_vendor"))
    total, used = mib("vram_total"), mib("vram_used")
    if integrated:
        total, used = max(total, mib("gtt_total")), used + mib("gtt_used")
    name = files.read(device / "product_name").strip() or f"AMD device {files.read(device / 'device').strip()}"
    return AmdGpu(index, name, 0, total, max(0, total - used), address=device.resolve().name, integrated=integrated)


def sensors(card: AmdGpu) -> Sensors:
    """Reads the card's temperature and power. Older drivers give an average power, and newer ones may not."""

    def first(*names: str) -> int:
        paths = [path for name in names for path in CLASSES.glob(f"drm/renderD*/device/hwmon/hwmon*/{name}")]
        return next((_number(path) for path in paths if path.parents[2].resolve().name == card.address), 0)

    return Sensors(first("temp1_input") / 1e3 or None, first("power1_average", "power1_input") / 1e6 or None)


def holders() -> list[Holder]:
    """Returns the processes that hold memory on the cards.

    KFD counts ROCm's memory and DRM counts Vulkan's. On some kernels both count ROCm's.
    """
    if not (present := cards()):
        return []
    held = _counted_by_kfd() | _counted_by_drm(present)  # the larger of each
    return [
        Holder(pid, address, size >> 20, processes.program_of(pid) or "a process")
        for (pid, address), size in held.items()
        if size >> 20 >= MIN_HELD_MIB
    ]


def _counted_by_kfd() -> collections.Counter[tuple[int, str]]:
    """Returns the bytes that KFD counts, by PID and card."""
    held: collections.Counter[tuple[int, str]] = collections.Counter()
    for node in CLASSES.glob("kfd/kfd/topology/nodes/*"):
        if minor := re.search(r"^drm_render_minor (\d+)", files.read(node / "properties"), re.MULTILINE):
            address = (CLASSES / f"drm/renderD{minor[1]}/device").resolve().name
            for counter in glob.glob(f"{CLASSES}/kfd/kfd/proc/*/vram_{_number(node / 'gpu_id')}"):
                held[int(Path(counter).parent.name), address] = _number(Path(counter))
    return held


def _counted_by_drm(present: list[AmdGpu]) -> collections.Counter[tuple[int, str]]:
    held: collections.Counter[tuple[int, str]] = collections.Counter()
    for process in processes.running(*SERVER_PROGRAMS):
        descriptors = glob.glob(f"/proc/{process.pid}/fdinfo/*")
        for address, size in bytes_from_fdinfo(list(map(files.read, descriptors)), present).items():
            held[process.pid, address] = size
    return held


def bytes_from_fdinfo(descriptors: list[str], present: list[AmdGpu]) -> dict[str, int]:
    """Returns the bytes held on each card, from a process's fdinfo. A discrete card's GTT is RAM, and is left out."""
    fdinfos = [dict(re.findall(r"^drm-([\w-]+):\s*(.*)$", text, re.MULTILINE)) for text in descriptors]
    held = {}
    for card in present:
        clients = {info.get("client-id"): info for info in fdinfos if info.get("pdev") == card.address}
        pools = ("vram", "gtt") if card.integrated else ("vram",)
        held[card.address] = sum(_bytes(client, pool) for client in clients.values() for pool in pools)
    return held


def _bytes(client: dict[str, str], pool: str) -> int:
    number, _, unit = (client.get(f"resident-{pool}") or client.get(f"memory-{pool}") or "0").partition(" ")
    return int(number) * UNITS[unit.strip()]


def _number(path: Path) -> int:
    text = files.read(path).strip()
    return int(text) if text.isdigit() else 0
