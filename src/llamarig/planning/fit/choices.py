"""Flags that a role leaves open, and that llamarig sets from a model's header and the host's memory."""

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
POOLING_LAST = 3  # in a header


Picked = dict[str, dict[str, str]]  # by service


def for_the_models(requests: Mapping[str, Request], budget: Budget, probed: ProbedHost) -> Picked:
    """Only for a new entry or a new model. Otherwise what was chosen stays."""
    found: Picked = {}
    for name, request in requests.items():
        service = request.service
        serving = probed.unchanged(service)
        if serving and serving.pins.models == request.pins.models:
            continue
        flags = _whole_batch(budget, name) if budget.subjects[name].embeds else {}
        if "mmproj" in request.pins.models and "mmproj" not in service.models and _is_tight(budget, name):
            flags["mmproj-offload"] = "false"
        if _is_better_not_mapped(request, budget, probed):
            flags["load-mode"] = "none"
        found[name] = {flag: value for flag, value in flags.items() if flag not in service.args}
    return found


def slots(requests: Mapping[str, Request], budget: Budget, probed: ProbedHost) -> Picked:
    """One, for a new or changed entry that no gateway guards. By default, four would share a context and overflow it.

    A server that takes over from the user's own has as many as that had.
    """
    found: Picked = {}
    for name, request in requests.items():
        service = request.service
        is_users_choice = any(flag in service.args for flag in SLOT_FLAGS) or "LLAMA_ARG_N_PARALLEL" in service.env
        if serving := probed.unchanged(service):
            found[name] = {flag: value for flag, value in serving.chosen.items() if flag == "parallel"}
        elif not (is_users_choice or probed.lab_has_a_gateway or probed.replaced or budget.subjects[name].embeds):
            found[name] = {"parallel": "1"}
    return found


def caches(requests: Mapping[str, Request], budget: Budget, _: ProbedHost) -> Picked:
    """Sizes that the host can hold. Those that were chosen before stay while they fit."""
    undecided = []
    for name, request in requests.items():
        has_sizes = all(flag in request.service.args or flag in request.chosen for flag in CACHE_FLAGS)
        if not has_sizes or RAM in budget.overfull(name):
            undecided.append(name)
    found: Picked = {}
    for name in undecided:
        sizes = budget.choose_caches(name, undecided)
        found[name] = {flag: size for flag, size in sizes.items() if flag not in requests[name].service.args}
    return found


def warnings(planned: PlannedService, subject: Subject) -> list[str]:
    name = planned.spec.name
    found = []
    if subject.embeds and (needed := longest_input(subject)):
        batch = Geometry.from_flags(subject.args, subject.headers["model"]).ubatch
        if batch < min(needed, number(subject.args, "ctx-size", 0) or needed):
            found.append(
                f"{name} has room for inputs of {needed} tokens, and fails on those over {batch}. "
                f"{shortcomings.REMEDIES[shortcomings.LONG_INPUT]}"
            )
    if planned.spec.chosen.get("mmproj-offload"):
        found.append(
            f"{name}: the GPU has no room for its repository's projector, so images are read on the CPU, which is "
            "slow. `no-mmproj: true` under args leaves it out."
        )
    return found


def _is_better_not_mapped(request: Request, budget: Budget, probed: ProbedHost) -> bool:
    """On unified memory, a mapped model is held twice while it loads, and is reported to load ten times as slowly."""
    service = request.service
    is_users_choice = any(flag in service.args for flag in dialect.LOAD_SWITCHES) or any(
        re.search("MMAP|MLOCK|DIO|LOAD_MODE", name) for name in service.env
    )
    is_on_the_gpu = request.choice.gpus and budget.estimates[service.name].gpu_share == 1
    fits = not budget.cannot_load(service.name)  # what does not can only run from a mapping
    return bool(probed.facts.nvidia.unified and is_on_the_gpu and fits and not is_users_choice)


def longest_input(subject: Subject) -> int | None:
    """The tokens that an embedding model must take in one batch. None where it can take an input in pieces."""
    args = subject.args
    model = subject.headers.get("model")
    if not model:
        return None
    pools_last = args["pooling"] == "last" if "pooling" in args else model.get("pooling_type") == POOLING_LAST
    if pools_last and model.get("attention.causal", True):
        return None
    context = Geometry.from_flags(args, model).slot_context
    return min(context, trained_context(model) or context)


def _whole_batch(budget: Budget, name: str) -> dict[str, str]:
    """Or the largest that memory allows, and then a warning says so."""
    subject = budget.subjects[name]
    if "ubatch-size" in subject.args:
        return {}
    size = longest_input(subject) or 0
    while size > DEFAULT_UBATCH:
        flags = {"batch-size": str(size), "ubatch-size": str(size)}
        trial = budget.changed(name, flags)
        if not trial.overfull(name, LOADED) and trial.estimates[name].gpu_share >= budget.estimates[name].gpu_share:
            return flags
        size //= 2
    return {}


def _is_tight(budget: Budget, name: str) -> bool:
    """Then a projector that nobody asked for must not take the GPU from the model."""
    estimate = budget.estimates[name]
    gpus = [device for device in budget.capacity if device != RAM and estimate.mib(("projector",), device)]
    lacks_room = any(budget.used(device, LOADED, name) + HEADROOM_MIB > budget.capacity[device] for device in gpus)
    return lacks_room or estimate.gpu_share < 1
