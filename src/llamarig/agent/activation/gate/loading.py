"""Starts a server and waits for its model. The first exit is a failure, whatever the runtime does next."""

import time
from dataclasses import dataclass

from llamarig.agent.activation.gate import memory
from llamarig.agent.activation.gate.verdict import CheckFailed, DiagnosedFailure, Rejected
from llamarig.agent.runtimes.base import Runtime
from llamarig.agent.system import processes, sockets
from llamarig.agent.system.processes import Process
from llamarig.common import commands, signatures
from llamarig.protocol.spec import Spec

APPEAR_SECONDS = 10
LINGER_SECONDS = 75  # Linux keeps a closed connection for 60


@dataclass(frozen=True)
class StartedServer:
    runtime: Runtime
    process: Process
    cursor: int  # where its log begins
    seconds: float  # that it took to load

    def log(self) -> str:
        return self.runtime.log_since(self.cursor)[0]

    def diagnose(self, failure: CheckFailed) -> CheckFailed:
        """Returns the failure to report: the server's crash if it has just died, and otherwise `failure`."""
        crashed = not isinstance(failure, DiagnosedFailure) and commands.wait_until(lambda: not self.process.alive, 0.3)
        return CheckFailed(f"it {_describe_exit(self.runtime, self.cursor)} while answering") if crashed else failure


def start(runtime: Runtime) -> StartedServer:
    """Starts the server, and waits until it has loaded. Raises Rejected. Tries again if its port was lingering.

    Builds up to 8224 share their port by SO_REUSEPORT, and those from 8606 by SO_REUSEADDR. So neither kind can bind it
    while the other's closed connections linger, which is no fault of the build.
    """
    spec = runtime.spec
    try:
        return _start(runtime)
    except Rejected as rejected:
        if not _port_lingers(spec, rejected.detail):
            raise
    runtime.stop()
    commands.wait_until(lambda: not sockets.is_in_use(spec.bind, spec.port), LINGER_SECONDS, every=0.5)
    return _start(runtime)


def _port_lingers(spec: Spec, log: str) -> bool:
    """Returns whether closed connections block the port. A server may exit before it logs that it cannot bind."""
    if spec.launch.image or sockets.is_listening(spec.port):
        return False
    return sockets.is_in_use(spec.bind, spec.port, reusing=not signatures.shows("port-taken", log))


def _start(runtime: Runtime) -> StartedServer:
    spec = runtime.spec
    cursor = runtime.log_end()
    shortage = memory.shortage(spec)
    began = time.monotonic()
    runtime.start()
    process = _first_process(runtime)
    api = runtime.api()
    while process and process.alive:
        if api.health(timeout=1).ok:
            seconds = time.monotonic() - began
            runtime.release_page_cache()
            return StartedServer(runtime, process, cursor, seconds)
        if time.monotonic() - began > spec.health.load_timeout:
            failure = CheckFailed(
                f"it had not loaded after {spec.health.load_timeout:g} s", "Raise health.load_timeout."
            )
            raise Rejected(spec, failure, runtime.log_since(cursor)[0])
        time.sleep(0.05)
    failure = CheckFailed(f"it {_describe_exit(runtime, cursor)} while loading")
    raise Rejected(spec, failure, runtime.log_since(cursor)[0], shortage)


def _describe_exit(runtime: Runtime, cursor: int) -> str:
    return processes.describe_exit(runtime.exit_status(cursor))


def _first_process(runtime: Runtime) -> Process | None:
    deadline = time.monotonic() + APPEAR_SECONDS
    while (presence := runtime.presence()).status == "restarting" and time.monotonic() < deadline:
        if presence.restarts:
            return None
        time.sleep(0.05)
    return presence.process
