"""Who has to go so that a service has room. It only reckons."""

from collections.abc import Collection
from dataclasses import dataclass, field

from llamarig.agent.on_demand.residency import Need


@dataclass(frozen=True)
class Room:
    """All sizes are MiB by device. A device that gives no figure is left out."""

    free: dict[str, int] = field(default_factory=dict)  # less what is promised to servers that do not hold it yet
    keep_free: dict[str, int] = field(default_factory=dict)  # of that, what is better not used
    needs: dict[str, Need] = field(default_factory=dict)  # of every deployed service
    fixed: list[Need] = field(default_factory=list)  # of those that make way for nobody
    loaded: dict[str, dict[str, int]] = field(default_factory=dict)  # what unloading each of the others would free
    others: dict[str, int] = field(default_factory=dict)  # the programs that are not ours, each with its GPU memory

    def victims(self, need: Need, first_to_go: list[str]) -> list[str]:
        """Its rivals, and then others until it fits. Where it never does, all that are on the devices that it lacks."""
        names = [name for name in first_to_go if name in self.loaded and name != need.name]
        rivals = [name for name in names if conflict(need, self.needs[name])]
        chosen: list[str] = []
        for name in names:
            lacking = self.lacking(need, without=[*rivals, *chosen])
            if name not in rivals and any(self.loaded[name].get(device) for device in lacking):
                chosen.append(name)
        # A small one need not go, if a large one that had to go after it makes room enough.
        for name in reversed(list(chosen)):
            if not self.lacking(need, without=[*rivals, *(other for other in chosen if other != name)]):
                chosen.remove(name)
        return [*rivals, *chosen]

    def lacking(self, need: Need, without: Collection[str] = ()) -> set[str]:
        """The devices that have too little for it."""
        return {
            device
            for device, mib in need.mib.items()
            if device in self.free and mib + need.spare_mib.get(device, 0) > self.usable(device, without)
        }

    def usable(self, device: str, without: Collection[str] = ()) -> int:
        return self._free(device, without) - self.keep_free.get(device, 0)

    def fixed_conflict(self, need: Need) -> str:
        return next((other.name for other in self.fixed if other.name != need.name and _take_turns(need, other)), "")

    def certain_lack(self, need: Need) -> str:
        """In words, where it could not load even if every other model on demand were gone."""
        for device, mib in need.certain_mib.items():
            if device in self.free and mib > (most := self._free(device, self.loaded)):
                held = "".join(f" {program} holds {size:,} MiB." for program, size in self.others.items())
                return (
                    f"It needs {need.mib[device]:,} MiB of {device}, and at most {max(0, most):,} can be freed.{held}"
                )
        return ""

    def _free(self, device: str, without: Collection[str]) -> int:
        return self.free[device] + sum(self.loaded[name].get(device, 0) for name in without)


def conflict(one: Need, other: Need) -> bool:
    """Where nothing says how much of a GPU one of them takes, it is given all."""
    uses = {one.gpu, other.gpu}
    return _take_turns(one, other) or ("unknown" in uses and "none" not in uses)


def _take_turns(one: Need, other: Need) -> bool:
    return one.port == other.port or (bool(one.share) and one.share == other.share)
