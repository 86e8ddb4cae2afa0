"""Chooses which models to unload so that a service has room. No I/O."""

from collections.abc import Collection
from dataclasses import dataclass, field

from llamarig.agent.on_demand.residency import Need


@dataclass(frozen=True)
class Room:
    """A host's free memory, and who holds or needs the rest. Sizes are MiB by device, for devices that report any."""

    free: dict[str, int] = field(default_factory=dict)  # less what is promised to servers that do not hold it yet
    keep_free: dict[str, int] = field(default_factory=dict)  # the part of `free` that is better left unused
    needs: dict[str, Need] = field(default_factory=dict)  # of every deployed service
    fixed: list[Need] = field(default_factory=list)  # of the services that cannot be evicted
    loaded: dict[str, dict[str, int]] = field(default_factory=dict)  # by on-demand model: what unloading it would free
    others: dict[str, int] = field(default_factory=dict)  # the GPU memory of other programs, by program

    def victims(self, need: Need, first_to_go: list[str]) -> list[str]:
        """Returns the models to unload: those that conflict with `need`, and then others until it fits.

        If it never fits, that is all of those on the devices that are too full.
        """
        names = [name for name in first_to_go if name in self.loaded and name != need.name]
        conflicts = [name for name in names if conflict(need, self.needs[name])]
        chosen: list[str] = []
        for name in names:
            lacking = self.lacking(need, without=[*conflicts, *chosen])
            if name not in conflicts and any(self.loaded[name].get(device) for device in lacking):
                chosen.append(name)
        # A small model can stay if a larger one, chosen after it, frees enough by itself.
        for name in reversed(list(chosen)):
            if not self.lacking(need, without=[*conflicts, *(other for other in chosen if other != name)]):
                chosen.remove(name)
        return [*conflicts, *chosen]

    def lacking(self, need: Need, without: Collection[str] = ()) -> set[str]:
        """Returns the devices that have too little memory for `need`, even if the models in `without` are unloaded."""
        return {
            device
            for device, mib in need.mib.items()
            if device in self.free and mib + need.spare_mib.get(device, 0) > self.usable(device, without)
        }

    def usable(self, device: str, without: Collection[str] = ()) -> int:
        return self._free(device, without) - self.keep_free.get(device, 0)

    def fixed_conflict(self, need: Need) -> str:
        """Returns the name of a service that cannot be evicted and has the same port or share, or ""."""
        return next((other.name for other in self.fixed if other.name != need.name and _are_exclusive(need, other)), "")

    def describe_shortage(self, need: Need) -> str:
        """Returns why the model could not load even if all other on-demand models were unloaded, or ""."""
        for device, mib in need.certain_mib.items():
            if device in self.free and mib > (limit := self._free(device, self.loaded)):
                held = "".join(f" {program} holds {size:,} MiB." for program, size in self.others.items())
                return (
                    f"It needs {need.mib[device]:,} MiB of {device}, and at most {max(0, limit):,} can be freed.{held}"
                )
        return ""

    def _free(self, device: str, without: Collection[str]) -> int:
        return self.free[device] + sum(self.loaded[name].get(device, 0) for name in without)


def conflict(need: Need, other: Need) -> bool:
    """Returns whether two services cannot run together. One whose use of the GPU is unknown is given all of it."""
    uses = {need.gpu, other.gpu}
    return _are_exclusive(need, other) or ("unknown" in uses and "none" not in uses)


def _are_exclusive(need: Need, other: Need) -> bool:
    return need.port == other.port or (bool(need.share) and need.share == other.share)
