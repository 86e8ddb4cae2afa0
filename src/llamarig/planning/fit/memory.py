"""The memory that a host has for llamarig's services, and the devices that each of them sees."""

import re
from collections.abc import Collection, Mapping

from llamarig.planning.fit.placement import RAM
from llamarig.planning.service.planned import Request
from llamarig.protocol.facts import Facts, Gpu
from llamarig.protocol.spec import gpu_device

DRIVER_MIB = 450  # of nvidia-smi's total, which is never free
NOTICED_MIB = 200


def device_name(gpu: Gpu) -> str:
    return gpu_device(gpu.index)


def by_device(by_uuid: Mapping[str, int], facts: Facts) -> dict[str, float]:
    """Nothing unless every card is still there."""
    uuids = facts.nvidia.uuids
    return {gpu_device(uuids[uuid]): mib for uuid, mib in by_uuid.items()} if set(by_uuid) <= set(uuids) else {}


def capacity(facts: Facts, ours: Collection[str] = ()) -> dict[str, int]:
    """What is free, and what the services `ours` hold now. A card that gives no figure is left out."""
    held = None if facts.state.pause else _held(facts, ours)  # what has a paused host's GPUs is to give them back
    found = {}
    for gpu in facts.nvidia.gpus:
        if gpu.total_mib and gpu.free_mib is not None and held is not None:
            found[device_name(gpu)] = min(gpu.total_mib, gpu.free_mib + round(held.get(device_name(gpu), 0)))
        elif gpu.total_mib:
            found[device_name(gpu)] = gpu.total_mib - DRIVER_MIB
    for_the_system = min(max(512, facts.total_mib // 20), 8192)
    found[RAM] = facts.total_mib - for_the_system
    if facts.nvidia.unified and facts.available_mib and held is not None:  # a GPU's share cannot be swapped out
        resident = sum(seen.memory_mib or 0 for name, seen in facts.services.items() if name in ours)
        found[RAM] = min(found[RAM], facts.available_mib + resident + round(sum(held.values())))
    return found


def pools(facts: Facts) -> dict[str, str]:
    return {device_name(gpu): RAM for gpu in facts.nvidia.gpus if gpu.shares_memory}


def others(facts: Facts, ours: Collection[str]) -> dict[str, dict[str, int]]:
    """By device, the MiB that each other program holds."""
    found: dict[str, dict[str, int]] = {}
    sizes = capacity(facts, ours)
    for gpu in facts.nvidia.gpus:
        named = {
            each.service or f"{each.program} (PID {each.pid})": each.mib
            for each in facts.holders
            if facts.nvidia.uuids.get(each.gpu) == gpu.index and each.service not in ours and each.mib
        }
        rest = (gpu.total_mib or 0) - DRIVER_MIB - sizes.get(device_name(gpu), 0) - sum(named.values())
        if rest > NOTICED_MIB:
            named["the desktop, or a program that nvidia-smi does not list"] = rest
        found[RAM if gpu.shares_memory else device_name(gpu)] = named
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


def _held(facts: Facts, ours: Collection[str]) -> dict[str, float] | None:
    """None where one of them runs on a GPU and nvidia-smi does not say with how much, as under WSL2."""
    found: dict[str, float] = {}
    for name in ours:
        spec = facts.state.serving(name)
        seen = facts.services.get(name)
        sizes = by_device(facts.gpu_mib_of(name), facts)
        on_a_gpu = spec and spec.backend != "cpu" and seen and seen.condition in ("healthy", "loading")
        if on_a_gpu and not any(sizes.values()):
            return None
        for device, mib in sizes.items():
            found[device] = found.get(device, 0) + mib
    return found
