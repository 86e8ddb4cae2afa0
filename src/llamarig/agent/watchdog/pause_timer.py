"""Ends a pause at its set time."""

import dataclasses
import time

from llamarig.agent.activation import promotion
from llamarig.agent.jobs import runner
from llamarig.agent.store import reserve
from llamarig.agent.store.rig import Rig
from llamarig.agent.watchdog.alerts import Alerts
from llamarig.common import files
from llamarig.protocol.activation import (
    Activation,
    Rollback,
)
from llamarig.protocol.jobs import RESUME, HubAccess, Job, JobStatus
from llamarig.protocol.service_control import ServiceControl
from llamarig.protocol.state import Generation, Pause, Record, State, Wanted

BY = "the watchdog"


class PauseTimer:
    def __init__(self, rig: Rig, alerts: Alerts) -> None:
        self._rig = rig
        self._alerts = alerts
        self._ending: Pause | None = None

    def step(self, state: State) -> None:
        """Resumes the host when due, as `start` would. If that fails, the pause still ends, as nobody would retry."""
        pause = state.pause
        if not (pause and pause.until and time.time() >= pause.until):
            return
        if self._ending != pause:
            reserve.free_if_disk_full(self._rig)
            job = Job.create(ServiceControl(state, {}, BY).resume(), "end the pause", None)
            runner.submit(self._rig, dataclasses.replace(job, id=RESUME), HubAccess(), [])
            self._ending = pause
        status = runner.follow(self._rig, [RESUME], 0)[RESUME]
        if status.finished and status.failure:
            self._end_without_the_gate(pause, status.failure.cause, has_gated=_has_gated(status))

    def _end_without_the_gate(self, pause: Pause, cause: str, has_gated: bool) -> None:
        """Ends the pause in the state alone. The monitors then start each service, and keep trying."""
        with files.locked(self._rig.activation_lock, wait=False) as is_held:
            if not is_held:
                return
            with self._rig.changing_state() as state:
                if state.pause != pause or state.trial:
                    return
                paused = {name: state.services[name] for name in state.names(Wanted.PAUSED)}
                earlier = {name: good for name, record in paused.items() if has_gated and (good := _last_gated(record))}
                specs = [
                    dataclasses.replace(earlier.get(name, record.current).spec, demand=record.current.spec.demand)
                    for name, record in paused.items()
                ]
                back_to = {name: generation.number for name, generation in earlier.items()}
                promotion.promote(state, Activation(BY, Rollback("revert", back_to), defer=specs, resume=pause), {})
        reverted = f" What was deployed of {', '.join(earlier)} during the pause is taken back." if earlier else ""
        self._alerts.send(f"The pause is over, but not all services passed their gate. {cause}{reverted}")


def _has_gated(status: JobStatus) -> bool:
    """Returns whether any gate began. If none did, the host was at fault, as when its driver had not loaded yet."""
    return any(gate.new for gate in status.gates.values())


def _last_gated(record: Record) -> Generation | None:
    """Returns the latest generation that passed a gate, unless the current one has.

    It must have the same name, address and keys, since only `deploy` may change those.
    """
    if record.current.is_gated:
        return None
    gated = [old for old in record.generations if old.is_gated and old.spec.access == record.current.spec.access]
    return next((old for old in reversed(gated) if old.spec.name == record.current.spec.name), None)
