"""The settings that `tune` tries, and the test of whether one is really faster."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from llamarig.config.flags import Args, Value
from llamarig.planning.engine import dialect
from llamarig.protocol.measurements import mean_and_stdev

MIN_GAIN = 0.03
# Student's t, one-sided at 97.5%, by degrees of freedom.
T_VALUES = {2: 4.30, 4: 2.78, 6: 2.45, 10: 2.23, 20: 2.09}

Change = dict[str, Value | None]  # flag -> its value; None removes it


@dataclass(frozen=True)
class Setup:
    users: int
    cores: int
    on_gpu: bool
    has_mtp: bool
    cache_types: bool  # whether they may be changed, although that costs quality


def is_faster(new_speeds: list[float], old_speeds: list[float]) -> bool:
    """Returns whether the new speeds beat the old by a t-test and by MIN_GAIN.

    The test is on logarithms, since noise grows with speed.
    """
    if min(len(new_speeds), len(old_speeds)) < 2:
        return False
    new, new_deviation = mean_and_stdev([math.log(speed) for speed in new_speeds])
    old, old_deviation = mean_and_stdev([math.log(speed) for speed in old_speeds])
    error = math.sqrt(new_deviation**2 / len(new_speeds) + old_deviation**2 / len(old_speeds))
    freedom = len(new_speeds) + len(old_speeds) - 2
    t_value = T_VALUES[max(degrees for degrees in T_VALUES if degrees <= freedom)]
    return new - old > max(math.log(1 + MIN_GAIN), t_value * error)


def apply_change(args: Args, change: Change) -> Args:
    """Returns the flags with the change applied."""
    return {flag: value for flag, value in (args | change).items() if value is not None}


def speculation_flags(args: Args) -> Change:
    return {
        flag: value for flag, value in args.items() if flag.startswith(("spec-", "draft-")) or flag.endswith("-draft")
    }


def needs_drafter(args: Args) -> bool:
    return any(kind.startswith("draft-") for kind in dialect.spec_types(args))


def _speculation(args: Args, setup: Setup) -> Iterator[Change]:
    off: Change = dict.fromkeys(speculation_flags(args))
    types = dialect.spec_types(args)
    yield off
    if setup.has_mtp and "draft-mtp" not in types:
        yield off | {"spec-type": "draft-mtp"}
    if types != ["ngram-mod"]:
        yield off | {"spec-type": "ngram-mod"}


def _slots(args: Args, setup: Setup) -> Iterator[Change]:
    """Yields slot counts, with a unified cache so that each slot can still use the whole context."""
    for slots in dict.fromkeys((setup.users, max(1, setup.users // 2))):
        yield {"parallel": str(slots), "kv-unified": True}


def _depth(args: Args, setup: Setup) -> Iterator[Change]:
    if needs_drafter(args):
        for depth in (1, 2, 3, 5, 8, 15):
            yield {"draft-max": None, "spec-draft-n-max": str(depth)}
    elif dialect.spec_types(args) == ["ngram-mod"]:
        for depth in (16, 32, 64):
            yield {"draft-max": None, "spec-ngram-mod-n-max": str(depth)}


def _p_min(args: Args, setup: Setup) -> Iterator[Change]:
    if not needs_drafter(args):
        return
    for p_min in ("0", "0.5", "0.75"):
        yield {"spec-draft-p-min": p_min}


def _batches(args: Args, setup: Setup) -> Iterator[Change]:
    for batch, ubatch in ((2048, 256), (2048, 512), (2048, 1024), (4096, 2048)):
        if (str(batch), str(ubatch)) != (args.get("batch-size", "2048"), args.get("ubatch-size", "512")):
            yield {"batch-size": str(batch), "ubatch-size": str(ubatch)}


def _threads(args: Args, setup: Setup) -> Iterator[Change]:
    counts = [setup.cores, max(1, setup.cores // 2)]
    if setup.on_gpu:
        counts.append(min(4, setup.cores))
    for threads in dict.fromkeys(counts):
        yield {"threads": str(threads)}


def _caches(args: Args, setup: Setup) -> Iterator[Change]:
    if not setup.cache_types:
        return
    for cache_type in ("f16", "q8_0", "q4_0"):
        if (cache_type, cache_type) != (args.get("cache-type-k", "f16"), args.get("cache-type-v", "f16")):
            yield {"cache-type-k": cache_type, "cache-type-v": cache_type}


# The stages run in this order, the most important first. Each starts from the best flags so far.
STAGES: dict[str, Callable[[Args, Setup], Iterator[Change]]] = {
    "slots": _slots,
    "speculation": _speculation,
    "draft depth": _depth,
    "p-min": _p_min,
    "threads": _threads,
    "batch sizes": _batches,
    "cache types": _caches,
}
