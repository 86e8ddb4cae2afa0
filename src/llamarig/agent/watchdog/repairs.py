"""Undoes an interrupted activation, and reverts an update that failed its probation. Retries both until they work."""

import contextlib
import dataclasses
import time
from collections.abc import Callable
from dataclasses import dataclass

from llamarig.agent.activation import recovery, rejection
from llamarig.agent.jobs import runner
from llamarig.agent.store import reserve
from llamarig.agent.store.rig import Rig
from llamarig.agent.watchdog.alerts import Alerts
from llamarig.agent.watchdog.threads import SupervisedThread, backoff
from llamarig.common import files
from llamarig.protocol import failures
from llamarig.protocol.activation import (
    UPDATES,
    Activation,
    Rollback,
)
from llamarig.protocol.health import Incident, Watch
from llamarig.protocol.jobs import REVERT, Failure, HubAccess, Job
from llamarig.protocol.state import Generation, Record, State, Wanted

POLL_SECONDS, IDLE_SECONDS = 0.5, 60  # it is also woken when the state changes
FIRST_PAUSE, MAX_PAUSE = 5, 6 * 3600  # seconds; each try may restart a server
FAILURES_TO_REVERT = 3


@dataclass
class Attempts:
    failed: int = 0
    next_at: float = 0


class Repairs(SupervisedThread):
    """Makes one repair at a time, since each may have to load a model."""

    def __init__(self, rig: Rig, alerts: Alerts) -> None:
        super().__init__("undo a change that was cut off or keeps failing", alerts.send)
        self._rig = rig
        self._alerts = alerts
        self._attempts: dict[str, Attempts] = {}  # by the repair's description

    def step(self) -> None:
        state = self._rig.cached_state()
        due = self._due(state)
        remembered = [*due, *self._attempts] if state.trial else due  # a trial only postpones a revert
        self._attempts = {action: self._attempts.get(action, Attempts()) for action in remembered}
        ready = [action for action in due if time.monotonic() >= self._attempts[action].next_at]
        if ready and not files.is_locked(self._rig.activation_lock):
            self._attempt(ready[0], due[ready[0]], self._attempts[ready[0]])

    def interval(self) -> float:
        """Returns how soon to look again. The death of a trial's job changes no file, so that is polled for."""
        return POLL_SECONDS if self._attempts else IDLE_SECONDS

    def _due(self, state: State) -> dict[str, Callable[[Attempts], None]]:
        if state.trial:
            return {f"undo the interrupted change to {', '.join(state.trial.names)}": self._undo}
        due: dict[str, Callable[[Attempts], None]] = {}
        for name in state.names(Wanted.RUNNING, Wanted.ON_DEMAND):
            record = state.services[name]
            if record.to_revert == record.current.number and (target := record.rollback_target):
                due[f"take {name} back from {record.current.spec.build} to {target.spec.build}"] = self._reverter(
                    record, target
                )
        return due

    def _attempt(self, action: str, repair: Callable[[Attempts], None], attempts: Attempts) -> None:
        try:
            repair(attempts)
        except Exception as error:
            failure = failures.describe(error)
            if not attempts.failed:
                message = f"The watchdog could not {action}, and keeps trying. {failure.cause} {failure.remedy}"
                self._alerts.announce("incident", message.strip())
            attempts.failed += 1
            attempts.next_at = time.monotonic() + backoff(FIRST_PAUSE, attempts.failed, MAX_PAUSE)
        else:
            attempts.next_at = time.monotonic() + FIRST_PAUSE
            if attempts.failed:
                self._alerts.announce("recovery", f"The watchdog has now been able to {action}.")

    def _undo(self, attempts: Attempts) -> None:
        if attempts.failed:  # on a full disk the trial cannot be removed from the state, so free some space first
            reserve.free_if_disk_full(self._rig)
            self._rig.repair_state()
        with files.locked(self._rig.activation_lock):
            recovery.undo_abandoned(self._rig)

    def _reverter(self, record: Record, target: Generation) -> Callable[[Attempts], None]:
        spec = record.current.spec
        work = Activation(
            by="the watchdog",
            purpose=Rollback("revert", back_to={spec.name: target.number}),
            start=[dataclasses.replace(target.spec, demand=spec.demand)],
            expected={spec.name: record.current.number},
        )
        job = dataclasses.replace(Job.create(work, f"revert {spec.name}", None), id=REVERT)

        def revert(_: Attempts) -> None:
            runner.submit(self._rig, job, HubAccess(), [])
            if failure := runner.wait(self._rig, REVERT).failure:
                raise failures.to_exception(failure)

        return revert


def revert_if_due(rig: Rig, record: Record, watch: Watch, incident: Incident) -> str:
    """Marks an update for a revert if it failed too often on probation. Returns the alert for that, or ""."""
    current = record.current
    spec = current.spec
    target = record.rollback_target
    on_probation = current.reason in UPDATES and abs(time.time() - current.at) < spec.health.probation
    if not (target and on_probation and watch.failures >= FAILURES_TO_REVERT):
        return ""
    if target.spec.access != spec.access:  # only `deploy` changes an address or a key
        return ""
    cause = f"It failed {watch.failures} times soon after its update, within health.probation."
    cause = f"{cause} {incident.summary}"
    with contextlib.suppress(OSError):  # with a full disk it stays as it is, and is still restarted
        with rig.changing_state() as state:
            if state.services[spec.name].to_revert == current.number:
                return ""
            state.services[spec.name].to_revert = current.number
        rejection.mark_rejected(rig, spec, Failure(cause, detail=incident.log))
        return f"{spec.name} goes back from {spec.build} to {target.spec.build}. {cause}"
    return ""
