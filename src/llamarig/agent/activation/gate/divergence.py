"""Computes how far apart the outputs of two builds are. No I/O."""

import itertools
import math
import statistics

from llamarig.agent.activation.gate.outputs import SINGLE_STEPS, Distribution, Outputs

DEEPEST_STEPS = SINGLE_STEPS + 16
MIN_STEPS = 6  # for a meaningful mean
MIN_PROBABILITY = 1e-6


def between(old: Outputs, new: Outputs) -> dict[str, float]:
    """Returns the divergence for each way of reading that both have. One overall mean would hide a fault in one."""
    if old.vocabulary != new.vocabulary:
        return {}
    steps = [step for step in old.steps if str(step) in old.text and str(step) in new.text]
    single = {step for before, step in itertools.pairwise(old.steps) if step == before + 1}
    groups = {
        "in batches": [step for step in steps if step not in single],
        "one by one": [step for step in steps if step in single],
        "at depth": steps[-DEEPEST_STEPS:],
    }
    divergences = {
        name: statistics.fmean(kl(old.text[str(step)], new.text[str(step)]) for step in group)
        for name, group in groups.items()
        if len(group) >= MIN_STEPS
    }
    in_slots = [
        statistics.fmean(kl(before[step], now[step]) for step in shared)
        for before, now in zip(old.slots, new.slots, strict=False)
        if len(shared := before.keys() & now.keys()) >= MIN_STEPS
    ]
    if in_slots:
        divergences["in several slots"] = max(in_slots)
    for name, values in old.vectors.items():
        if values and len(values) == len(new.vectors.get(name, [])):
            divergences[name] = _relative_error(values, new.vectors[name])
    return divergences


def is_enough(outputs: Outputs) -> bool:
    """Returns whether enough was recorded to compare another build with."""
    return bool(between(outputs, outputs))


def kl(old: Distribution, new: Distribution) -> float:
    """Returns the Kullback-Leibler divergence, over the tokens that the old build lists and one bucket for the rest.

    A token that the new build does not list has at most the probability of the last one that it does.
    """
    unlisted = min(new.values(), default=-math.inf)
    before = [math.exp(value) for value in old.values()]
    now = [math.exp(new.get(token, min(value, unlisted))) for token, value in old.items()]
    pairs = zip([*before, 1 - sum(before)], [*now, 1 - sum(now)], strict=True)
    return max(0, sum(p * math.log(p / max(q, MIN_PROBABILITY)) for p, q in pairs if p > MIN_PROBABILITY))


def likelihood_gain(old: Outputs, new: Outputs) -> float | None:
    """Returns the relative change in the likelihood of the text's tokens, or None if it is not significant."""
    gains = []
    for step, token in old.next_tokens.items():
        before, now = old.text[step], new.text.get(step)
        if before and now and (token in before or token in now):
            gains.append(now.get(token, min(now.values())) - before.get(token, min(before.values())))
    if len(gains) < MIN_STEPS:
        return None
    mean, error = statistics.fmean(gains), statistics.stdev(gains) / math.sqrt(len(gains))
    return math.expm1(mean) if abs(mean) > 2 * error else None


def _relative_error(old: list[float], new: list[float]) -> float:
    """Returns the mean squared error over the variance. For embeddings that is about twice the cosine distance."""
    error = statistics.fmean((before - now) ** 2 for before, now in zip(old, new, strict=True))
    return error / (statistics.pvariance(old) or MIN_PROBABILITY)
