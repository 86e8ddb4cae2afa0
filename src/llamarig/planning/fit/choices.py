"""Chooses the flags that a role leaves open, from a model's header and the host's memory."""

import re
from collections.abc import Mapping

from llamarig.config.flags import number
from llamarig.planning.engine import dialect
from llamarig.planning.fit.budget import Budget
from llamarig.planning.fit.estimate import LOADED, Subject
from llamarig.planning.fit.layers import DEFAULT_UBATCH, Geometry, trained_context
from llamarig.planning.fit.placement import RAM
from llamarig.planning.probed import ProbedHost
from llamarig.planning.service.planned import PlannedService, Request
from llamarig.protocol import shortcomings

CACHE_FLAGS = ("cache-ram", "ctx-checkpoints")
SLOT_FLAGS = ("parallel", "kv-unified", "kv-unified-per-slot")
HEADROOM_MIB = 1024
POOLING_LAST = 3  # the value of pooling_type in a GGUF header that means "last"


ChosenFlags = dict[str, dict[str, str]]  # service -> flag -> value


def model_flags(requests: Mapping[str, Request], budget: Budget, probed: ProbedHost) -> ChosenFlags:
    """Chooses the batch size, the projector's device and the load mode.

    Only a new or changed entry or a new model gets new choices. Other services keep what was chosen before.
    """
    chosen: ChosenFlags = {}
    for name, request in requests.items():
        service = request.service
        serving = probed.unchanged(service)
        if serving and serving.pins.models == request.pins.models:
            continue
        flags = _embedding_batch_flags(budget, name) if budget.subjects[name].embeds else {}
        if "mmproj" in request.pins.models and "mmproj" not in service.models and _gpu_is_full(budget, name):
            flags["mmproj-offload"] = "false"
        if _should_skip_mmap(request, budget, probed):
            flags["load-mode"] = "none"
        chosen[name] = {flag: value for flag, value in flags.items() if flag not in service.args}
    return chosen


def slot_flags(requests: Mapping[str, Request], budget: Budget, probed: ProbedHost) -> ChosenFlags:
    """Chooses one slot for a new or changed entry that is not behind a gateway.

    By default, four slots would share one context and overflow it. A server that takes over from a foreign one keeps
    that one's number of slots.
    """
    chosen: ChosenFlags = {}
    for name, request in requests.items():
        service = request.service
        is_users_choice = any(flag in service.args for flag in SLOT_FLAGS) or "LLAMA_ARG_N_PARALLEL" in service.env
        if serving := probed.unchanged(service):
            chosen[name] = {flag: value for flag, value in serving.chosen.items() if flag == "parallel"}
        elif not (is_users_choice or probed.lab_has_a_gateway or probed.replaced or budget.subjects[name].embeds):
            chosen[name] = {"parallel": "1"}
    return chosen


def cache_flags(requests: Mapping[str, Request], budget: Budget, _: ProbedHost) -> ChosenFlags:
    """Chooses cache sizes that the host's RAM can hold. Sizes that were chosen before stay while they fit."""
    undecided = []
    for name, request in requests.items():
        has_sizes = all(flag in request.service.args or flag in request.chosen for flag in CACHE_FLAGS)
        if not has_sizes or RAM in budget.overfull(name):
            undecided.append(name)
    chosen: ChosenFlags = {}
    for name in undecided:
        sizes = budget.choose_caches(name, undecided)
        chosen[name] = {flag: size for flag, size in sizes.items() if flag not in requests[name].service.args}
    return chosen


def warnings(planned: PlannedService, subject: Subject) -> list[str]:
    """Returns warnings about a batch that is too small for embeddings, and about a projector on the CPU."""
    name = planned.spec.name
    messages = []
    if subject.embeds and (needed := longest_input(subject)):
        batch = subject.geometry(subject.headers["model"]).ubatch
        if batch < min(needed, number(subject.args, "ctx-size", 0) or needed):
            messages.append(
                f"{name} has room for inputs of {needed} tokens, and fails on those over {batch}. "
                f"{shortcomings.REMEDIES[shortcomings.LONG_INPUT]}"
            )
    if planned.spec.chosen.get("mmproj-offload"):
        messages.append(
            f"{name}: the GPU has no room for its repository's projector, so images are read on the CPU, which is "
            "slow. `no-mmproj: true` under args leaves it out."
        )
    return messages


def _should_skip_mmap(request: Request, budget: Budget, probed: ProbedHost) -> bool:
    """Returns whether to load the model without mmap.

    On unified memory, a mapped model is held twice while it loads, and is reported to load ten times as slowly.
    """
    service = request.service
    is_users_choice = any(flag in service.args for flag in dialect.LOAD_SWITCHES) or any(
        re.search("MMAP|MLOCK|DIO|LOAD_MODE", name) for name in service.env
    )
    is_on_the_gpu = request.choice.gpus and budget.estimates[service.name].gpu_share == 1
    fits = not budget.cannot_load(service.name)  # a model that does not fit can only run with mmap
    return bool(probed.facts.nvidia.unified and is_on_the_gpu and fits and not is_users_choice)


def longest_input(subject: Subject) -> int | None:
    """Returns the tokens that an embedding model must take in one batch, or None if it can split an input."""
    args = subject.args
    model = subject.headers.get("model")
    if not model:
        return None
    pools_last = args["pooling"] == "last" if "pooling" in args else model.get("pooling_type") == POOLING_LAST
    if pools_last and model.get("attention.causal", True):
        return None
    context = Geometry.from_flags(args, model).slot_context
    return min(context, trained_context(model) or context)


def _embedding_batch_flags(budget: Budget, name: str) -> dict[str, str]:
    """Returns flags for a batch that holds the longest input, or else for the largest that fits (see `warnings`)."""
    subject = budget.subjects[name]
    if "ubatch-size" in subject.args:
        return {}
    size = longest_input(subject) or 0
    while size > DEFAULT_UBATCH:
        flags = {"batch-size": str(size), "ubatch-size": str(size)}
        trial = budget.with_args(name, flags)
        if not trial.overfull(name, LOADED) and trial.estimates[name].gpu_share >= budget.estimates[name].gpu_share:
            return flags
        size //= 2
    return {}


def _gpu_is_full(budget: Budget, name: str) -> bool:
    """Returns whether GPU memory is so short that a projector which nobody asked for would displace the model."""
    estimate = budget.estimates[name]
    gpus = [device for device in budget.capacity if device != RAM and estimate.mib(("projector",), device)]
    lacks_room = any(budget.used(device, LOADED, name) + HEADROOM_MIB > budget.capacity[device] for device in gpus)
    return lacks_room or estimate.gpu_share < 1
