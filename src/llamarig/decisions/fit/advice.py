"""What to say about a service that does not fit."""

from llamarig.decisions.fit.budget import WITHOUT_CACHES, Budget
from llamarig.decisions.fit.estimate import RAM
from llamarig.errors import RigError

SMALLER_CACHES = ("q8_0", "q4_0")


def check(budget: Budget, name: str, force: bool) -> list[str]:
    """Refuses what cannot even load. Returns warnings for the rest, as compute buffers are only estimated."""
    unknown = sorted(set(budget.estimates[name].unknown.values()))
    warnings = [f"{name}: its memory is not fully known, for want of {' and '.join(unknown)}."] if unknown else []
    if not (overfull := budget.cannot_load(name) or budget.overfull(name)):
        return warnings
    device = overfull[0]
    sizes = f"{device} would need {budget.used(device, running=name):,.0f} MiB of its {budget.capacity[device]:,} MiB"
    if budget.cannot_load(name) and not force and not _adapts(budget, name, device):
        raise RigError(f"{name} does not fit: {sizes}.", f"{remedies(budget, name)} --force deploys it all the same.")
    return [*warnings, f"{name} may not fit: {sizes}. {remedies(budget, name)}"]


def remedies(budget: Budget, name: str) -> str:
    """Cheapest first: context, cache types, quant."""
    overfull = budget.overfull(name, WITHOUT_CACHES)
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
    excess = max(budget.used(device, WITHOUT_CACHES, name) - budget.capacity[device] for device in overfull)
    if excess < budget.estimates[name].mib(("weights",)):
        found.append(f"choose a quant that is {excess / 1024:.1f} GiB smaller")
    none = "" if largest else "No context is small enough. "
    return f"{none}You can {'; or '.join(found or ['run fewer or smaller models'])}."


def _adapts(budget: Budget, name: str, device: str) -> bool:
    """The server's own --fit shrinks a context that the role left open."""
    args = budget.subjects[name].args
    if args.get("fit") == "off" or "ctx-size" in args:
        return False
    return bool(budget.max_context(name)) or (device != RAM and "n-gpu-layers" not in args)
