"""The memory that a host has for llamarig's services, and the devices that each of them sees."""

import re
from collections.abc import Collection, Mapping

from llamarig.planning.fit.placement import RAM
from llamarig.planning.service.planned import Request
from llamarig.protocol.cards import AmdGpu, Gpu
from llamarig.protocol.facts import Facts

DRIVER_MIB = 450  # of nvidia-smi's total, which is never free
NOTICED_MIB = 200


def by_device(by_uuid: Mapping[str, int], facts: Facts) -> dict[str, float]:
    """Nothing unless every card is still there."""
    devices = facts.cards.devices
    return {devices[uuid]: mib for uuid, mib in by_uuid.items()} if set(by_uuid) <= set(devices) else {}


def capacity(facts: Facts, ours: Collection[str] = ()) -> dict[str, int]:
    """What is free, and what the services `ours` hold now. A card that gives no figure is left out."""
    held = None if facts.state.pause else _held(facts, ours)  # what has a paused host's GPUs is to give them back
    found = {}
    for gpu in facts.cards.gpus:
        if gpu.total_mib and gpu.free_mib is not None and held is not None:
            found[gpu.device] = min(gpu.total_mib, gpu.free_mib + round(held.get(gpu.device, 0)))
        elif gpu.total_mib:
            found[gpu.device] = gpu.total_mib - DRIVER_MIB
    for_the_system = min(max(512, facts.total_mib // 20), 8192)
    found[RAM] = facts.total_mib - for_the_system
    if facts.nvidia.unified and facts.available_mib and held is not None:  # a GPU's share cannot be swapped out
        resident = sum(seen.memory_mib or 0 for name, seen in facts.services.items() if name in ours)
        found[RAM] = min(found[RAM], facts.available_mib + resident + round(sum(held.values())))
    return found


def pools(facts: Facts) -> dict[str, str]:
    return {gpu.device: RAM for gpu in facts.nvidia.gpus if gpu.shares_memory}


def others(facts: Facts, ours: Collection[str]) -> dict[str, dict[str, int]]:
    """By device, the MiB that each other program holds."""
    found: dict[str, dict[str, int]] = {}
    sizes = capacity(facts, ours)
    for gpu in facts.cards.gpus:
        named = {
            each.service or f"{each.program} (PID {each.pid})": each.mib
            for each in facts.holders
            if facts.cards.devices.get(each.gpu) == gpu.device and each.service not in ours and each.mib
        }
        rest = (gpu.total_mib or 0) - DRIVER_MIB - sizes.get(gpu.device, 0) - sum(named.values())
        if rest > NOTICED_MIB:
            lister = "the kernel" if gpu in facts.amd else "nvidia-smi"
            named[f"the desktop, or a program that {lister} does not list"] = rest
        found[RAM if gpu.shares_memory else gpu.device] = named
    return found


def visible(request: Request, facts: Facts) -> list[Gpu]:
    """The cards that the server calls CUDA0, CUDA1 and so on."""
    choice = request.choice
    listed = request.service.env.get("CUDA_VISIBLE_DEVICES")
    if listed is None or choice.backend != "cuda":
        return choice.gpus
    offered = sorted(choice.gpus, key=lambda gpu: gpu.index) if choice.image else facts.nvidia.gpus
    found = []
    for word in re.split(r" *, *", listed.strip()):
        by_uuid = [index for uuid, index in facts.nvidia.uuids.items() if word and uuid.startswith(word)]
        matching = [gpu for at, gpu in enumerate(offered) if word == str(at) or gpu.index in by_uuid]
        if word.startswith("MIG-"):  # a part of a card, of unknown size
            matching = [Gpu(-1, word, 0)]
        if not matching:  # CUDA ignores the rest, too
            break
        found.append(matching[0])
    return found


def visible_amd(request: Request, facts: Facts) -> list[AmdGpu]:
    """The cards that a ROCm or Vulkan server uses, in its order. None where that cannot be told from here."""
    service, present = request.service, facts.amd
    if any(name.endswith("_VISIBLE_DEVICES") for name in service.env):
        return []
    separate = [gpu for gpu in present if not gpu.integrated]  # llama.cpp takes an APU only where there is no other
    if request.choice.backend == "rocm":
        picked = [present[index] for index in service.gpus or () if index < len(present)]
        return picked or separate or present
    # Vulkan takes any maker's cards, and numbers them as its loader likes.
    others = {node.driver for node in facts.gpu_nodes} - {"amdgpu"}
    if facts.nvidia.gpus or service.gpus or "device" in service.args or (others and not separate):
        return []
    return separate or present


def _held(facts: Facts, ours: Collection[str]) -> dict[str, float] | None:
    """None where one of them runs on a GPU and nvidia-smi does not say with how much, as under WSL2."""
    found: dict[str, float] = {}
    for name in ours:
        spec = facts.state.serving(name)
        seen = facts.services.get(name)
        sizes = by_device(facts.gpu_mib_of(name), facts)
        on_a_gpu = spec and spec.backend != "cpu" and seen and seen.state in ("healthy", "loading")
        if on_a_gpu and not any(sizes.values()):
            return None
        for device, mib in sizes.items():
            found[device] = found.get(device, 0) + mib
    return found
