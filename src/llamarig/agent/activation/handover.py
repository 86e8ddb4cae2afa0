"""Replaces a running gateway by starting the new one beside it. `gateway/handover.py` is that one's part."""

from llamarig.agent import runtimes
from llamarig.agent.activation.gate.verdict import Rejected, Wrong
from llamarig.agent.runtimes import ports, process
from llamarig.agent.runtimes.base import Runtime
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import processes
from llamarig.common import commands
from llamarig.protocol import migrations
from llamarig.protocol.spec import Kind, Spec

START_SECONDS = 60


def is_possible(rig: Rig, old: Spec, starting: list[Spec]) -> bool:
    """Says whether that service is a gateway which answers, and can go on doing so until its successor does."""
    new = next((spec for spec in starting if spec.name == old.name), None)
    if not new or new.kind is not Kind.GATEWAY or migrations.is_haproxy(new):
        return False
    if any(spec.port == old.port for spec in starting if spec is not new):
        return False
    running, coming = runtimes.runtime_for(rig, old), runtimes.runtime_for(rig, new)
    is_in_its_place = (running.handle, running.log_file) == (coming.handle, coming.log_file)
    return is_in_its_place and bool(running.presence().process) and running.api().health().ok


def run(runtime: Runtime, old: Spec) -> None:
    """Returns once the new process has taken over. Raises Rejected, and the old one then goes on."""
    if runtime.spec.port != old.port:
        ports.require_free(runtime.rig, runtime.spec)
    cursor, earlier = runtime.log_end(), set(process.logging_to(runtime.log_file))
    runtime.start_beside()
    newcomers = set(process.logging_to(runtime.log_file)) - earlier

    def has_taken_over() -> bool:
        return runtime.presence().process in newcomers

    commands.wait_until(lambda: has_taken_over() or not any(each.alive for each in newcomers), START_SECONDS)
    if not has_taken_over():
        raise Rejected(runtime.spec, Wrong("it did not come up"), runtime.log_since(cursor)[0])


def withdraw(candidate: Runtime, old: Spec) -> bool:
    """Ends a new gateway that has not taken over. Says whether the old one still serves."""
    serving = candidate.presence().process if old.kind is Kind.GATEWAY else None
    if not serving or (old.launch != candidate.spec.launch and serving.argv[1:] == candidate.spec.launch.argv[1:]):
        return False
    later = [each for each in process.logging_to(candidate.log_file) if each.argv == candidate.spec.launch.argv]
    processes.end([each for each in later if each.started > serving.started], candidate.grace)
    return True
