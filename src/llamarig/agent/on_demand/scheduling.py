"""Decides which model is loaded or unloaded next. No I/O.

Models are loaded in the order in which they were asked for. One that has to make room is given the time to finish what
its clients are doing, but no more than its `turn`.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from llamarig.agent.on_demand.eviction import Room, conflict
from llamarig.agent.on_demand.residency import BLOCKED_SECONDS, Need, Residency
from llamarig.protocol.spec import Demand

GRACE_SECONDS = 2  # to wait for the next request of a client that was active while another model was waited for
SAME_MOMENT_SECONDS = 0.1
NOISE_MIB = 256  # of other programs, between two measurements
NO_ROOM = "no-room"


@dataclass
class Round:
    """One round of the scheduler's decisions."""

    models: Residency
    demands: Mapping[str, Demand]  # of the services that may be loaded now
    busy: Collection[str]  # those that have a request, or are waited for
    in_trial: bool = False
    blocking: set[str] = field(default_factory=set)  # the models that block a waiting one; `admit_next` fills it

    def unload_idle_models(self) -> None:
        for name, model in self.models.loaded.items():
            idle = self.demands[name].idle if name in self.demands else None
            is_at_rest = model.ready_at and name not in self.busy
            if idle and is_at_rest and self.models.now - max(model.used_at, model.ready_at) >= idle:
                self.models.ask_to_unload(name, "idle")

    def admit_next(self, waiting: Mapping[str, float], room: Room) -> None:
        """Admits at most one model, since that changes the room, and has room made for those that lack it.

        `waiting` says since when each model has been waited for.
        """
        models = self.models
        ahead: list[Need] = []
        contested: set[str] = set()  # the devices that those ahead are waiting for
        for name in sorted(waiting.keys() - models.loaded.keys(), key=lambda name: (waiting[name], name)):
            need = room.needs[name]
            if contested & need.mib.keys() or any(conflict(need, other) for other in ahead):
                continue
            victims = room.victims(need, models.eviction_order())
            lacking = room.lacking(need)
            if self.in_trial and (room.lacking(need, without=victims) or self._conflicts_with_trial(need, room)):
                continue  # there may be room when the trial has ended
            obstacle = _obstacle(need, room)
            if models.is_settling and (obstacle or self._is_memory_due(lacking, room)):
                pass  # there may be room in a moment
            elif obstacle:
                remedy = "End what holds its room, or `stop` another service."
                models.refuse(name, BLOCKED_SECONDS, obstacle, remedy, NO_ROOM)
                continue
            elif not victims:
                models.admit(name)
                self.blocking.update(models.loaded)  # the models behind it in the queue were not examined
                return
            elif all(self._can_unload(victim, waiting[name]) for victim in victims):
                models.make_room(victims, {device: room.usable(device, without=victims) for device in room.free})
            self.blocking.update(victims)
            ahead.append(need)
            contested |= lacking

    def put_back_next(self, room: Room) -> None:
        """Admits the most recently used of the models that a trial evicted, if nothing has to go for it."""
        models = self.models
        name = max(models.evicted, key=lambda name: models.evicted[name])
        need = room.needs[name]
        has_conflict = room.fixed_conflict(need) or any(conflict(need, room.needs[other]) for other in room.loaded)
        if not has_conflict and room.lacking(need) and models.is_settling:
            return
        if name in models.loaded or _obstacle(need, room) or room.victims(need, models.eviction_order()):
            models.drop_evicted([name])
        else:
            models.admit(name, is_put_back=True)

    def _conflicts_with_trial(self, need: Need, room: Room) -> bool:
        candidate = self.models.candidate
        return bool(room.fixed_conflict(need) or (candidate and conflict(need, candidate)))

    def _is_memory_due(self, devices: set[str], room: Room) -> bool:
        """Returns whether one of those devices has yet to show the memory of the models that were unloaded."""
        due = self.models.due_mib
        return any(room.usable(device) < due[device] - NOISE_MIB for device in devices & due.keys())

    def _can_unload(self, name: str, waited_since: float) -> bool:
        """Returns whether a model has had its turn, or its clients are done."""
        model, now = self.models.loaded[name], self.models.now
        turn = self.demands.get(name, Demand()).turn
        if model.unload_reason or (model.ready_at and now - max(model.ready_at, waited_since) >= turn):
            return True
        if name in self.busy:
            return False
        was_quiet_already = model.used_at <= waited_since + SAME_MOMENT_SECONDS
        return was_quiet_already or now - model.used_at >= GRACE_SECONDS


def _obstacle(need: Need, room: Room) -> str:
    """Returns why the model could not load whatever was unloaded, or ""."""
    if other := room.fixed_conflict(need):
        return f"{other}, which is always loaded, has its port or its share."
    return room.describe_shortage(need)
