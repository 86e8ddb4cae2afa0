"""Finds out whether a service would answer a client now. It asks the model only if that has changed since its test."""

import dataclasses
from collections.abc import Callable

from llamarig.agent.activation.gate import answers, verification
from llamarig.agent.activation.gate.verdict import CheckFailed, NoAnswer
from llamarig.agent.on_demand import residency
from llamarig.agent.runtimes import ports
from llamarig.agent.runtimes.api import SILENT, Api, Reply, api_for
from llamarig.agent.runtimes.base import Presence, Runtime
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import nvidia
from llamarig.agent.system.processes import Process
from llamarig.agent.watchdog.hang_detector import WORKING_SHARE_OF_A_CORE
from llamarig.protocol import shortcomings
from llamarig.protocol.health import Watch
from llamarig.protocol.service_state import FAULTY, ServiceState
from llamarig.protocol.state import Proof, Record

SILENT_SECONDS = 2
ANSWER_SECONDS = 8
NEW_KEY = "The API key has changed since it was started; `deploy` restarts it."


def always_loaded(
    runtime: Runtime, record: Record, presence: Presence, watch: Watch, slots: Callable[[], Reply]
) -> tuple[ServiceState, str]:
    """Returns the state of a service that should be running, and the reason for it."""
    if watch.state in FAULTY:
        return watch.state, watch.reason
    if presence.status == "halted":
        return "stopped", "It was stopped outside llamarig; `start` brings it back."
    if presence.status == "absent":
        return "failing", "It is not running; `start` or `deploy` brings it back."
    if not presence.process:
        return "loading", "It is about to start."
    api = runtime.api()
    health = api.health(timeout=1)
    too_busy = health.status == SILENT and watch.state == "healthy"
    if not (health.ok or too_busy):
        return "loading", watch.reason
    if _is_hung(api, presence.process, slots):
        return "failing", "It does not answer, and does no work."
    if too_busy:
        return "healthy", "It is too busy to answer a health check."
    if has_other_keys(runtime.rig, record) or api.refuses_our_key():
        return "failing", NEW_KEY
    if api.accepts_any_key():
        return "failing", f"{shortcomings.OPEN} `deploy` restarts it."
    if api.sleeping():
        return "sleeping", watch.reason
    proof = watch.proof or record.proof
    if proof and proof != verification.current(runtime, presence.process):
        return _ask_the_model(runtime)
    return "healthy", watch.reason


def on_demand(
    runtime: Runtime, record: Record, presence: Presence, watch: Watch, slots: Callable[[], Reply]
) -> tuple[ServiceState, str]:
    """Returns the state of an on-demand service, and the reason. A load or unload during the check is no fault."""
    rig, name = runtime.rig, runtime.spec.name
    model = residency.read(rig).loaded.get(name)
    if model and model.ready_at and not model.unload_reason and presence.process:
        result = always_loaded(runtime, record, presence, watch, slots)
        after = residency.read(rig).loaded.get(name)
        if after and after.admitted_at == model.admitted_at and not after.unload_reason:
            return result
    models = residency.read(rig)
    if failure := models.failures.get(name):
        reason = f"It could not be loaded. {failure.cause} {failure.remedy}".strip()
        return failure.state, reason
    if model := models.loaded.get(name):
        return ("idle", "It is being unloaded.") if model.unload_reason else ("loading", "")
    proof = watch.proof or record.proof or Proof()
    for path, stamp in verification.stamps(runtime).items():
        if not stamp:
            return "failing", f"It needs {path}, which is gone. Put it back, or run `deploy`."
        if proof.files.get(path, stamp) != stamp:
            return "failing", f"{path} has changed since it last answered. `deploy` or its next load checks it."
    if port_error := ports.check_idle(rig, runtime.spec):
        return "blocked", f"It could not be loaded. {port_error}"
    return ("failing", NEW_KEY) if has_other_keys(rig, record) else ("idle", "")


def has_other_keys(rig: Rig, record: Record) -> bool:
    """Returns whether the API keys have changed since the service's gate."""
    return record.keys not in ("", rig.key_file.digest())


def _is_hung(api: Api, process: Process, slots: Callable[[], Reply]) -> bool:
    """Returns whether the server is suspended, or is silent on /slots and does no work.

    /health proves nothing, as it has its own thread. Where work cannot be seen from here, the watchdog decides.
    """
    spec = api.spec
    cpu_before = process.cpu_seconds()
    if process.suspended:
        return True
    if not api.has_slots or spec.sleep_after or spec.peers or spec.backend not in ("cpu", "cuda"):
        return False
    if slots().status != SILENT:
        return False
    used_cpu = process.cpu_seconds() - cpu_before > WORKING_SHARE_OF_A_CORE * SILENT_SECONDS
    return not used_cpu and not (spec.backend == "cuda" and nvidia.is_working(process.family()))


def _ask_the_model(runtime: Runtime) -> tuple[ServiceState, str]:
    spec = runtime.spec
    quick_spec = dataclasses.replace(spec, gate=dataclasses.replace(spec.gate, timeout=ANSWER_SECONDS))
    try:
        answers.check(api_for(quick_spec, runtime.rig.key_file.first()))
    except CheckFailed as failure:
        reason = f"It was restarted or its files changed, and it has not passed its test question since: {failure}."
        if isinstance(failure, NoAnswer):
            return "loading", reason
        return "failing", reason
    return "healthy", ""
