"""All the services of a host against its memory."""

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from llamarig.decisions.fit.estimate import (
    CERTAIN,
    DEFAULT_CACHE_RAM,
    DEFAULT_CHECKPOINTS,
    PARTS,
    RAM,
    Estimate,
    Subject,
    estimate,
)
from llamarig.decisions.fit.layers import CELL_PADDING, whole
from llamarig.host.records.facts import Facts, Gpu

DRIVER_MIB = 480  # llama.cpp sees this much less than nvidia-smi
WITHOUT_CACHES = PARTS[:-1]


@dataclass(frozen=True)
class Budget:
    capacity: dict[str, int]  # MiB by device
    subjects: Mapping[str, Subject]
    shares: Mapping[str, str] = field(default_factory=dict)  # alternatives count as their largest
    pools: Mapping[str, str] = field(default_factory=dict)  # devices that draw on another's memory
    estimates: dict[str, Estimate] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in self.subjects.keys() - self.estimates.keys():
            self.estimates[name] = estimate(self.subjects[name])

    def of_service(self, name: str, device: str, parts: tuple[str, ...] = PARTS) -> float:
        drawing = [device, *(other for other, pool in self.pools.items() if pool == device)]
        return sum(self.estimates[name].mib(parts, each) for each in drawing)

    def used(self, device: str, parts: tuple[str, ...] = PARTS, running: str = "") -> float:
        """With `running`, that service stands for its share."""
        groups: dict[str, list[float]] = {}
        for name in self.subjects:
            share = self.shares.get(name)
            if not (share and running != name and share == self.shares.get(running)):
                groups.setdefault(f"share {share}" if share else name, []).append(self.of_service(name, device, parts))
        return sum(map(max, groups.values()))

    def overfull(self, name: str, parts: tuple[str, ...] = PARTS) -> list[str]:
        """The devices that this service uses and that cannot hold all that is on them."""
        devices = [device for device in self.capacity if self.of_service(name, device, parts)]
        return [device for device in devices if self.used(device, parts, name) > self.capacity[device]]

    def fits(self, name: str) -> bool | None:
        return False if self.overfull(name) else None if self.estimates[name].unknown else True

    def changed(self, name: str, changes: Mapping[str, str]) -> "Budget":
        subject = dataclasses.replace(self.subjects[name], args={**self.subjects[name].args, **changes})
        others = {other: each for other, each in self.estimates.items() if other != name}
        return dataclasses.replace(self, subjects={**self.subjects, name: subject}, estimates=others)

    def max_context(self, name: str) -> int | None:
        """Up to what the model was trained for, with the other services as they are."""
        model = self.subjects[name].headers.get("model")
        if not model or "kv" in self.estimates[name].unknown:
            return None
        low, high = 0, (whole(model.get("context_length")) or 1 << 20) // CELL_PADDING
        while low < high:
            middle = (low + high + 1) // 2
            too_much = self.changed(name, {"ctx-size": str(middle * CELL_PADDING)}).overfull(name, WITHOUT_CACHES)
            low, high = (low, middle - 1) if too_much else (middle, high)
        return low * CELL_PADDING

    def choose_caches(self, name: str, undecided: Iterable[str]) -> dict[str, str]:
        """The server's defaults, or less. Those who have not chosen yet share half of the memory that is left."""
        names = set(undecided)
        taken = self.used(RAM, WITHOUT_CACHES) + sum(
            self.estimates[other].mib(("caches",)) for other in self.subjects.keys() - names
        )
        allowance = max(0, self.capacity[RAM] - taken) / 2 / len({self.shares.get(each) or each for each in names})
        checkpoint = self.estimates[name].checkpoint_mib
        checkpoints = min(DEFAULT_CHECKPOINTS, int(allowance / 2 / checkpoint)) if checkpoint else DEFAULT_CHECKPOINTS
        cache_ram = min(DEFAULT_CACHE_RAM, int(allowance - checkpoints * checkpoint) // 256 * 256)
        return {"cache-ram": str(cache_ram), "ctx-checkpoints": str(checkpoints)}

    def cannot_load(self, name: str) -> list[str]:
        return self.overfull(name, CERTAIN)


def device_name(gpu: Gpu) -> str:
    return f"GPU {gpu.index}"


def capacity(facts: Facts) -> dict[str, int]:
    gpus = {device_name(gpu): gpu.total_mib - DRIVER_MIB for gpu in facts.nvidia.gpus if gpu.total_mib}
    return gpus | {RAM: facts.total_mib - min(max(512, facts.total_mib // 20), 8192)}


def pools(facts: Facts) -> dict[str, str]:
    return {device_name(gpu): RAM for gpu in facts.nvidia.gpus if not gpu.total_mib}
