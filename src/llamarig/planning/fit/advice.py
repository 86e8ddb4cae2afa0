"""What to say about a service that does not fit."""

from llamarig.common.errors import RigError
from llamarig.planning.fit.budget import Budget
from llamarig.planning.fit.estimate import LOADED

SMALLER_CACHES = ("q8_0", "q4_0")


def check(budget: Budget, name: str, force: bool) -> list[str]:
    """Refuses what cannot even load. Returns warnings for the rest, as compute buffers are only estimated."""
    unknown = sorted(set(budget.estimates[name].unknown.values()))
    warnings = [f"{name}: whether it fits cannot be told. Not known: {'; '.join(unknown)}."] if unknown else []
    if not (overfull := budget.cannot_load(name) or budget.overfull(name)):
        return [*warnings, f"{name}: {said}"] if (said := advice_for(budget, name)) else warnings
    device = overfull[0]
    sizes = f"{device} would need {budget.used(device, running=name):,.0f} MiB of its {budget.capacity[device]:,} MiB"
    if budget.cannot_load(name) and not force:
        raise RigError(f"{name} does not fit: {sizes}.", f"{advice_for(budget, name)} --force deploys it all the same.")
    return [*warnings, f"{name} may not fit: {sizes}. {advice_for(budget, name)}"]


def advice_for(budget: Budget, name: str) -> str:
    """Nothing where it fits whole."""
    share, devices = budget.estimates[name].gpu_share, budget.overfull(name)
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
    largest, found = budget.max_context(name), []
    found += [f"lower ctx-size to {largest}"] if largest else []
    for kind in SMALLER_CACHES:
        smaller = budget.changed(name, {"cache-type-k": kind, "cache-type-v": kind})
        if smaller.estimates[name].mib(("kv",)) < budget.estimates[name].mib(("kv",)) and (
            then := smaller.max_context(name)
        ):
            found.append(f"use {kind} caches, for a context of up to {then}")
    excess = max(budget.used(device, LOADED, name) - budget.capacity[device] for device in overfull)
    if excess < budget.estimates[name].mib(("weights",)):
        found.append(f"choose a quant that is {excess / 1024:.1f} GiB smaller")
    none = "" if largest else "No context is small enough. "
    return f"{none}You can {'; or '.join(found or ['run fewer or smaller models'])}."
