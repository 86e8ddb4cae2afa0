"""AMD's cards and who has memory on them, from the kernel. It needs no tool of ROCm's."""

import collections
import glob
import re
from pathlib import Path

from llamarig.agent.system import processes
from llamarig.common import files
from llamarig.protocol.cards import AmdGpu, Holder
from llamarig.protocol.gauges import Sensors

CLASSES = Path("/sys/class")
SERVERS = ("llama", "rpc-server", "ggml")  # looking into every process would take too long
USED_MIB = 64  # a program that only lists the cards takes a little of each
UNITS = {"": 1, "KiB": 2**10, "MiB": 2**20}


def cards() -> list[AmdGpu]:
    """In the order of their render nodes, which is HIP's."""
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
    """An older driver averages the power, and a newer one may not."""

    def first(*names: str) -> int:
        paths = [path for name in names for path in CLASSES.glob(f"drm/renderD*/device/hwmon/hwmon*/{name}")]
        return next((_number(path) for path in paths if path.parents[2].resolve().name == card.address), 0)

    return Sensors(first("temp1_input") / 1e3 or None, first("power1_average", "power1_input") / 1e6 or None)


def holders() -> list[Holder]:
    """ROCm's memory is counted by KFD, Vulkan's by DRM, and on some kernels ROCm's by both."""
    if not (present := cards()):
        return []
    held = _counted_by_kfd() | _counted_by_drm(present)  # the larger of each
    return [
        Holder(pid, address, size >> 20, processes.program_of(pid) or "a process")
        for (pid, address), size in held.items()
        if size >> 20 >= USED_MIB
    ]


def _counted_by_kfd() -> collections.Counter[tuple[int, str]]:
    """Bytes, by process and card."""
    found: collections.Counter[tuple[int, str]] = collections.Counter()
    for node in CLASSES.glob("kfd/kfd/topology/nodes/*"):
        if minor := re.search(r"^drm_render_minor (\d+)", files.read(node / "properties"), re.MULTILINE):
            address = (CLASSES / f"drm/renderD{minor[1]}/device").resolve().name
            for counter in glob.glob(f"{CLASSES}/kfd/kfd/proc/*/vram_{_number(node / 'gpu_id')}"):
                found[int(Path(counter).parent.name), address] = _number(Path(counter))
    return found


def _counted_by_drm(present: list[AmdGpu]) -> collections.Counter[tuple[int, str]]:
    found: collections.Counter[tuple[int, str]] = collections.Counter()
    for process in processes.running(*SERVERS):
        descriptors = glob.glob(f"/proc/{process.pid}/fdinfo/*")
        for address, size in held_through(list(map(files.read, descriptors)), present).items():
            found[process.pid, address] = size
    return found


def held_through(descriptors: list[str], present: list[AmdGpu]) -> dict[str, int]:
    """Bytes by card, from a process's fdinfo. What a separate card keeps in GTT is in RAM, and does not count."""
    described = [dict(re.findall(r"^drm-([\w-]+):\s*(.*)$", text, re.MULTILINE)) for text in descriptors]
    found = {}
    for card in present:
        clients = {each.get("client-id"): each for each in described if each.get("pdev") == card.address}
        pools = ("vram", "gtt") if card.integrated else ("vram",)
        found[card.address] = sum(_bytes(client, pool) for client in clients.values() for pool in pools)
    return found


def _bytes(client: dict[str, str], pool: str) -> int:
    number, _, unit = (client.get(f"resident-{pool}") or client.get(f"memory-{pool}") or "0").partition(" ")
    return int(number) * UNITS[unit.strip()]


def _number(path: Path) -> int:
    text = files.read(path).strip()
    return int(text) if text.isdigit() else 0
