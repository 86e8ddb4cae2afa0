"""Replaces a running gateway by starting the new one beside it. The new process's side is in `gateway/handover.py`."""

from llamarig.agent import runtimes
from llamarig.agent.activation.gate.verdict import CheckFailed, Rejected
from llamarig.agent.runtimes import ports, process
from llamarig.agent.runtimes.base import Runtime
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import processes
from llamarig.common import commands
from llamarig.protocol import migrations
from llamarig.protocol.spec import Kind, Spec

START_SECONDS = 60


def is_possible(rig: Rig, old: Spec, starting: list[Spec]) -> bool:
    """Returns whether `old` is a gateway that answers, and can keep serving until its successor has taken over."""
    new = next((spec for spec in starting if spec.name == old.name), None)
    if not new or new.kind is not Kind.GATEWAY or migrations.is_haproxy(new):
        return False
    if any(spec.port == old.port for spec in starting if spec is not new):
        return False
    running, successor = runtimes.runtime_for(rig, old), runtimes.runtime_for(rig, new)
    has_same_handle = (running.handle, running.log_file) == (successor.handle, successor.log_file)
    return has_same_handle and bool(running.presence().process) and running.api().health().ok


def run(runtime: Runtime, old: Spec) -> None:
    """Starts the new process, and waits until it has taken over. If it raises Rejected, the old one still serves."""
    if runtime.spec.port != old.port:
        ports.require_free(runtime.rig, runtime.spec)
    cursor, earlier = runtime.log_end(), set(process.logging_to(runtime.log_file))
    runtime.start_beside()
    started = set(process.logging_to(runtime.log_file)) - earlier

    def has_taken_over() -> bool:
        return runtime.presence().process in started

    commands.wait_until(lambda: has_taken_over() or not any(new.alive for new in started), START_SECONDS)
    if not has_taken_over():
        raise Rejected(runtime.spec, CheckFailed("it did not come up"), runtime.log_since(cursor)[0])


def withdraw(candidate: Runtime, old: Spec) -> bool:
    """Ends a new gateway that has not taken over. Returns whether the old one still serves."""
    serving = candidate.presence().process if old.kind is Kind.GATEWAY else None
    if not serving or (old.launch != candidate.spec.launch and serving.argv[1:] == candidate.spec.launch.argv[1:]):
        return False
    matches = [other for other in process.logging_to(candidate.log_file) if other.argv == candidate.spec.launch.argv]
    processes.end([other for other in matches if other.started > serving.started], candidate.grace)
    return True
