"""Takes back an update that passed its gate and then kept failing."""

import contextlib
import dataclasses
import time

from llamarig.agent.activation import rejection
from llamarig.agent.jobs import runner
from llamarig.agent.store.rig import Rig
from llamarig.protocol.health import Incident, Watch
from llamarig.protocol.jobs import REVERT, UPDATES, Activation, Failure, HubAccess, Job
from llamarig.protocol.state import Record

FAILURES_TO_REVERT = 3


def revert_if_due(rig: Rig, record: Record, watch: Watch, incident: Incident) -> str:
    """Starts the revert as an ordinary activation, and returns the alert for it."""
    current = record.current
    spec = current.spec
    target = record.rollback_target
    on_probation = current.reason in UPDATES and abs(time.time() - current.at) < spec.health.probation
    if not (target and on_probation and watch.failures >= FAILURES_TO_REVERT):
        return ""
    if (target.spec.bind, target.spec.keyed) != (spec.bind, spec.keyed):  # an earlier release's update could do that
        return ""
    cause = f"It failed {watch.failures} times soon after its update, within health.probation."
    cause = f"{cause} {incident.summary}"
    work = Activation(
        by="the watchdog",
        reason="revert",
        start=[dataclasses.replace(target.spec, demand=spec.demand)],
        back_to={spec.name: target.number},
        expected={spec.name: current.number},
    )
    job = dataclasses.replace(Job.create(work, f"revert {spec.name}", None), id=REVERT)
    with contextlib.suppress(OSError):  # with a full disk it stays as it is, and is still restarted
        rejection.remember(rig, spec, Failure(cause, detail=incident.log))
        if runner.submit(rig, job, HubAccess(), []):
            return f"{spec.name} goes back from {spec.build} to {target.spec.build}. {cause}"
    return ""
