"""Measures a server's speed, and tells a slow build from a busy machine."""

import statistics
import time
from dataclasses import dataclass

from llamarig.agent.activation.gate import answers
from llamarig.agent.activation.gate.verdict import Unclear, Wrong
from llamarig.agent.runtimes.activity import Activity
from llamarig.agent.runtimes.api import Api, busy_slots
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import machine, nvidia
from llamarig.agent.system.processes import Process
from llamarig.protocol.state import Figures

SAMPLES = 3
SAMPLE_TOKENS = 64
BASELINE_ROUNDS = 3
SETTLE_SECONDS = 2
RIVAL_CORES = 0.5  # that other programs may take without spoiling a sample
CLIENTS, PROGRAMS = "its own clients", "other programs"


@dataclass(frozen=True)
class Sample:
    tokens_per_second: float
    rival: str  # who else had work meanwhile, if anyone


def of_the_old(rig: Rig, api: Api, insists: bool) -> float | None:
    """A figure that is too low would let a slow build in. Without `insists`, a busy server has none."""
    if not api.spec.gate.generates_text:
        return None
    samples: list[Sample] = []
    for _ in range(BASELINE_ROUNDS if insists else 1):
        samples += _samples(rig, api, server=None)
        if clear := [each.tokens_per_second for each in samples if not each.rival]:
            return statistics.median(clear)
    if insists and samples:
        cause = f"{api.spec.name} could not be measured before its update, as {samples[-1].rival} had work."
        raise Unclear(cause, "--force goes on without comparing speeds.")
    return None


def compare(rig: Rig, api: Api, server: Process, old: Figures, new: Figures, insists: bool) -> bool:
    """The new one's best against the old one's median: noise only ever slows a sample down.

    Says whether there was anything to compare.
    """
    floor = (old.tokens_per_second or 0) * (1 - api.spec.gate.max_slowdown)
    samples = _samples(rig, api, server)
    if _best(samples) <= floor:
        time.sleep(SETTLE_SECONDS)
        samples += _samples(rig, api, server)
    alone = [each.tokens_per_second for each in samples if each.rival != CLIENTS]
    new.tokens_per_second = statistics.median(alone) if alone else None
    if not (samples and old.tokens_per_second and (alone or insists)):
        return False
    if _best(samples) >= floor:
        return True
    slower = f"{1 - _best(samples) / old.tokens_per_second:.0%} slower"
    if rival := _excuse(samples, api, server):
        raise Unclear(f"{api.spec.name} was {slower}, but {rival} had work meanwhile.")
    raise Wrong(f"it is {slower}, in two measurements", "To accept that, raise gate.max_slowdown.")


def _best(samples: list[Sample]) -> float:
    return max((each.tokens_per_second for each in samples), default=0)


def _excuse(samples: list[Sample], api: Api, server: Process) -> str:
    """It takes a whole round of samples without a rival to blame the build."""
    rivals = [each.rival for each in samples if each.rival]
    if rivals and len(samples) - len(rivals) < SAMPLES:
        return rivals[-1]
    if api.spec.backend == "cuda":
        others = {each.pid for each in nvidia.holders()} - set(server.family())
        if others and nvidia.is_working(list(others)):
            return f"{PROGRAMS} on the GPU"
    return ""


def _samples(rig: Rig, api: Api, server: Process | None) -> list[Sample]:
    """By the clock, as a build's own timings may be wrong. With the `server`, any program can be a rival."""
    neighbours = Activity(rig, but=api.spec.name)
    found = []
    for _ in range(SAMPLES):
        had_clients = _is_busy(api)
        began, others_cpu = time.monotonic(), _others_cpu_seconds(server)
        reply = answers.ask(api, "Write a story about a lighthouse.", {"max_tokens": SAMPLE_TOKENS, "ignore_eos": True})
        seconds, others_cpu = time.monotonic() - began, _others_cpu_seconds(server) - others_cpu
        rival = ", ".join(neighbours.busy())
        if had_clients or _is_busy(api):
            rival = CLIENTS
        elif not rival and others_cpu > RIVAL_CORES * seconds:
            rival = PROGRAMS
        if tokens := reply.get("usage", "completion_tokens"):
            found.append(Sample(tokens / seconds, rival))
    return found


def _others_cpu_seconds(server: Process | None) -> float:
    return machine.busy_cpu_seconds() - server.cpu_seconds() if server else 0


def _is_busy(api: Api) -> bool:
    return bool(busy_slots(api.slots()))
