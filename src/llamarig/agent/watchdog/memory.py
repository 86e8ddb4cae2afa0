"""Restarts a growing server before the host runs out of memory. A Spark would freeze then, without an OOM kill."""

import collections
import time
from dataclasses import dataclass

from llamarig.agent.on_demand import survey
from llamarig.agent.system import gpus, nvidia, processes, unified_memory
from llamarig.agent.system.processes import Process
from llamarig.agent.watchdog.alerts import Alerts
from llamarig.agent.watchdog.fault import Fault
from llamarig.agent.watchdog.monitor import Monitor
from llamarig.protocol.cards import Nvidia

SAMPLE_SECONDS = 10
WINDOW_SAMPLES = 60
RETRY_SECONDS = 2
RECOVERED_FACTOR = 1.1  # of the floor; above it, the next shortage is announced again
MIN_GROWTH_MIB = 16
MIN_SHARE_OF_LOSS = 0.25  # below this, something else is taking the memory
REMEDY = "Lower its cache-ram or ctx-checkpoints; `fit` shows what the host can hold."


@dataclass(frozen=True)
class Sample:
    available: int
    used: dict[Process, int]


class MemoryGuard:
    def __init__(self, alerts: Alerts) -> None:
        self._alerts = alerts
        self._samples: collections.deque[Sample] = collections.deque(maxlen=WINDOW_SAMPLES)
        self._next_sample = self._next_action = 0.0
        self._alerted = False
        self._default_floor = survey.default_floor_mib()
        self._cards = Nvidia()

    def check(self, monitors: list[Monitor], floor: int) -> None:
        available = processes.memory_mib("MemAvailable")
        floor = floor or self._default_floor
        now = time.monotonic()
        loaded = {server: item for item in monitors if (server := item.process) and item.watch.state == "healthy"}
        has_new_server = self._samples and loaded.keys() - self._samples[-1].used.keys()
        if now >= self._next_sample or has_new_server:
            self._next_sample = now + SAMPLE_SECONDS
            self._samples.append(Sample(available, self._used(list(loaded))))
        if available >= floor * RECOVERED_FACTOR:
            self._alerted = False
        if available >= floor or now < self._next_action:
            return
        self._next_action = now + RETRY_SECONDS
        if unified_memory.available_mib() >= floor:  # checked only now, since it may run nvidia-smi
            return
        if culprit := _find_culprit(list(self._samples), Sample(available, self._used(list(loaded)))):
            process, growth = culprit
            self._next_action = now + SAMPLE_SECONDS
            cause = f"It grew by {growth} MiB, and the host had only {available} MiB left."
            loaded[process].restart_for(Fault("memory", cause, REMEDY))
        elif not self._alerted:
            self._alerted = True
            self._alerts.send(f"Only {available} MiB of memory is left. No service grew, so none is restarted.")

    def _used(self, servers: list[Process]) -> dict[Process, int]:
        if servers and not self._cards.gpus:  # at boot, the driver may come later than we do
            self._cards = nvidia.query()
        on_gpu = nvidia.holders() if self._cards.unified and servers else []
        return {
            server: server.memory_mib("RssAnon") + sum(holder.mib for holder in gpus.held_by(server.family(), on_gpu))
            for server in servers
        }


def _find_culprit(history: list[Sample], now: Sample) -> tuple[Process, int] | None:
    """Returns the server that grew most and its growth in MiB, if that explains the shortage."""
    suspects = []
    for process, used in now.used.items():
        first = next((sample for sample in history if process in sample.used), now)
        growth = used - first.used[process]
        if growth >= max(MIN_GROWTH_MIB, (first.available - now.available) * MIN_SHARE_OF_LOSS):
            suspects.append((process, growth))
    return max(suspects, key=lambda suspect: suspect[1], default=None)
