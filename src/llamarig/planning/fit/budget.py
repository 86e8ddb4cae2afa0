"""All the services of a host against its memory."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from llamarig.planning.fit import loading
from llamarig.planning.fit.estimate import (
    CERTAIN,
    LOADED,
    PARTS,
    Estimate,
    Subject,
)
from llamarig.planning.fit.layers import CELL_PADDING, trained_context
from llamarig.planning.fit.placement import RAM

AT_LEAST = (*CERTAIN, "compute", "caches")
LONGEST_CONTEXT = 2**20  # that is tried for a model whose header gives none
CACHE_RAM_STEP = 256  # MiB
MARGIN_MIB = 450  # kept free on each card; on a real one, an estimate was short by 341 at most


@dataclass(frozen=True)
class Budget:
    capacity: dict[str, int]  # MiB by device
    subjects: Mapping[str, Subject]  # in the order in which they start
    shares: Mapping[str, str] = field(default_factory=dict)  # alternatives count as their largest
    pools: Mapping[str, str] = field(default_factory=dict)  # devices that draw on another's memory
    others: Mapping[str, Mapping[str, int]] = field(default_factory=dict)  # by device: the MiB of other programs
    estimates: dict[str, Estimate] = field(default_factory=dict)
    on_demand: Collection[str] = ()  # these make way for each other too

    def __post_init__(self) -> None:
        """Each finds free what those before it have left. Those that run come first; those on demand, last."""
        for name in sorted(self.subjects, key=lambda name: (name in self.on_demand, not self.subjects[name].running)):
            if name not in self.estimates:
                self.estimates[name] = Estimate()
                free = {device: size - self.used(device, LOADED, name) for device, size in self.capacity.items()}
                free |= {device: free[pool] for device, pool in self.pools.items()}
                self.estimates[name] = self._predict(self.subjects[name], free)

    def _predict(self, subject: Subject, free: dict[str, float]) -> Estimate:
        found = loading.predict(subject, free)
        for device in subject.devices.keys() - free.keys():
            found.unknown[device] = f"the memory of {device}"
        return found

    def used_by(self, name: str, device: str, parts: tuple[str, ...] = PARTS) -> float:
        drawing = [device, *(other for other, pool in self.pools.items() if pool == device)]
        return self.estimates[name].mib(parts, *drawing)

    def used(self, device: str, parts: tuple[str, ...] = PARTS, running: str = "") -> float:
        """Services that take turns count as their largest. With `running`, that one stands for its group."""
        groups: dict[str, list[float]] = {}
        for name in self.estimates:
            makes_way = name != running and self._group(name) == self._group(running)
            if not makes_way:
                groups.setdefault(self._group(name), []).append(self.used_by(name, device, parts))
        return sum(max(sizes) for sizes in groups.values())

    def _group(self, name: str) -> str:
        if name in self.on_demand:
            return "on demand"
        return f"share {self.shares[name]}" if self.shares.get(name) else name

    def overfull(self, name: str, parts: tuple[str, ...] = PARTS, with_margin: bool = True) -> list[str]:
        """Returns the devices that this service uses and that cannot hold all that is on them."""
        devices = [device for device in self.capacity if self.used_by(name, device, parts)]
        return [
            device
            for device in devices
            if self.used(device, parts, name) + with_margin * margin_mib(device) > self.capacity[device]
        ]

    def fits(self, name: str) -> bool | None:
        """None where something is not known, or where it depends on estimated parts, or leaves no margin."""
        if self._cannot_hold(name, AT_LEAST):
            return False
        unknown = self.estimates[name].unknown and not self.subjects[name].measured
        return None if unknown or self.overfull(name) else True

    def changed(self, name: str, changes: Mapping[str, str]) -> "Budget":
        subject = self.subjects[name].with_args(changes)
        others = {other: each for other, each in self.estimates.items() if other != name}
        return dataclasses.replace(self, subjects={**self.subjects, name: subject}, estimates=others)

    def max_context(self, name: str) -> int | None:
        """Up to what the model was trained for, with no layer moved to RAM and the other services as they are."""
        model = self.subjects[name].headers.get("model")
        if not model or self.estimates[name].unknown.keys() - {"caches", "drafter", "projector"}:
            return None
        low, high = 0, (trained_context(model) or LONGEST_CONTEXT) // CELL_PADDING
        while low < high:
            middle = (low + high + 1) // 2
            trial = self.changed(name, {"ctx-size": str(middle * CELL_PADDING)})
            if trial.overfull(name, LOADED) or trial.estimates[name].gpu_share < 1:
                high = middle - 1
            else:
                low = middle
        return low * CELL_PADDING

    def choose_caches(self, name: str, undecided: Iterable[str]) -> dict[str, str]:
        """The server's defaults, or less. Those who have not chosen yet share half of the memory that is left."""
        names = set(undecided)
        decided_mib = sum(self.estimates[other].mib(("caches",)) for other in self.subjects.keys() - names)
        left = max(0, self.capacity[RAM] - (self.used(RAM, LOADED) + decided_mib))
        running_at_once = len({self.shares.get(each) or each for each in names})
        allowance = left / 2 / running_at_once
        checkpoint = self.estimates[name].checkpoint_mib
        checkpoints = self.subjects[name].default("ctx-checkpoints")
        if checkpoint:
            checkpoints = min(checkpoints, int(allowance / 2 / checkpoint))
        rest = int(allowance - checkpoints * checkpoint)
        cache_ram = min(self.subjects[name].default("cache-ram"), rest // CACHE_RAM_STEP * CACHE_RAM_STEP)
        return {"cache-ram": str(cache_ram), "ctx-checkpoints": str(checkpoints)}

    def cannot_load(self, name: str) -> list[str]:
        return self._cannot_hold(name, CERTAIN)

    def _cannot_hold(self, name: str, parts: tuple[str, ...]) -> list[str]:
        overfull = self.overfull(name, parts, with_margin=False)
        return [device for device in overfull if device == RAM or not self.subjects[name].overflows]


def margin_mib(device: str) -> int:
    """RAM needs none, since its capacity leaves a part to the system."""
    return 0 if device == RAM else MARGIN_MIB
