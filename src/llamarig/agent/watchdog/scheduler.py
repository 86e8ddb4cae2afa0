"""Hears what the gateways ask for, and decides which of the models that load on demand have room."""

import contextlib
import threading
import time
from collections.abc import Callable

from llamarig.agent.on_demand import residency, survey
from llamarig.agent.on_demand.eviction import Room
from llamarig.agent.on_demand.residency import SETTLE_SECONDS, Residency
from llamarig.agent.on_demand.scheduling import Turns
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import amd, gpus
from llamarig.agent.uplink import report
from llamarig.agent.watchdog.gpu import GpuWatch
from llamarig.common import files
from llamarig.common.background import Background
from llamarig.protocol.cards import Cards
from llamarig.protocol.gateway import Usage
from llamarig.protocol.spec import Demand
from llamarig.protocol.state import State, Wanted

TICK_SECONDS = 0.25
HEARD_SECONDS = 3  # for which a gateway's last word counts
SURVEY_SECONDS = 1  # for which a measurement counts, while no server or request comes or goes


class Scheduler:
    def __init__(self, rig: Rig, gpu: GpuWatch, wake_monitors: Callable[[], None]) -> None:
        self._rig = rig
        self._gpu = gpu
        self._wake_monitors = wake_monitors
        self._wake = threading.Event()
        self._heard: dict[str, tuple[float, dict[str, Usage]]] = {}  # by gateway: when, and what
        self._used: dict[str, float] = {}  # by service: when it last had work, or was waited for
        self._waiting: dict[str, float] = {}  # by service: since when it has been waited for, with no room of its own
        self._surveyed: tuple[object, float, Room] | None = None  # of which servers, when, and what was found
        self._work: Background[None] | None = None
        self._is_working = False

    def hear(self, gateway: str, usage: dict[str, Usage]) -> None:
        now = time.monotonic()
        self._heard[gateway] = (now, usage)
        for name, each in usage.items():
            quiet = 0 if each.waited_for else each.quiet
            if quiet is not None:
                self._used[name] = max(self._used.get(name, 0), now - quiet)
        self.wake()

    def wake(self) -> None:
        self._wake.set()

    def keep_working(self, state: State) -> None:
        """From a thread, for as long as a service loads on demand. Raises what ended the last one."""
        if self._is_working:
            return
        ended, self._work = self._work, None
        if state.names(Wanted.ON_DEMAND):
            self._is_working = True
            self._work = Background(self._work_on)
        if ended:
            ended.result()

    def _work_on(self) -> None:
        try:
            while report.current_state(self._rig).names(Wanted.ON_DEMAND):
                self._wake.clear()
                self._step()
                self._wake.wait(TICK_SECONDS)
        finally:
            self._is_working = False

    def _step(self) -> None:
        """It measures before it takes the lock, and decides nothing by a measurement that is out of date by then."""
        state, before = report.current_state(self._rig), residency.read(self._rig)
        usage = self._latest_usage()
        self._note_waiting(state, before, usage)
        has_work = self._waiting.keys() - before.stays.keys() or (before.displaced and not state.trial)
        room = self._survey(state, before) if has_work else None
        with contextlib.ExitStack() as locks, residency.changing(self._rig) as loads:
            if report.current_state(self._rig) is not state or _servers(loads) != _servers(before):
                self.wake()
                return
            busy = {name for name, each in usage if each.is_busy}
            turns = Turns(loads, _demands(state), busy, time.monotonic(), in_trial=bool(state.trial))
            self._decide(state, turns, room)
            if not (state.trial and loads.guest):
                self._call_back(turns, locks)
            has_news = _orders(loads) != _orders(before)
        if has_news:
            self._wake_monitors()
            self.wake()

    def _decide(self, state: State, turns: Turns, room: Room | None) -> None:
        loads = turns.loads
        _forget_the_past(state, turns)
        for name, stay in loads.stays.items():
            stay.used = max(stay.used, self._used.get(name, 0))
        turns.unload_the_idle()
        if room and self._waiting:
            self._block_those_without_a_gpu(state, turns)
            turns.arrange(
                {name: since for name, since in self._waiting.items() if not loads.refusing(name, turns.now)}, room
            )
        elif room and loads.displaced:
            turns.put_back(room)

    def _latest_usage(self) -> list[tuple[str, Usage]]:
        recent = [usage for at, usage in list(self._heard.values()) if time.monotonic() - at < HEARD_SECONDS]
        return [each for usage in recent for each in usage.items()]

    def _note_waiting(self, state: State, loads: Residency, usage: list[tuple[str, Usage]]) -> None:
        now = time.monotonic()
        asked_for = {name for name, each in usage if each.waited_for} & _demands(state).keys()
        has_room = {name for name, stay in loads.stays.items() if not stay.leaving}
        waiting = [name for name in asked_for - has_room if not loads.refusing(name, now)]
        self._waiting = {name: self._waiting.get(name, now) for name in waiting}

    def _survey(self, state: State, loads: Residency) -> Room:
        now = time.monotonic()
        subject = (_servers(loads), loads.freed, state, self._waiting)
        is_settling = now - loads.freed < SETTLE_SECONDS
        if (
            self._surveyed
            and self._surveyed[0] == subject
            and now - self._surveyed[1] < SURVEY_SECONDS
            and not is_settling
        ):
            return self._surveyed[2]
        cards, holders = Cards(), []
        if any(record.current.spec.backend != "cpu" for record in state.services.values()):
            asked = Background(gpus.holders)
            cards, holders = Cards(self._gpu.cards(max_age=0), amd.cards()), asked.result()
        room = survey.take(self._rig, state, loads, cards, holders)
        self._surveyed = (subject, now, room)
        return room

    def _block_those_without_a_gpu(self, state: State, turns: Turns) -> None:
        """Before any has to go for them: a server that runs may outlive its driver, but no new one starts."""
        for name in self._waiting:
            if state.services[name].current.spec.backend == "cuda" and (problem := self._gpu.problem(HEARD_SECONDS)):
                turns.block(name, problem.name, problem.cause, problem.remedy)

    def _call_back(self, turns: Turns, locks: contextlib.ExitStack) -> None:
        """One that is asked for again and is in nobody's way need not go, unless it is already being stopped.

        Its lock is kept until the change is written.
        """
        for name, stay in turns.loads.stays.items():
            may_stay = name in self._waiting and name not in turns.in_the_way and stay.leaving != "fault"
            if may_stay and locks.enter_context(files.locked(self._rig.service_lock(name), wait=False)):
                stay.leaving = ""


def _demands(state: State) -> dict[str, Demand]:
    in_trial = state.trial.names if state.trial else []
    specs = [state.services[name].current.spec for name in state.names(Wanted.ON_DEMAND) if name not in in_trial]
    return {spec.name: spec.demand for spec in specs if spec.demand}


def _forget_the_past(state: State, turns: Turns) -> None:
    loads = turns.loads
    loads.unable = {name: each for name, each in loads.unable.items() if not each.obstacle or turns.now < each.until}
    if not state.trial:
        loads.stays = {name: stay for name, stay in loads.stays.items() if name in turns.demands}
        loads.displaced = {name: used for name, used in loads.displaced.items() if name in turns.demands}


def _servers(loads: Residency) -> object:
    return {name: stay.since for name, stay in loads.stays.items()}, loads.guest


def _orders(loads: Residency) -> object:
    return {name: stay.leaving for name, stay in loads.stays.items()}, loads.unable, loads.displaced
