"""What a server takes of the memory that it finds free.

With --fit, which is on by default, it first shrinks a context that the flags leave open. Then, if they do not place
the layers, it moves experts to RAM, and at last whole layers. Source: common/fit.cpp of llama.cpp.
"""

import bisect
import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence

from llamarig.planning.fit.estimate import AT_LOAD, BUFFERS, CERTAIN, LOADED, Estimate, Subject, estimate, moves_tensors
from llamarig.planning.fit.layers import CELL_PADDING, trained_context, whole
from llamarig.planning.fit.placement import RAM


def predict(subject: Subject, free: Mapping[str, float]) -> Estimate:
    """`free` has the MiB of each device whose memory is known."""
    spare = left_spare(subject)
    room = {**free, **{device: size + spare.get(device, 0) for device, size in subject.measured.items()}}
    devices = {device: room.get(device, size) for device, size in subject.devices.items()}
    subject = dataclasses.replace(subject, devices=devices)
    found = estimate(subject)
    is_all_known = set(found.unknown) <= {"caches"} and set(spare) <= set(room)
    if subject.fits_itself and is_all_known:
        found = _fitted(subject, found, {device: room[device] - spare[device] for device in spare})
    if any(found.mib(AT_LOAD, device) > size for device, size in devices.items()):
        found.usage = {(part, on): size for (part, on), size in found.usage.items() if part != "pipeline"}
    for device, size in subject.measured.items():
        _correct(found, device, size)
        if subject.was_used:
            found.usage["first use", device] = 0
    return found


def leaves_context_open(subject: Subject) -> bool:
    return subject.fits_itself and "ctx-size" not in subject.args


def leaves_layers_open(subject: Subject) -> bool:
    args = subject.args
    split_by_hand = len(subject.devices) > 1 and ("tensor-split" in args or args.get("split-mode") in ("row", "tensor"))
    placed = args.get("n-gpu-layers", "auto") not in ("auto", "-1") or moves_tensors(args) or split_by_hand
    return subject.fits_itself and bool(subject.devices) and not placed


def at_least_context(subject: Subject) -> Subject:
    """With the smallest context that the server may choose."""
    if not leaves_context_open(subject):
        return subject
    return subject.with_args({"ctx-size": str(_contexts(subject)[-1])})


def left_spare(subject: Subject) -> dict[str, int]:
    """The MiB that --fit keeps free on each device."""
    targets = [int(each) for each in re.findall(r"\d{1,9}", str(subject.args.get("fit-target", "")))]
    devices = list(subject.devices) or [RAM]
    if len(targets) == 1:
        return dict.fromkeys(devices, targets[0])
    return dict.fromkeys(devices, subject.default("fit-target")) | dict(zip(devices, targets, strict=False))


def _contexts(subject: Subject) -> range:
    """From the largest down."""
    model = subject.headers.get("model")
    trained = trained_context(model) if model else 0
    least = max(1, subject.number("fit-ctx"))
    largest = trained or least
    smallest = min(least, largest)
    return range(largest, smallest - 1, -CELL_PADDING)


def _fitted(subject: Subject, whole_model: Estimate, target: dict[str, float]) -> Estimate:
    def fits(candidate: Subject) -> bool:
        return estimate(candidate).mib(AT_LOAD, *target) <= sum(target.values())

    def first_that_fits(start: Subject, flag: str, values: Sequence[int]) -> Subject:
        return _search(lambda value: start.with_args({flag: str(value)}), values, fits)

    if all(whole_model.mib(AT_LOAD, device) <= size for device, size in target.items()):
        return whole_model
    shrunk = first_that_fits(subject, "ctx-size", _contexts(subject)) if leaves_context_open(subject) else subject
    placed = shrunk
    moves_layers = leaves_layers_open(subject) and not _was_seen_whole(subject, estimate(shrunk))
    if moves_layers:
        model = subject.headers["model"]
        blocks = whole(model.get("block_count"))
        if model.get("expert_count"):
            placed = first_that_fits(placed, "n-cpu-moe", range(blocks + 1))
        if not fits(placed):
            placed = first_that_fits(placed, "n-gpu-layers", range(blocks + 1, -1, -1))
    found = estimate(placed)
    if moves_layers:
        found.gpu_share = found.mib(CERTAIN, *target) / max(1, estimate(shrunk).mib(CERTAIN, *target))
        _spread(found, target)
    return found


def _was_seen_whole(subject: Subject, whole_model: Estimate) -> bool:
    """Says whether it holds all that is certain. Its buffers may well be smaller than we expect."""
    certain = whole_model.mib((*CERTAIN, "context"), *subject.measured)
    return bool(subject.measured) and sum(subject.measured.values()) >= certain


def _search(make: Callable[[int], Subject], values: Sequence[int], fits: Callable[[Subject], bool]) -> Subject:
    """Each value needs less memory than the one before. If none fits, the last is taken."""
    at = bisect.bisect_left(values, True, key=lambda value: fits(make(value)))
    return make(values[min(at, len(values) - 1)])


def _spread(found: Estimate, target: dict[str, float]) -> None:
    """The server chooses the split too, so that each device is about as full as the others."""
    rooms = {device: max(1.0, size) for device, size in target.items()}
    for part in LOADED:
        total = found.mib((part,), *rooms)
        for device, room in rooms.items():
            found.usage[part, device] = total * room / sum(rooms.values())


def _correct(found: Estimate, device: str, measured: float) -> None:
    """What was measured beyond the certain parts is working memory. If it is less, they were overrated."""
    certain = found.mib(CERTAIN, device)
    for part in CERTAIN:
        found.usage[part, device] = found.mib((part,), device) * min(1, measured / max(1, certain))
    for part in BUFFERS:
        found.usage[part, device] = 0
    found.usage["compute", device] = max(0, measured - certain)
