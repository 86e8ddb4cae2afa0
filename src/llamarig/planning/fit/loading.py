"""Predicts how much of the free memory a server takes when it loads.

With --fit, which is on by default, it first shrinks a context that the flags leave open. Then, if they do not place the
layers, it moves experts to RAM, and at last whole layers. Source: common/fit.cpp of llama.cpp.
"""

import bisect
import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence

from llamarig.planning.fit.estimate import AT_LOAD, BUFFERS, CERTAIN, LOADED, Estimate, Subject, estimate, moves_tensors
from llamarig.planning.fit.layers import CELL_PADDING, as_int, trained_context
from llamarig.planning.fit.placement import RAM


def predict(subject: Subject, free: Mapping[str, float]) -> Estimate:
    """Returns the estimate after --fit, corrected by measurements. `free` has the MiB of each known device."""
    spare = fit_target_mib(subject)
    room = {**free, **{device: size + spare.get(device, 0) for device, size in subject.measured.items()}}
    devices = {device: room.get(device, size) for device, size in subject.devices.items()}
    subject = dataclasses.replace(subject, devices=devices)
    result = estimate(subject)
    is_all_known = set(result.unknown) <= {"caches"} and set(spare) <= set(room)
    if subject.auto_fit and is_all_known:
        result = _simulate_fit(subject, result, {device: room[device] - spare[device] for device in spare})
    if any(result.mib(AT_LOAD, device) > size for device, size in devices.items()):
        result.usage = {(part, device): size for (part, device), size in result.usage.items() if part != "pipeline"}
    for device, size in subject.measured.items():
        _apply_measurement(result, device, size)
        if subject.measured_after_use:
            result.usage["first use", device] = 0
    return result


def leaves_context_open(subject: Subject) -> bool:
    return subject.auto_fit and "ctx-size" not in subject.args


def leaves_layers_open(subject: Subject) -> bool:
    args = subject.args
    split_by_hand = len(subject.devices) > 1 and ("tensor-split" in args or args.get("split-mode") in ("row", "tensor"))
    placed = args.get("n-gpu-layers", "auto") not in ("auto", "-1") or moves_tensors(args) or split_by_hand
    return subject.auto_fit and bool(subject.devices) and not placed


def with_min_context(subject: Subject) -> Subject:
    """Returns the subject with the smallest context that the server may choose."""
    if not leaves_context_open(subject):
        return subject
    return subject.with_args({"ctx-size": str(_contexts(subject)[-1])})


def fit_target_mib(subject: Subject) -> dict[str, int]:
    """Returns the MiB that --fit keeps free on each device."""
    targets = [int(digits) for digits in re.findall(r"\d{1,9}", str(subject.args.get("fit-target", "")))]
    devices = list(subject.devices) or [RAM]
    if len(targets) == 1:
        return dict.fromkeys(devices, targets[0])
    return dict.fromkeys(devices, subject.default("fit-target")) | dict(zip(devices, targets, strict=False))


def _contexts(subject: Subject) -> range:
    """Returns the context sizes that --fit may choose, largest first."""
    model = subject.headers.get("model")
    trained = trained_context(model) if model else 0
    least = max(1, subject.number("fit-ctx"))
    largest = trained or least
    smallest = min(least, largest)
    return range(largest, smallest - 1, -CELL_PADDING)


def _simulate_fit(subject: Subject, whole_model: Estimate, target: dict[str, float]) -> Estimate:
    """Returns the estimate for the context and placement that --fit would choose to stay within `target`."""

    def fits(candidate: Subject) -> bool:
        return estimate(candidate).mib(AT_LOAD, *target) <= sum(target.values())

    def first_that_fits(start: Subject, flag: str, values: Sequence[int]) -> Subject:
        return _search(lambda value: start.with_args({flag: str(value)}), values, fits)

    if all(whole_model.mib(AT_LOAD, device) <= size for device, size in target.items()):
        return whole_model
    shrunk = first_that_fits(subject, "ctx-size", _contexts(subject)) if leaves_context_open(subject) else subject
    placed = shrunk
    moves_layers = leaves_layers_open(subject) and not _was_measured_fully_loaded(subject, estimate(shrunk))
    if moves_layers:
        model = subject.headers["model"]
        blocks = as_int(model.get("block_count"))
        if model.get("expert_count"):
            placed = first_that_fits(placed, "n-cpu-moe", range(blocks + 1))
        if not fits(placed):
            placed = first_that_fits(placed, "n-gpu-layers", range(blocks + 1, -1, -1))
    result = estimate(placed)
    if moves_layers:
        result.gpu_share = result.mib(CERTAIN, *target) / max(1, estimate(shrunk).mib(CERTAIN, *target))
        _spread(result, target)
    return result


def _was_measured_fully_loaded(subject: Subject, whole_model: Estimate) -> bool:
    """Returns whether the measured memory covers all certain parts. The buffers may well be smaller than estimated."""
    certain = whole_model.mib((*CERTAIN, "context"), *subject.measured)
    return bool(subject.measured) and sum(subject.measured.values()) >= certain


def _search(make: Callable[[int], Subject], values: Sequence[int], fits: Callable[[Subject], bool]) -> Subject:
    """Returns the subject for the first value that fits, or for the last. Values must need less and less memory."""
    index = bisect.bisect_left(values, True, key=lambda value: fits(make(value)))
    return make(values[min(index, len(values) - 1)])


def _spread(result: Estimate, target: dict[str, float]) -> None:
    """Spreads the usage so that the devices are about equally full, since the server chooses the split too."""
    rooms = {device: max(1.0, size) for device, size in target.items()}
    for part in LOADED:
        total = result.mib((part,), *rooms)
        for device, room in rooms.items():
            result.usage[part, device] = total * room / sum(rooms.values())


def _apply_measurement(result: Estimate, device: str, measured: float) -> None:
    """Counts what was measured beyond the certain parts as compute memory, or scales them down if it is less."""
    certain = result.mib(CERTAIN, device)
    for part in CERTAIN:
        result.usage[part, device] = result.mib((part,), device) * min(1, measured / max(1, certain))
    for part in BUFFERS:
        result.usage[part, device] = 0
    result.usage["compute", device] = max(0, measured - certain)
