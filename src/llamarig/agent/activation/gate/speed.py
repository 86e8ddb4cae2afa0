"""Measures a server's speed, and tells a slow build from a busy machine."""

import statistics
import time
from dataclasses import dataclass

from llamarig.agent.activation.gate.verdict import TooSlow, Unclear
from llamarig.agent.activation.gate.workloads import Workload
from llamarig.agent.runtimes.activity import HostActivity
from llamarig.agent.runtimes.api import Api, busy_slots
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import machine, nvidia
from llamarig.agent.system.processes import Process
from llamarig.common import commands

SAMPLES = 3
BASELINE_ROUNDS = 3
PAUSE = 1 / 60  # of gate.budget, before each sample of a second round, so that a slow spell of the machine can pass
MAX_RECHECK_SAMPLES = 15  # when the old build is measured again
MAX_OTHER_CORES = 0.5  # that other programs may take without spoiling a sample
# Requests that end within this share of a sample's time are ignored: a long prompt delays even a monitor's few tokens.
SHORT_REQUEST_SHARE = 0.1
CLIENTS, PROGRAMS = "its own clients", "other programs"
REMEDY = "To accept that, raise gate.max_slowdown."


@dataclass(frozen=True)
class Sample:
    tokens_per_second: float
    contention: str  # who else had work during the sample, if anyone


class ContentionWatch:
    """Watches for other work from now on: clients, other models and, if `server` is given, other programs."""

    def __init__(self, rig: Rig, api: Api, server: Process | None) -> None:
        self._api, self._server = api, server
        self._other_models = HostActivity(rig, exclude=api.spec.name)
        self._had_clients = self._has_clients()
        self._began, self._others_cpu = time.monotonic(), self._others_cpu_seconds()

    def source(self) -> str:
        """Returns who else has had work since the watch began, or ""."""
        seconds = time.monotonic() - self._began
        cores = (self._others_cpu_seconds() - self._others_cpu) / seconds
        if self._had_clients or not commands.wait_until(lambda: not self._has_clients(), SHORT_REQUEST_SHARE * seconds):
            return CLIENTS
        return ", ".join(self._other_models.busy()) or (PROGRAMS if cores > MAX_OTHER_CORES else "")

    def _has_clients(self) -> bool:
        return bool(busy_slots(self._api.slots()))

    def _others_cpu_seconds(self) -> float:
        return machine.busy_cpu_seconds() - self._server.cpu_seconds() if self._server else 0


@dataclass(frozen=True)
class Stopwatch:
    """Times a server by the clock, as a build's own timings may be wrong. Takes fewer samples after the deadline."""

    rig: Rig
    api: Api
    deadline: float
    server: Process | None = None  # set only for a new build

    def sample(self, workload: Workload) -> Sample:
        workload.prepare()
        watch = ContentionWatch(self.rig, self.api, self.server)
        began = time.monotonic()
        tokens = workload.run()
        return Sample(tokens / (time.monotonic() - began), watch.source())

    def baseline_speed(self, workload: Workload, strict: bool) -> float | None:
        """Returns the median of the old build's undisturbed samples, since a low figure would let a slow build in.

        If there are none, returns None, or raises Unclear if `strict`.
        """
        samples: list[Sample] = []
        for count in range(1, SAMPLES * (BASELINE_ROUNDS if strict else 1) + 1):
            samples.append(self.sample(workload))
            speeds = [sample.tokens_per_second for sample in samples if not sample.contention]
            is_late = time.monotonic() > self.deadline
            if speeds and (count % SAMPLES == 0 or is_late):
                return statistics.median(speeds) or None
            if is_late:
                break
        if strict:
            cause = (
                f"{self.api.spec.name} could not be measured before its update, as {samples[-1].contention} had work."
            )
            raise Unclear(cause, "--force goes on without comparing speeds.")
        return None

    def sample_until_fast(self, workload: Workload, old: float) -> list[Sample]:
        """Samples for up to two rounds, until one sample is fast enough. Noise can only slow a sample down."""
        samples = [self.sample(workload)]
        while best(samples) < self.min_speed(old) and len(samples) < 2 * SAMPLES:
            if len(samples) >= SAMPLES:
                if time.monotonic() > self.deadline:
                    break
                time.sleep(PAUSE * self.api.spec.gate.budget)
            samples.append(self.sample(workload))
        return samples

    def is_ever_as_slow(self, workload: Workload, new: float, max_slowdown: float) -> bool:
        """Returns whether the old build has a round of samples by the deadline against which `new` would pass."""
        undisturbed: list[Sample] = []
        for count in range(1, MAX_RECHECK_SAMPLES + 1):
            if not (sample := self.sample(workload)).contention:
                undisturbed.append(sample)
                if len(undisturbed) >= SAMPLES and new >= best(undisturbed[-SAMPLES:]) * (1 - max_slowdown):
                    return True
            if count >= SAMPLES and time.monotonic() > self.deadline:
                break
        return False

    def sample_briefly(self, workload: Workload) -> list[Sample]:
        """Takes two samples if there is time, since the first may include saving the prompt that was in its slot."""
        samples = [self.sample(workload)]
        return samples if time.monotonic() > self.deadline else [*samples, self.sample(workload)]

    def judge(self, workload: Workload, samples: list[Sample], old: float, strict: bool) -> bool:
        """Raises TooSlow or Unclear if the samples are too slow. Returns False if clients made them meaningless."""
        if best(samples) >= self.min_speed(old):
            return True
        if not strict and all(sample.contention == CLIENTS for sample in samples):
            return False
        slower = f"{1 - best(samples) / old:.0%} slower {workload.wording}"
        if source := self._contention(samples):
            raise Unclear(f"{self.api.spec.name} was {slower}, but {source} had work meanwhile.")
        raise TooSlow(f"it is {slower}", REMEDY, workload.name, best(samples))

    def min_speed(self, old: float) -> float:
        return old * (1 - self.api.spec.gate.max_slowdown)

    def _contention(self, samples: list[Sample]) -> str:
        """Returns who else had work, or "" if a whole round of samples was undisturbed, so the build is to blame."""
        sources = [sample.contention for sample in samples if sample.contention]
        if sources and len(samples) - len(sources) < SAMPLES:
            return sources[-1]
        if self.api.spec.backend == "cuda" and self.server:
            other_pids = {holder.pid for holder in nvidia.holders()} - set(self.server.family())
            if other_pids and nvidia.is_working(list(other_pids)):
                return f"{PROGRAMS} on the GPU"
        return ""


def best(samples: list[Sample]) -> float:
    return max(sample.tokens_per_second for sample in samples)
