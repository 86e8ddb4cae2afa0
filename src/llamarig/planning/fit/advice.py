"""Words the errors, warnings and advice for a service that does not fit in memory."""

from llamarig.common.errors import RigError
from llamarig.planning.fit.budget import Budget, margin_mib
from llamarig.planning.fit.estimate import LOADED

SMALLER_CACHES = ("q8_0", "q4_0")


def check(budget: Budget, name: str, force: bool) -> list[str]:
    """Raises if the service cannot even load, and otherwise returns warnings, since compute buffers are estimates."""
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
    """Returns advice on how to make the service fit, or "" if all of it fits."""
    share = budget.estimates[name].gpu_share
    devices = budget.overfull(name)
    if devices:
        sentences = [_remedies(budget, name)]
    elif share < 1:
        devices = [budget.pools.get(device, device) for device in budget.subjects[name].devices]
        sentences = [
            f"Only about {share:.0%} of it fits on the GPU, and the server keeps the rest in RAM, which is slower."
        ]
        if largest := budget.max_context(name):
            sentences.append(f"All of it fits with a ctx-size of up to {largest}.")
    else:
        return ""
    for device in devices:
        sentences += [
            f"Of {device}, {mib:,} MiB are held by {program}." for program, mib in budget.others.get(device, {}).items()
        ]
    return " ".join(sentences)


def _remedies(budget: Budget, name: str) -> str:
    """Returns a sentence that lists the ways to save memory, cheapest first: context, cache types, quant."""
    overfull = budget.overfull(name, LOADED)
    if not overfull:
        return "Lower cache-ram or ctx-checkpoints."
    remedies = []
    if largest := budget.max_context(name):
        remedies.append(f"lower ctx-size to {largest}")
    for cache_type in SMALLER_CACHES:
        smaller = budget.with_args(name, {"cache-type-k": cache_type, "cache-type-v": cache_type})
        saves_memory = smaller.estimates[name].mib(("kv",)) < budget.estimates[name].mib(("kv",))
        if saves_memory and (context := smaller.max_context(name)):
            remedies.append(f"use {cache_type} caches, for a context of up to {context}")
    excess = max(
        budget.used(device, LOADED, name) + margin_mib(device) - budget.capacity[device] for device in overfull
    )
    if excess < budget.estimates[name].mib(("weights",)):
        remedies.append(f"choose a quant that is {max(0.1, excess / 1024):.1f} GiB smaller")
    options = "; or ".join(remedies) or "run fewer or smaller models"
    return f"You can {options}." if largest else f"No context is small enough. You can {options}."
