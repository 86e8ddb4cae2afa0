"""What to say about a service that does not fit."""

from llamarig.common.errors import RigError
from llamarig.planning.fit.budget import Budget, margin_mib
from llamarig.planning.fit.estimate import LOADED

SMALLER_CACHES = ("q8_0", "q4_0")


def check(budget: Budget, name: str, force: bool) -> list[str]:
    """Refuses what cannot even load. Returns warnings for the rest, as compute buffers are only estimated."""
    warnings = []
    if unknown := sorted(set(budget.estimates[name].unknown.values())):
        warnings.append(f"llamarig cannot tell whether {name} fits. It does not know {'; '.join(unknown)}.")
    advice = advice_for(budget, name)
    if overfull := budget.cannot_load(name) or budget.overfull(name):
        device = overfull[0]
        needed = budget.used(device, running=name)
        sizes = f"{device} would need {needed:,.0f} MiB of its {budget.capacity[device]:,} MiB"
        if needed <= budget.capacity[device]:
            sizes += f", which leaves less than a margin of {margin_mib(device)} MiB"
        if budget.cannot_load(name) and not force:
            raise RigError(f"{name} does not fit: {sizes}.", f"{advice} --force deploys it all the same.")
        warnings.append(f"{name} may not fit: {sizes}. {advice}")
    elif advice:
        warnings.append(f"{name}: {advice}")
    return warnings


def advice_for(budget: Budget, name: str) -> str:
    """Nothing where it fits whole."""
    share = budget.estimates[name].gpu_share
    devices = budget.overfull(name)
    if devices:
        said = [_remedies(budget, name)]
    elif share < 1:
        devices = [budget.pools.get(device, device) for device in budget.subjects[name].devices]
        said = [f"Only about {share:.0%} of it fits on the GPU, and the server keeps the rest in RAM, which is slower."]
        if largest := budget.max_context(name):
            said.append(f"All of it fits with a ctx-size of up to {largest}.")
    else:
        return ""
    for device in devices:
        said += [f"Of {device}, {mib:,} MiB are held by {who}." for who, mib in budget.others.get(device, {}).items()]
    return " ".join(said)


def _remedies(budget: Budget, name: str) -> str:
    """Cheapest first: context, cache types, quant."""
    overfull = budget.overfull(name, LOADED)
    if not overfull:
        return "Lower cache-ram or ctx-checkpoints."
    found = []
    if largest := budget.max_context(name):
        found.append(f"lower ctx-size to {largest}")
    for kind in SMALLER_CACHES:
        smaller = budget.changed(name, {"cache-type-k": kind, "cache-type-v": kind})
        saves_memory = smaller.estimates[name].mib(("kv",)) < budget.estimates[name].mib(("kv",))
        if saves_memory and (context := smaller.max_context(name)):
            found.append(f"use {kind} caches, for a context of up to {context}")
    excess = max(
        budget.used(device, LOADED, name) + margin_mib(device) - budget.capacity[device] for device in overfull
    )
    if excess < budget.estimates[name].mib(("weights",)):
        found.append(f"choose a quant that is {max(0.1, excess / 1024):.1f} GiB smaller")
    options = "; or ".join(found) or "run fewer or smaller models"
    return f"You can {options}." if largest else f"No context is small enough. You can {options}."
