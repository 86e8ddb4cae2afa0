"""Finds which of a host's models are busy. It sends them no request, so it wakes none and keeps none awake."""

import contextlib
import time

from llamarig.agent import runtimes
from llamarig.agent.runtimes.base import Runtime
from llamarig.agent.store.rig import Rig
from llamarig.common.errors import RigError
from llamarig.common.signatures import WORK
from llamarig.protocol.spec import Kind
from llamarig.protocol.state import Wanted

BUSY_SHARE_OF_A_CORE = 0.25
QUIET_INTERVALS = 12  # without work for this long, a host is idle
POLL_SECONDS = 1


class HostActivity:
    def __init__(self, rig: Rig, exclude: str = "") -> None:
        state = rig.state()
        wanted = [state.services[name].current.spec for name in state.names(Wanted.RUNNING, Wanted.ON_DEMAND)]
        self.specs = [spec for spec in wanted if spec.kind is not Kind.GATEWAY and spec.name != exclude]
        self._servers = []
        for spec in self.specs:
            with contextlib.suppress(RigError, OSError):  # a server whose Docker is down has no work
                self._servers.append(ServerActivity(runtimes.runtime_for(rig, spec)))

    def busy(self) -> list[str]:
        """Returns the names of the servers that have worked since the last call."""
        return [server.runtime.spec.name for server in self._servers if server.has_worked()]


def busy_models(rig: Rig) -> list[str]:
    """Waits until a model is busy, and returns the busy ones. Returns none once the host counts as idle."""
    activity = HostActivity(rig)
    quiet = QUIET_INTERVALS * max((spec.health.interval for spec in activity.specs), default=0)
    deadline = time.monotonic() + quiet
    while time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
        if busy := activity.busy():
            return busy
    return []


class ServerActivity:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self._cursor = runtime.log_end()
        # Another image may spin while it is idle, as vLLM can.
        self._process = None if runtime.spec.kind is Kind.OTHER_IMAGE else runtime.presence().process
        self._cpu, self._polled_at = self._cpu_seconds(), time.monotonic()

    def has_worked(self) -> bool:
        """Returns whether the server has logged work or used the CPU since the last call.

        Both count: a long answer may log nothing until its end, and a short one on a GPU takes little CPU.
        """
        cpu, now = self._cpu_seconds(), time.monotonic()
        share = (cpu - self._cpu) / max(now - self._polled_at, POLL_SECONDS / 5)
        self._cpu, self._polled_at = cpu, now
        return self.has_logged_work() or share > BUSY_SHARE_OF_A_CORE

    def has_logged_work(self) -> bool:
        text, self._cursor = self.runtime.log_since(self._cursor)
        return bool(WORK.search(text))

    def _cpu_seconds(self) -> float:
        return self._process.cpu_seconds() if self._process else 0
