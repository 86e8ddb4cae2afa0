"""Works out the memory that a host has for llamarig's services, and the devices that each of them sees."""

import re
from collections.abc import Collection, Mapping

from llamarig.planning.fit.placement import RAM
from llamarig.planning.service.planned import Request
from llamarig.protocol.cards import AmdGpu, Gpu
from llamarig.protocol.facts import Facts

DRIVER_MIB = 450  # the part of nvidia-smi's total that is never free
MIN_REPORTED_MIB = 200


def by_device(by_uuid: Mapping[str, int], facts: Facts) -> dict[str, float]:
    """Returns the same sizes by device name, or {} if one of the cards is gone."""
    devices = facts.cards.devices
    return {devices[uuid]: mib for uuid, mib in by_uuid.items()} if set(by_uuid) <= set(devices) else {}


def capacity(facts: Facts, services: Collection[str] = ()) -> dict[str, int]:
    """Returns the MiB on each device that are free or held by `services`. A card of unknown size is left out."""
    held = (
        None if facts.state.pause else _held(facts, services)
    )  # on a paused host, other programs are expected to free the GPUs
    sizes = {}
    for gpu in facts.cards.gpus:
        if gpu.total_mib and gpu.free_mib is not None and held is not None:
            sizes[gpu.device] = min(gpu.total_mib, gpu.free_mib + round(held.get(gpu.device, 0)))
        elif gpu.total_mib:
            sizes[gpu.device] = gpu.total_mib - DRIVER_MIB
    reserved = min(max(512, facts.total_mib // 20), 8192)
    sizes[RAM] = facts.total_mib - reserved
    if facts.nvidia.unified and facts.available_mib and held is not None:  # a GPU's share cannot be swapped out
        resident = sum(observed.memory_mib or 0 for name, observed in facts.services.items() if name in services)
        sizes[RAM] = min(sizes[RAM], facts.available_mib + resident + round(sum(held.values())))
    return sizes


def pools(facts: Facts) -> dict[str, str]:
    """Maps each GPU that has unified memory to RAM."""
    return {gpu.device: RAM for gpu in facts.nvidia.gpus if gpu.shares_memory}


def other_programs(facts: Facts, services: Collection[str]) -> dict[str, dict[str, int]]:
    """Returns, by device, the MiB that each program other than `services` holds."""
    programs: dict[str, dict[str, int]] = {}
    sizes = capacity(facts, services)
    for gpu in facts.cards.gpus:
        held = {
            holder.service or f"{holder.program} (PID {holder.pid})": holder.mib
            for holder in facts.holders
            if facts.cards.devices.get(holder.gpu) == gpu.device and holder.service not in services and holder.mib
        }
        rest = (gpu.total_mib or 0) - DRIVER_MIB - sizes.get(gpu.device, 0) - sum(held.values())
        if rest > MIN_REPORTED_MIB:
            lister = "the kernel" if gpu in facts.amd else "nvidia-smi"
            held[f"the desktop, or a program that {lister} does not list"] = rest
        programs[RAM if gpu.shares_memory else gpu.device] = held
    return programs


def visible_gpus(request: Request, facts: Facts) -> list[Gpu]:
    """Returns the cards that the server calls CUDA0, CUDA1 and so on."""
    choice = request.choice
    listed = request.service.env.get("CUDA_VISIBLE_DEVICES")
    if listed is None or choice.backend != "cuda":
        return choice.gpus
    offered = sorted(choice.gpus, key=lambda gpu: gpu.index) if choice.image else facts.nvidia.gpus
    gpus = []
    for word in re.split(r" *, *", listed.strip()):
        by_uuid = [index for uuid, index in facts.nvidia.uuids.items() if word and uuid.startswith(word)]
        matching = [gpu for position, gpu in enumerate(offered) if word == str(position) or gpu.index in by_uuid]
        if word.startswith("MIG-"):  # a part of a card, of unknown size
            matching = [Gpu(-1, word, 0)]
        if not matching:  # CUDA ignores the rest, too
            break
        gpus.append(matching[0])
    return gpus


def visible_amd(request: Request, facts: Facts) -> list[AmdGpu]:
    """Returns the cards that a ROCm or Vulkan server uses, in its order, or [] if that cannot be known from here."""
    service, present = request.service, facts.amd
    if any(name.endswith("_VISIBLE_DEVICES") for name in service.env):
        return []
    discrete = [gpu for gpu in present if not gpu.integrated]  # llama.cpp takes an APU only where there is no other
    if request.choice.backend == "rocm":
        picked = [present[index] for index in service.gpus or () if index < len(present)]
        return picked or discrete or present
    # Vulkan takes any maker's cards, and numbers them as its loader likes.
    other_drivers = {node.driver for node in facts.gpu_nodes} - {"amdgpu"}
    if facts.nvidia.gpus or service.gpus or "device" in service.args or (other_drivers and not discrete):
        return []
    return discrete or present


def _held(facts: Facts, services: Collection[str]) -> dict[str, float] | None:
    """Returns the MiB that the services hold on each GPU, or None if nvidia-smi omits one of them, as under WSL2."""
    held: dict[str, float] = {}
    for name in services:
        spec = facts.state.serving(name)
        observed = facts.services.get(name)
        sizes = by_device(facts.gpu_mib_of(name), facts)
        on_a_gpu = spec and spec.backend != "cpu" and observed and observed.state in ("healthy", "loading")
        if on_a_gpu and not any(sizes.values()):
            return None
        for device, mib in sizes.items():
            held[device] = held.get(device, 0) + mib
    return held
