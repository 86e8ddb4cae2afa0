"""Measures a server's speed, and tells a slow build from a busy machine."""

import statistics
import time
from dataclasses import dataclass

from llamarig.agent.activation.gate.verdict import Slower, Unclear
from llamarig.agent.activation.gate.workloads import Workload
from llamarig.agent.runtimes.activity import Activity
from llamarig.agent.runtimes.api import Api, busy_slots
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import machine, nvidia
from llamarig.agent.system.processes import Process
from llamarig.common import commands

SAMPLES = 3
BASELINE_ROUNDS = 3
PAUSE = 1 / 60  # of gate.budget, before each sample of a second round, so that a slow spell of the machine can pass
SAMPLES_AFTERWARDS = 15  # of the old build, at most
RIVAL_CORES = 0.5  # that other programs may take without spoiling a sample
# A share of a sample's time. A long prompt holds up even a monitor's few tokens, which then outlast every such sample.
SHORT_REQUEST = 0.1
CLIENTS, PROGRAMS = "its own clients", "other programs"
REMEDY = "To accept that, raise gate.max_slowdown."


@dataclass(frozen=True)
class Sample:
    tokens_per_second: float
    rival: str  # who else had work meanwhile, if anyone


class Rivals:
    """Watches for other work from now on. With the `server`, any program can be a rival, and else only our models."""

    def __init__(self, rig: Rig, api: Api, server: Process | None) -> None:
        self._api, self._server = api, server
        self._neighbours = Activity(rig, but=api.spec.name)
        self._had_clients = self._has_clients()
        self._began, self._others_cpu = time.monotonic(), self._others_cpu_seconds()

    def found(self) -> str:
        seconds = time.monotonic() - self._began
        cores = (self._others_cpu_seconds() - self._others_cpu) / seconds
        if self._had_clients or not commands.wait_until(lambda: not self._has_clients(), SHORT_REQUEST * seconds):
            return CLIENTS
        return ", ".join(self._neighbours.busy()) or (PROGRAMS if cores > RIVAL_CORES else "")

    def _has_clients(self) -> bool:
        return bool(busy_slots(self._api.slots()))

    def _others_cpu_seconds(self) -> float:
        return machine.busy_cpu_seconds() - self._server.cpu_seconds() if self._server else 0


@dataclass(frozen=True)
class Stopwatch:
    """Times a server by the clock, as a build's timings may be wrong. Past the deadline it takes few samples."""

    rig: Rig
    api: Api
    deadline: float
    server: Process | None = None  # of a new build

    def sample(self, workload: Workload) -> Sample:
        workload.prepare()
        rivals = Rivals(self.rig, self.api, self.server)
        began = time.monotonic()
        tokens = workload.run()
        return Sample(tokens / (time.monotonic() - began), rivals.found())

    def usual(self, workload: Workload, insists: bool) -> float | None:
        """The old build's median. A figure that is too low would let a slow build in, so a busy server has none."""
        samples: list[Sample] = []
        for count in range(1, SAMPLES * (BASELINE_ROUNDS if insists else 1) + 1):
            samples.append(self.sample(workload))
            clear = [each.tokens_per_second for each in samples if not each.rival]
            is_late = time.monotonic() > self.deadline
            if clear and (count % SAMPLES == 0 or is_late):
                return statistics.median(clear) or None
            if is_late:
                break
        if insists:
            cause = f"{self.api.spec.name} could not be measured before its update, as {samples[-1].rival} had work."
            raise Unclear(cause, "--force goes on without comparing speeds.")
        return None

    def until_as_fast(self, workload: Workload, old: float) -> list[Sample]:
        """Noise only ever slows a sample down, so one that is fast enough settles it. Else it takes a whole round."""
        samples = [self.sample(workload)]
        while best(samples) < self.floor(old) and len(samples) < 2 * SAMPLES:
            if len(samples) >= SAMPLES:
                if time.monotonic() > self.deadline:
                    break
                time.sleep(PAUSE * self.api.spec.gate.budget)
            samples.append(self.sample(workload))
        return samples

    def is_ever_as_slow(self, workload: Workload, new: float, max_slowdown: float) -> bool:
        """Whether the old build has a round of samples by the deadline against which the new one would pass."""
        clear: list[Sample] = []
        for count in range(1, SAMPLES_AFTERWARDS + 1):
            if not (sample := self.sample(workload)).rival:
                clear.append(sample)
                if len(clear) >= SAMPLES and new >= best(clear[-SAMPLES:]) * (1 - max_slowdown):
                    return True
            if count >= SAMPLES and time.monotonic() > self.deadline:
                break
        return False

    def roughly(self, workload: Workload) -> list[Sample]:
        """Twice, since the first sample may include the saving of the prompt that was in its slot."""
        samples = [self.sample(workload)]
        return samples if time.monotonic() > self.deadline else [*samples, self.sample(workload)]

    def judge(self, workload: Workload, samples: list[Sample], old: float, insists: bool) -> bool:
        """Raises Slower or Unclear. Says whether there was anything to compare."""
        if best(samples) >= self.floor(old):
            return True
        if not insists and all(each.rival == CLIENTS for each in samples):
            return False
        slower = f"{1 - best(samples) / old:.0%} slower {workload.doing}"
        if rival := self._excuse(samples):
            raise Unclear(f"{self.api.spec.name} was {slower}, but {rival} had work meanwhile.")
        raise Slower(f"it is {slower}", REMEDY, workload.name, best(samples))

    def floor(self, old: float) -> float:
        return old * (1 - self.api.spec.gate.max_slowdown)

    def _excuse(self, samples: list[Sample]) -> str:
        """It takes a whole round of samples without a rival to blame the build."""
        rivals = [each.rival for each in samples if each.rival]
        if rivals and len(samples) - len(rivals) < SAMPLES:
            return rivals[-1]
        if self.api.spec.backend == "cuda" and self.server:
            others = {each.pid for each in nvidia.holders()} - set(self.server.family())
            if others and nvidia.is_working(list(others)):
                return f"{PROGRAMS} on the GPU"
        return ""


def best(samples: list[Sample]) -> float:
    return max(each.tokens_per_second for each in samples)
