"""Reads a host's current memory use, temperatures, power draw and free disk space."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from llamarig.agent.system import amd, gpus, nvidia, processes
from llamarig.agent.system.processes import Process
from llamarig.common import files
from llamarig.common.background import Background
from llamarig.protocol.cards import AmdGpu, Cards, Gpu, Holder
from llamarig.protocol.gauges import Gauges, Memory, Sensors
from llamarig.protocol.spec import RAM


def read(root: Path, servers: Mapping[str, Process]) -> Gauges:
    """Reads all the gauges. `servers` has each service's process."""
    nvidia_sensors, holders = Background(nvidia.sensors), Background(gpus.holders)
    return of_cards(root, servers, gpus.cards(), holders.result(), nvidia_sensors.result())


def of_cards(
    root: Path, servers: Mapping[str, Process], cards: Cards, holders: list[Holder], nvidia_sensors: dict[int, Sensors]
) -> Gauges:
    """Returns the gauges, for a caller that has asked nvidia-smi already."""
    total = processes.memory_mib("MemTotal")
    mapped = sum(server.memory_mib("RssFile") for server in servers.values())  # the kernel counts that as available
    used = min(total, total - processes.memory_mib("MemAvailable") + mapped)
    ram = Memory(RAM, total, used, {name: server.memory_mib() for name, server in servers.items()})
    readings = []
    for gpu in cards.gpus:
        on_gpu = [holder for holder in holders if len(cards.gpus) == 1 or cards.devices.get(holder.gpu) == gpu.device]
        sensors = amd.sensors(gpu) if isinstance(gpu, AmdGpu) else nvidia_sensors.get(gpu.index, Sensors())
        readings.append(dataclasses.replace(_memory(gpu, ram, _by_service(on_gpu, servers)), sensors=sensors))
    return Gauges(readings, ram, files.free_bytes(root) >> 20)


def _by_service(holders: list[Holder], servers: Mapping[str, Process]) -> dict[str, int]:
    held = {
        name: sum(holder.mib for holder in gpus.held_by(server.family(), holders)) for name, server in servers.items()
    }
    return {name: mib for name, mib in held.items() if mib}


def _memory(gpu: Gpu, ram: Memory, services: dict[str, int]) -> Memory:
    if gpu.shares_memory:
        return Memory(gpu.name, ram.total_mib, ram.used_mib, services, is_shared=True)
    used = None if gpu.total_mib is None or gpu.free_mib is None else gpu.total_mib - gpu.free_mib
    return Memory(gpu.name, gpu.total_mib, used, services)
