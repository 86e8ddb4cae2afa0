"""What a host is told to expect of a service's memory."""

from llamarig.decisions.drafts import number
from llamarig.decisions.fit import loading
from llamarig.decisions.fit.estimate import CERTAIN, DEFAULT_CACHE_RAM, DEFAULT_CHECKPOINTS, Estimate, Subject, estimate
from llamarig.decisions.fit.layers import Geometry
from llamarig.host.records.spec import Footprint


def of(subject: Subject) -> Footprint | None:
    if "model" not in subject.headers:
        return None
    whole = estimate(loading.at_least_context(subject))
    local = [device for device in subject.devices if not device.startswith("RPC")]
    shared_out = len(local) < len(subject.devices)  # by the memory that each machine has free at the time
    return Footprint(
        gpu_weights_mib=int(whole.mib(("weights",), *local)) if local and not shared_out else 0,
        gpu_mib=int(whole.mib(CERTAIN, *local)) if local and not shared_out else 0,
        placed_by_server=loading.leaves_layers_open(subject) or subject.overflows,
        savable_tokens=_savable_tokens(subject, whole),
    )


def _savable_tokens(subject: Subject, whole: Estimate) -> int:
    cache_ram = number(subject.args, "cache-ram", DEFAULT_CACHE_RAM)
    if "kv" in whole.unknown or not whole.token_mib:
        return 0
    if cache_ram < 0:
        return 2**31
    copies = 1 + number(subject.args, "ctx-checkpoints", DEFAULT_CHECKPOINTS)
    fixed = copies * whole.checkpoint_mib / Geometry.of(subject.args, subject.headers["model"]).slots
    return max(0, int((cache_ram - fixed) / whole.token_mib * 0.9))  # a drafter's cache is saved too
