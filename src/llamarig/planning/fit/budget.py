"""Compares the memory that all of a host's services need with the memory that it has."""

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
LONGEST_CONTEXT = 2**20  # the most tokens that are tried for a model whose header gives no context length
CACHE_RAM_STEP = 256  # MiB
MARGIN_MIB = 450  # kept free on each card; on a real one, an estimate was short by 341 at most


@dataclass(frozen=True)
class Budget:
    capacity: dict[str, int]  # MiB by device
    subjects: Mapping[str, Subject]  # in the order in which they start
    shares: Mapping[str, str] = field(
        default_factory=dict
    )  # each service's share name; of the alternatives, only the largest counts
    pools: Mapping[str, str] = field(
        default_factory=dict
    )  # device -> the device whose memory it uses, as with unified memory
    others: Mapping[str, Mapping[str, int]] = field(default_factory=dict)  # by device: the MiB of other programs
    estimates: dict[str, Estimate] = field(default_factory=dict)
    on_demand: Collection[str] = ()  # services that are unloaded for each other, as those of a share are

    def __post_init__(self) -> None:
        """Estimates each service in the memory that earlier ones left: running ones first, on-demand ones last."""
        for name in sorted(self.subjects, key=lambda name: (name in self.on_demand, not self.subjects[name].running)):
            if name not in self.estimates:
                self.estimates[name] = Estimate()
                free = {device: size - self.used(device, LOADED, name) for device, size in self.capacity.items()}
                free |= {device: free[pool] for device, pool in self.pools.items()}
                self.estimates[name] = self._predict(self.subjects[name], free)

    def _predict(self, subject: Subject, free: dict[str, float]) -> Estimate:
        estimate = loading.predict(subject, free)
        for device in subject.devices.keys() - free.keys():
            estimate.unknown[device] = f"the memory of {device}"
        return estimate

    def used_by(self, name: str, device: str, parts: tuple[str, ...] = PARTS) -> float:
        devices = [device, *(other for other, pool in self.pools.items() if pool == device)]
        return self.estimates[name].mib(parts, *devices)

    def used(self, device: str, parts: tuple[str, ...] = PARTS, running: str = "") -> float:
        """Returns the MiB that all services use on the device.

        Of services that never run together, only the largest counts. If `running` is one of them, it counts instead.
        """
        groups: dict[str, list[float]] = {}
        for name in self.estimates:
            is_displaced = name != running and self._group(name) == self._group(running)
            if not is_displaced:
                groups.setdefault(self._group(name), []).append(self.used_by(name, device, parts))
        return sum(max(sizes) for sizes in groups.values())

    def _group(self, name: str) -> str:
        """Returns a key that is the same for services that take turns in memory."""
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
        """Returns whether the service fits, or None if that is uncertain.

        It is uncertain where a size is unknown, the answer depends on estimated parts, or no margin is left.
        """
        if self._cannot_hold(name, AT_LEAST):
            return False
        unknown = self.estimates[name].unknown and not self.subjects[name].measured
        return None if unknown or self.overfull(name) else True

    def with_args(self, name: str, changes: Mapping[str, str]) -> "Budget":
        """Returns a copy of the budget in which the service has these flags, and is estimated again."""
        subject = self.subjects[name].with_args(changes)
        others = {other: estimate for other, estimate in self.estimates.items() if other != name}
        return dataclasses.replace(self, subjects={**self.subjects, name: subject}, estimates=others)

    def max_context(self, name: str) -> int | None:
        """Returns the largest context that fits with no layer moved to RAM, or None if that cannot be estimated.

        It is at most what the model was trained for. The other services stay as they are.
        """
        model = self.subjects[name].headers.get("model")
        if not model or self.estimates[name].unknown.keys() - {"caches", "drafter", "projector"}:
            return None
        low, high = 0, (trained_context(model) or LONGEST_CONTEXT) // CELL_PADDING
        while low < high:
            middle = (low + high + 1) // 2
            trial = self.with_args(name, {"ctx-size": str(middle * CELL_PADDING)})
            if trial.overfull(name, LOADED) or trial.estimates[name].gpu_share < 1:
                high = middle - 1
            else:
                low = middle
        return low * CELL_PADDING

    def choose_caches(self, name: str, undecided: Iterable[str]) -> dict[str, str]:
        """Chooses cache-ram and ctx-checkpoints for the service: the server's defaults, or less.

        The `undecided` services, which have no sizes yet, share half of the RAM that is left.
        """
        names = set(undecided)
        decided_mib = sum(self.estimates[other].mib(("caches",)) for other in self.subjects.keys() - names)
        left = max(0, self.capacity[RAM] - (self.used(RAM, LOADED) + decided_mib))
        running_at_once = len({self.shares.get(other) or other for other in names})
        allowance = left / 2 / running_at_once
        checkpoint = self.estimates[name].checkpoint_mib
        checkpoints = self.subjects[name].default("ctx-checkpoints")
        if checkpoint:
            checkpoints = min(checkpoints, int(allowance / 2 / checkpoint))
        rest = int(allowance - checkpoints * checkpoint)
        cache_ram = min(self.subjects[name].default("cache-ram"), rest // CACHE_RAM_STEP * CACHE_RAM_STEP)
        return {"cache-ram": str(cache_ram), "ctx-checkpoints": str(checkpoints)}

    def cannot_load(self, name: str) -> list[str]:
        """Returns the devices that cannot hold even the parts whose size is certain."""
        return self._cannot_hold(name, CERTAIN)

    def _cannot_hold(self, name: str, parts: tuple[str, ...]) -> list[str]:
        overfull = self.overfull(name, parts, with_margin=False)
        return [device for device in overfull if device == RAM or not self.subjects[name].overflows]


def margin_mib(device: str) -> int:
    """Returns the MiB to keep free on the device. RAM needs none, since its capacity leaves some to the system."""
    return 0 if device == RAM else MARGIN_MIB
