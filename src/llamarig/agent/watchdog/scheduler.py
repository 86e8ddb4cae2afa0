"""Collects the gateways' demand for models, and runs the rules of `agent/on_demand` that decide which are loaded."""

import contextlib
import time
from collections.abc import Callable

from llamarig.agent.on_demand import residency, survey
from llamarig.agent.on_demand.eviction import Room
from llamarig.agent.on_demand.residency import BLOCKED_SECONDS, Residency
from llamarig.agent.on_demand.scheduling import Round
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import amd, gpus
from llamarig.agent.watchdog.alerts import Alerts
from llamarig.agent.watchdog.gpu import GpuWatch
from llamarig.agent.watchdog.threads import SupervisedThread
from llamarig.common import files
from llamarig.common.background import Background
from llamarig.protocol.cards import Cards
from llamarig.protocol.gateway import Activity
from llamarig.protocol.spec import Demand
from llamarig.protocol.state import State, Wanted

TICK_SECONDS, IDLE_SECONDS = 0.25, 60  # it is also woken by each gateway's reply, and when the state changes
REPLY_SECONDS = 3  # for which a gateway's last reply counts
SURVEY_SECONDS = 1  # for which a measurement counts, while no server or request comes or goes


class Scheduler(SupervisedThread):
    def __init__(self, rig: Rig, alerts: Alerts, gpu: GpuWatch, wake_monitors: Callable[[], None]) -> None:
        super().__init__("load models on demand", alerts.send)
        self._rig = rig
        self._gpu = gpu
        self._wake_monitors = wake_monitors
        self._has_models = False
        self._replies: dict[
            str, tuple[float, dict[str, Activity]]
        ] = {}  # by gateway: its last reply's time and content
        self._used_at: dict[str, float] = {}  # by service: when it last had work, or was waited for
        self._waiting: dict[str, float] = {}  # by service: since when it has been waited for, with no room of its own
        self._last_survey: tuple[object, float, Room] | None = None  # what it covered, its time and its result

    def add_reply(self, gateway: str, usage: dict[str, Activity]) -> None:
        """Records a gateway's reply to a poll, and wakes the scheduler."""
        now = time.monotonic()
        self._replies[gateway] = (now, usage)
        for name, activity in usage.items():
            quiet = 0 if activity.waited_for else activity.quiet
            if quiet is not None:
                self._used_at[name] = max(self._used_at.get(name, 0), now - quiet)
        self.wake()

    def interval(self) -> float:
        return TICK_SECONDS if self._has_models else IDLE_SECONDS

    def retry_interval(self) -> float:
        return 2 * TICK_SECONDS

    def step(self) -> None:
        """Runs one round. It measures before it takes the lock, and starts over if the servers changed meanwhile."""
        state = self._rig.cached_state()
        self._has_models = bool(state.names(Wanted.ON_DEMAND))
        if not self._has_models:
            return
        before, usage = residency.read(self._rig), self._latest_usage()
        self._update_waiting(state, before, usage)
        has_work = self._waiting.keys() - before.loaded.keys() or (before.evicted and not state.trial)
        room = self._survey(state, before) if has_work else None
        with contextlib.ExitStack() as locks, residency.changing(self._rig) as models:
            if self._rig.cached_state() is not state or _servers_key(models) != _servers_key(before):
                self.wake()
                return
            busy = {name for name, activity in usage if activity.is_busy}
            decisions = Round(models, _demands(state), busy, in_trial=bool(state.trial))
            self._decide(state, decisions, room)
            if not (state.trial and models.candidate):
                self._cancel_needless_unloads(decisions, locks)
            has_changed = _decisions_key(models) != _decisions_key(before)
        if has_changed:
            self._wake_monitors()
            self.wake()

    def _decide(self, state: State, decisions: Round, room: Room | None) -> None:
        models = decisions.models
        models.expire_obstacles()
        if not state.trial:
            models.keep_only(decisions.demands)
        for name in models.loaded:
            models.mark_used(name, self._used_at.get(name, 0))
        decisions.unload_idle_models()
        if room and self._waiting:
            self._refuse_if_gpu_is_down(state, models)
            waiting = {name: since for name, since in self._waiting.items() if not models.recent_failure(name)}
            decisions.admit_next(waiting, room)
        elif room and models.evicted:
            decisions.put_back_next(room)

    def _latest_usage(self) -> list[tuple[str, Activity]]:
        recent = [usage for when, usage in list(self._replies.values()) if time.monotonic() - when < REPLY_SECONDS]
        return [item for usage in recent for item in usage.items()]

    def _update_waiting(self, state: State, models: Residency, usage: list[tuple[str, Activity]]) -> None:
        asked_for = {name for name, activity in usage if activity.waited_for} & _demands(state).keys()
        has_room = {name for name, model in models.loaded.items() if not model.unload_reason}
        waiting, now = [name for name in asked_for - has_room if not models.recent_failure(name)], models.now
        self._waiting = {name: self._waiting.get(name, now) for name in waiting}

    def _survey(self, state: State, models: Residency) -> Room:
        """Measures the host's memory, unless the last measurement still counts."""
        subject, now = (_servers_key(models), state, self._waiting), models.now
        if self._last_survey and not models.is_settling:
            last_subject, surveyed_at, room = self._last_survey
            if last_subject == subject and now - surveyed_at < SURVEY_SECONDS:
                return room
        cards, holders = Cards(), []
        if any(record.current.spec.backend != "cpu" for record in state.services.values()):
            query = Background(gpus.holders)
            cards, holders = Cards(self._gpu.cards(max_age=0), amd.cards()), query.result()
        room = survey.measure(self._rig, state, models, cards, holders)
        self._last_survey = (subject, now, room)
        return room

    def _refuse_if_gpu_is_down(self, state: State, models: Residency) -> None:
        """Refuses waiting CUDA models if the driver is broken, before a server that still works is evicted for them."""
        for name in self._waiting:
            if state.services[name].current.spec.backend == "cuda" and (problem := self._gpu.problem(REPLY_SECONDS)):
                models.refuse(name, BLOCKED_SECONDS, problem.cause, problem.remedy, problem.name)

    def _cancel_needless_unloads(self, decisions: Round, locks: contextlib.ExitStack) -> None:
        """Keeps each model that is asked for again and is in nobody's way, unless it is already being stopped.

        Its lock is held until the change is written.
        """
        for name in decisions.models.loaded.keys() & (self._waiting.keys() - decisions.blocking):
            if locks.enter_context(files.locked(self._rig.service_lock(name), wait=False)):
                decisions.models.cancel_unload(name)


def _demands(state: State) -> dict[str, Demand]:
    """Returns the settings of the services that may be loaded now."""
    in_trial = state.trial.names if state.trial else []
    specs = [state.services[name].current.spec for name in state.names(Wanted.ON_DEMAND) if name not in in_trial]
    return {spec.name: spec.demand for spec in specs if spec.demand}


def _servers_key(models: Residency) -> object:
    """Returns a value that changes when a server comes or goes."""
    return {name: model.admitted_at for name, model in models.loaded.items()}, models.candidate


def _decisions_key(models: Residency) -> object:
    """Returns a value that changes when a monitor has something to do."""
    return {name: model.unload_reason for name, model in models.loaded.items()}, models.failures, models.evicted
