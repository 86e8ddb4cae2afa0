"""What a host is told to expect of a service's memory."""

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
    """`predicted` is what it would take beside the host's other services."""
    if "model" not in subject.headers:
        return None
    whole = estimate(loading.at_least_context(subject))
    fits_itself = loading.leaves_context_open(subject) or loading.leaves_layers_open(subject)
    anywhere = Footprint(
        savable_tokens=_savable_tokens(subject, whole),
        expected_mib=_expected_mib(subject, predicted or whole),
        spare_mib=max(loading.left_spare(subject).values()) if fits_itself else 0,
    )
    # With RPC workers, this host's share goes by the memory that each machine has free at the time.
    if not subject.devices or service.rpc or shortcomings.PARTLY_ON_GPU in service.allow:
        return anywhere
    return dataclasses.replace(
        anywhere,
        gpu_weights_mib=int(whole.mib(("weights",), *subject.devices)),
        gpu_mib=int(whole.mib(CERTAIN, *subject.devices)),
        placed_by_server=loading.leaves_layers_open(subject) or subject.overflows or _has_unknown_settings(service),
    )


def _expected_mib(subject: Subject, predicted: Estimate) -> dict[str, int]:
    if predicted.unknown.keys() & set(CERTAIN):
        return {}
    return {device: round(predicted.mib(LOADED, device)) for device in (*subject.devices, RAM)}


def _has_unknown_settings(service: Service) -> bool:
    """Any of them might keep a part of the model in RAM."""
    by_flag = any(flags.lookup(flag).kind == "unknown" for flag in service.args)
    return by_flag or any(name.startswith("LLAMA_ARG_") for name in service.env)


def _savable_tokens(subject: Subject, whole: Estimate) -> int:
    cache_ram = subject.number("cache-ram")
    if "kv" in whole.unknown or not whole.token_mib:
        return 0
    if cache_ram < 0:
        return ANY_LENGTH
    copies = 1 + subject.number("ctx-checkpoints")
    fixed = copies * whole.checkpoint_mib / Geometry.from_flags(subject.args, subject.headers["model"]).slots
    return max(0, int((cache_ram - fixed) / whole.token_mib * 0.9))  # a drafter's cache is saved too
