"""Whose turn it is. It changes only the residency that it is given.

Models are loaded in the order in which they were asked for. One that has to go first is given the time to finish what
its clients are doing, but no more than its `turn`.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from llamarig.agent.on_demand.eviction import Room, are_rivals
from llamarig.agent.on_demand.residency import SETTLE_SECONDS, Inability, Need, Residency, Stay
from llamarig.protocol.spec import Demand

PATIENCE_SECONDS = 2  # for the next request of clients that were at work while another model was waited for
SAME_MOMENT_SECONDS = 0.1
BLOCKED_SECONDS = 10
NOISE_MIB = 256  # of other programs, between two measurements
NO_ROOM = "no-room"


@dataclass
class Turns:
    loads: Residency
    demands: Mapping[str, Demand]  # of the services that may be loaded now
    busy: Collection[str]  # those that have a request, or are waited for
    now: float
    in_trial: bool = False
    in_the_way: set[str] = field(default_factory=set)  # of a model that is waited for; `arrange` finds them

    def unload_the_idle(self) -> None:
        for name, stay in self.loads.stays.items():
            idle = self.demands[name].idle if name in self.demands else None
            is_at_rest = stay.ready and not stay.leaving and name not in self.busy
            if idle and is_at_rest and self.now - max(stay.used, stay.ready) >= idle:
                stay.leaving = "idle"

    def arrange(self, waiting: Mapping[str, float], room: Room) -> None:
        """`waiting` says since when each is waited for. At most one is admitted, since that changes the room."""
        ahead: list[Need] = []
        contested: set[str] = set()  # the devices that those ahead are waiting for
        for name in sorted(waiting.keys() - self.loads.stays.keys(), key=lambda name: (waiting[name], name)):
            need = room.needs[name]
            if contested & need.mib.keys() or any(are_rivals(need, other) for other in ahead):
                continue
            victims = room.victims(need, self.loads.first_to_go())
            lacking = room.lacking(need)
            if self.in_trial and (room.lacking(need, without=victims) or self._has_a_rival_in_trial(need, room)):
                continue  # the trial's end will tell
            obstacle = _obstacle(need, room)
            if self._is_settling() and (obstacle or self._is_owed(lacking, room)):
                pass  # a moment will tell
            elif obstacle:
                self.block(name, NO_ROOM, obstacle, "End what holds its room, or `stop` another service.")
                continue
            elif victims:
                self._ask_to_leave(victims, waiting[name], room)
            else:
                self.loads.admit(name, Stay(since=self.now, used=self.now))
                self.in_the_way.update(self.loads.stays)  # nothing is known of those after it
                return
            self.in_the_way.update(victims)
            ahead.append(need)
            contested |= lacking

    def put_back(self, room: Room) -> None:
        """One of those that a trial displaced, if nothing has to go for it. The most recently used comes first."""
        name = max(self.loads.displaced, key=lambda name: self.loads.displaced[name])
        need = room.needs[name]
        has_a_rival = room.fixed_rival(need) or any(are_rivals(need, room.needs[other]) for other in room.loaded)
        if not has_a_rival and room.lacking(need) and self._is_settling():
            return
        used = self.loads.displaced.pop(name)
        if not (name in self.loads.stays or _obstacle(need, room) or room.victims(need, self.loads.first_to_go())):
            self.loads.admit(name, Stay(since=self.now, used=used, is_put_back=True))

    def block(self, name: str, kind: str, cause: str, remedy: str) -> None:
        self.loads.unable[name] = Inability(self.now + BLOCKED_SECONDS, cause, remedy, obstacle=kind)

    def _has_a_rival_in_trial(self, need: Need, room: Room) -> bool:
        guest = self.loads.guest
        return bool(room.fixed_rival(need) or (guest and are_rivals(need, guest)))

    def _is_settling(self) -> bool:
        """A server has just ended, and its memory may not show as free yet."""
        return bool(self.loads.freed) and self.now - self.loads.freed < SETTLE_SECONDS

    def _is_owed(self, devices: set[str], room: Room) -> bool:
        due = self.loads.due_mib
        return any(room.usable(device) < due[device] - NOISE_MIB for device in devices & due.keys())

    def _ask_to_leave(self, victims: list[str], waited_since: float, room: Room) -> None:
        """All together, or none."""
        if all(self._yields(name, waited_since) for name in victims):
            if any(self.loads.stays[name].leaving != "room" for name in victims):  # once, while they hold their memory
                self.loads.due_mib = {device: room.usable(device, without=victims) for device in room.free}
            for name in victims:
                stay = self.loads.stays[name]
                stay.leaving = "fault" if stay.leaving == "fault" else "room"

    def _yields(self, name: str, waited_since: float) -> bool:
        stay = self.loads.stays[name]
        turn = self.demands.get(name, Demand()).turn
        if stay.leaving or (stay.ready and self.now - max(stay.ready, waited_since) >= turn):
            return True
        if name in self.busy:
            return False
        was_quiet_already = stay.used <= waited_since + SAME_MOMENT_SECONDS
        return was_quiet_already or self.now - stay.used >= PATIENCE_SECONDS


def _obstacle(need: Need, room: Room) -> str:
    if rival := room.fixed_rival(need):
        return f"{rival}, which is always loaded, has its port or its share."
    return room.certain_lack(need)
