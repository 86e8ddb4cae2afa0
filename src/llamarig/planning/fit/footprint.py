"""Works out the footprint in a service's spec, which tells the host how much memory to expect it to use."""

import dataclasses

from llamarig.config import flags
from llamarig.config.services import Service
from llamarig.planning.fit import loading
from llamarig.planning.fit.estimate import (
    CERTAIN,
    LOADED,
    Estimate,
    Subject,
    estimate,
)
from llamarig.planning.fit.layers import Geometry
from llamarig.protocol import shortcomings
from llamarig.protocol.spec import RAM, Footprint

ANY_LENGTH = 2**31  # tokens, where cache-ram has no limit


def footprint_for(service: Service, subject: Subject, predicted: Estimate | None = None) -> Footprint | None:
    """Returns the service's footprint, or None without a header. `predicted` is its estimate beside other services."""
    if "model" not in subject.headers:
        return None
    baseline = estimate(loading.with_min_context(subject))
    fits_itself = loading.leaves_context_open(subject) or loading.leaves_layers_open(subject)
    footprint = Footprint(
        savable_tokens=_savable_tokens(subject, baseline),
        expected_mib=_expected_mib(subject, predicted or baseline),
        spare_mib=max(loading.fit_target_mib(subject).values()) if fits_itself else 0,
    )
    # With RPC workers, this host's share depends on the memory that each machine has free at the time.
    if not subject.devices or service.rpc or shortcomings.PARTLY_ON_GPU in service.allow:
        return footprint
    return dataclasses.replace(
        footprint,
        gpu_weights_mib=int(baseline.mib(("weights",), *subject.devices)),
        gpu_mib=int(baseline.mib(CERTAIN, *subject.devices)),
        placed_by_server=loading.leaves_layers_open(subject) or subject.overflows or _has_unknown_settings(service),
    )


def _expected_mib(subject: Subject, predicted: Estimate) -> dict[str, int]:
    if predicted.unknown.keys() & set(CERTAIN):
        return {}
    return {device: round(predicted.mib(LOADED, device)) for device in (*subject.devices, RAM)}


def _has_unknown_settings(service: Service) -> bool:
    """Returns whether it has an unknown flag or a LLAMA_ARG_ variable, which might keep part of the model in RAM."""
    by_flag = any(flags.lookup(flag).kind == "unknown" for flag in service.args)
    return by_flag or any(name.startswith("LLAMA_ARG_") for name in service.env)


def _savable_tokens(subject: Subject, baseline: Estimate) -> int:
    """Returns the length of the longest prompt that the server's prompt cache can hold."""
    cache_ram = subject.number("cache-ram")
    if "kv" in baseline.unknown or not baseline.token_mib:
        return 0
    if cache_ram < 0:
        return ANY_LENGTH
    copies = 1 + subject.number("ctx-checkpoints")
    fixed = copies * baseline.checkpoint_mib / Geometry.from_flags(subject.args, subject.headers["model"]).slots
    return max(0, int((cache_ram - fixed) / baseline.token_mib * 0.9))  # a drafter's cache is saved too
