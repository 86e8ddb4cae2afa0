"""Undoes an activation that was cut off, and reverts an update that failed its probation. Both are tried until done."""

import dataclasses
import time
from collections.abc import Callable
from dataclasses import dataclass

from llamarig.agent.activation import recovery
from llamarig.agent.jobs import runner
from llamarig.agent.store import reserve
from llamarig.agent.store.rig import Rig
from llamarig.agent.watchdog.alerts import Alerts
from llamarig.common import files
from llamarig.common.background import Background
from llamarig.protocol import failures
from llamarig.protocol.jobs import REVERT, Activation, HubAccess, Job
from llamarig.protocol.state import Generation, Record, State, Wanted

FIRST_PAUSE, LONGEST_PAUSE = 5, 6 * 3600  # seconds; each try may restart a server


@dataclass
class Attempts:
    failed: int = 0
    next_at: float = 0


class Repairs:
    """One at a time, on a thread, since each may have to load a model."""

    def __init__(self, rig: Rig, alerts: Alerts) -> None:
        self._rig = rig
        self._alerts = alerts
        self._attempts: dict[str, Attempts] = {}  # by what is to be done
        self._running: Background[None] | None = None

    def step(self, state: State) -> None:
        if self._running and not self._running.ends_within(0):
            return
        due = self._due(state)
        remembered = [*due, *self._attempts] if state.trial else due  # a revert is only put off by another change
        self._attempts = {what: self._attempts.get(what, Attempts()) for what in remembered}
        ready = [what for what in due if time.monotonic() >= self._attempts[what].next_at]
        if ready and not files.is_locked(self._rig.activation_lock):
            self._running = Background(self._attempt, ready[0], due[ready[0]], self._attempts[ready[0]])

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

    def _attempt(self, what: str, repair: Callable[[Attempts], None], attempts: Attempts) -> None:
        try:
            repair(attempts)
        except Exception as error:
            failure = failures.describe(error)
            if not attempts.failed:
                message = f"The watchdog could not {what}, and keeps trying. {failure.cause} {failure.remedy}"
                self._alerts.announce("incident", message.strip())
            attempts.next_at = time.monotonic() + min(FIRST_PAUSE * 2 ** min(attempts.failed, 20), LONGEST_PAUSE)
            attempts.failed += 1
        else:
            attempts.next_at = time.monotonic() + FIRST_PAUSE  # until the watchdog has read the new state
            if attempts.failed:
                self._alerts.announce("recovery", f"The watchdog has now been able to {what}.")

    def _undo(self, attempts: Attempts) -> None:
        if attempts.failed:  # on a full disk the trial cannot be struck from the state, so a restart would be in vain
            reserve.spend(self._rig)
            self._rig.mend_state()
        with files.locked(self._rig.activation_lock):
            recovery.undo_abandoned(self._rig)

    def _reverter(self, record: Record, target: Generation) -> Callable[[Attempts], None]:
        spec = record.current.spec
        work = Activation(
            by="the watchdog",
            reason="revert",
            start=[dataclasses.replace(target.spec, demand=spec.demand)],
            back_to={spec.name: target.number},
            expected={spec.name: record.current.number},
        )
        job = dataclasses.replace(Job.create(work, f"revert {spec.name}", None), id=REVERT)

        def revert(_: Attempts) -> None:
            runner.submit(self._rig, job, HubAccess(), [])
            while not (status := runner.follow(self._rig, [REVERT], 1)[REVERT]).finished:
                pass
            if status.failure:
                raise failures.revive(status.failure)

        return revert
