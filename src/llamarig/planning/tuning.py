"""Which settings `tune` tries, and when one has really won."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from llamarig.config.flags import Args, Value
from llamarig.planning.engine import dialect
from llamarig.protocol.measurements import spread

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
    cache_types: bool  # whether they may change, though it costs quality


def wins(challenger: list[float], holder: list[float]) -> bool:
    """By Student's test, and by enough to matter. It takes logarithms, as noise grows with speed."""
    if min(len(challenger), len(holder)) < 2:
        return False
    new, new_deviation = spread([math.log(speed) for speed in challenger])
    old, old_deviation = spread([math.log(speed) for speed in holder])
    error = math.sqrt(new_deviation**2 / len(challenger) + old_deviation**2 / len(holder))
    freedom = len(challenger) + len(holder) - 2
    t_value = T_VALUES[max(listed for listed in T_VALUES if listed <= freedom)]
    return new - old > max(math.log(1 + MIN_GAIN), t_value * error)


def applied(args: Args, change: Change) -> Args:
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
    """With one shared cache, so that more slots leave each the whole context."""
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
    for least in ("0", "0.5", "0.75"):
        yield {"spec-draft-p-min": least}


def _batches(args: Args, setup: Setup) -> Iterator[Change]:
    for batch, physical in ((2048, 256), (2048, 512), (2048, 1024), (4096, 2048)):
        if (str(batch), str(physical)) != (args.get("batch-size", "2048"), args.get("ubatch-size", "512")):
            yield {"batch-size": str(batch), "ubatch-size": str(physical)}


def _threads(args: Args, setup: Setup) -> Iterator[Change]:
    counts = [setup.cores, max(1, setup.cores // 2)]
    if setup.on_gpu:
        counts.append(min(4, setup.cores))
    for threads in dict.fromkeys(counts):
        yield {"threads": str(threads)}


def _caches(args: Args, setup: Setup) -> Iterator[Change]:
    if not setup.cache_types:
        return
    for kind in ("f16", "q8_0", "q4_0"):
        if (kind, kind) != (args.get("cache-type-k", "f16"), args.get("cache-type-v", "f16")):
            yield {"cache-type-k": kind, "cache-type-v": kind}


# One at a time, each from the best so far; those that matter most come first.
STAGES: dict[str, Callable[[Args, Setup], Iterator[Change]]] = {
    "slots": _slots,
    "speculation": _speculation,
    "draft depth": _depth,
    "p-min": _p_min,
    "threads": _threads,
    "batch sizes": _batches,
    "cache types": _caches,
}
