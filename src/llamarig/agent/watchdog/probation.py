"""Marks an update that passed its gate and then kept failing, so that the watchdog takes it back."""

import contextlib
import time

from llamarig.agent.activation import rejection
from llamarig.agent.store.rig import Rig
from llamarig.protocol.activation import (
    UPDATES,
)
from llamarig.protocol.health import Incident, Watch
from llamarig.protocol.jobs import Failure
from llamarig.protocol.state import Record

FAILURES_TO_REVERT = 3


def revert_if_due(rig: Rig, record: Record, watch: Watch, incident: Incident) -> str:
    """Notes in the state that it is to be reverted, and returns the alert for that."""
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
        rejection.remember(rig, spec, Failure(cause, detail=incident.log))
        return f"{spec.name} goes back from {spec.build} to {target.spec.build}. {cause}"
    return ""
