"""How far the outputs of two builds are apart. No I/O."""

import itertools
import math
import statistics

from llamarig.agent.activation.gate.outputs import SINGLE_STEPS, Distribution, Outputs

DEEPEST_STEPS = SINGLE_STEPS + 16
FEWEST_STEPS = 6  # for a mean that says anything
LEAST_PROBABILITY = 1e-6


def between(old: Outputs, new: Outputs) -> dict[str, float]:
    """A figure for each way of reading that both have. A fault in one of them would drown in a mean of all."""
    if old.vocabulary != new.vocabulary:
        return {}
    steps = [step for step in old.steps if str(step) in old.text and str(step) in new.text]
    single = {step for before, step in itertools.pairwise(old.steps) if step == before + 1}
    groups = {
        "in batches": [step for step in steps if step not in single],
        "one by one": [step for step in steps if step in single],
        "at depth": steps[-DEEPEST_STEPS:],
    }
    found = {
        name: statistics.fmean(kl(old.text[str(step)], new.text[str(step)]) for step in group)
        for name, group in groups.items()
        if len(group) >= FEWEST_STEPS
    }
    in_slots = [
        statistics.fmean(kl(before[step], now[step]) for step in shared)
        for before, now in zip(old.slots, new.slots, strict=False)
        if len(shared := before.keys() & now.keys()) >= FEWEST_STEPS
    ]
    if in_slots:
        found["in several slots"] = max(in_slots)
    for name, values in old.vectors.items():
        if values and len(values) == len(new.vectors.get(name, [])):
            found[name] = _relative_error(values, new.vectors[name])
    return found


def is_enough(outputs: Outputs) -> bool:
    """Whether another build can be compared with these."""
    return bool(between(outputs, outputs))


def kl(old: Distribution, new: Distribution) -> float:
    """The Kullback-Leibler divergence, over the tokens that the old build lists and one bucket for the rest.

    A token that the new build does not list has at most the probability of the last one that it does.
    """
    unlisted = min(new.values(), default=-math.inf)
    before = [math.exp(value) for value in old.values()]
    now = [math.exp(new.get(token, min(value, unlisted))) for token, value in old.items()]
    pairs = zip([*before, 1 - sum(before)], [*now, 1 - sum(now)], strict=True)
    return max(0, sum(p * math.log(p / max(q, LEAST_PROBABILITY)) for p, q in pairs if p > LEAST_PROBABILITY))


def likelihood_gain(old: Outputs, new: Outputs) -> float | None:
    """By which share each token of the text has become more likely; below 0 for less. None where that is unclear."""
    gains = []
    for step, token in old.next_tokens.items():
        before, now = old.text[step], new.text.get(step)
        if before and now and (token in before or token in now):
            gains.append(now.get(token, min(now.values())) - before.get(token, min(before.values())))
    if len(gains) < FEWEST_STEPS:
        return None
    mean, error = statistics.fmean(gains), statistics.stdev(gains) / math.sqrt(len(gains))
    return math.expm1(mean) if abs(mean) > 2 * error else None


def _relative_error(old: list[float], new: list[float]) -> float:
    """The squared error over the variance. For embeddings that is about twice the cosine distance."""
    error = statistics.fmean((before - now) ** 2 for before, now in zip(old, new, strict=True))
    return error / (statistics.pvariance(old) or LEAST_PROBABILITY)
