"""Decides which pins apply: the lock file's, unless the host has a later generation."""

from llamarig.config.lock import Locked
from llamarig.config.services import Service
from llamarig.planning.engine import dialect
from llamarig.planning.engine.selection import Choice
from llamarig.protocol.facts import Facts
from llamarig.protocol.pins import EnginePin, ModelPin, Pins
from llamarig.protocol.spec import Kind


def reconciled(locked: dict[str, Locked], facts: Facts) -> dict[str, Locked]:
    entries = dict(locked)
    for name, record in facts.state.services.items():
        if name not in locked or record.current.number > locked[name].generation:
            entries[name] = Locked(record.current.number, record.current.spec.pins)
    return entries


def candidates(service: Service, locked: dict[str, Locked], job_pins: list[Pins]) -> list[Pins]:
    """Returns the pins to reuse: the service's own, then other services', to share files, then unfinished jobs'."""
    own = [locked[service.name].pins] if service.name in locked else []
    return [*own, *(entry.pins for entry in locked.values()), *job_pins]


def engine(choice: Choice, sources: list[Pins]) -> EnginePin | None:
    return next((pins.engine for pins in sources if pins.engine and pins.engine.wanted == choice.wanted), None)


def models(service: Service, sources: list[Pins]) -> dict[str, ModelPin]:
    """Returns the first matching pin of each model file that the service names, by part."""
    by_part = {}
    for part, ref in service.models.items():
        matching = [pins.models[part] for pins in sources if part in pins.models]
        if pin := next((pin for pin in matching if pin.wanted == str(ref)), None):
            by_part[part] = pin
    return by_part


def with_companions(service: Service, named: dict[str, ModelPin]) -> dict[str, ModelPin]:
    """Adds the projector and the drafter that `llama-server -hf` would fetch with the model."""
    model = named.get("model")
    by_part = dict(named)
    if not (model and model.companions) or service.kind is not Kind.MODEL:
        return by_part
    wants_projector = service.args.get("mmproj-auto", True)
    kinds = {"drafter": dialect.spec_types(service.args), "mmproj": ["mmproj"] if wants_projector else []}
    for part in ("drafter", "mmproj"):
        files = next((model.companions[kind] for kind in kinds[part] if kind in model.companions), None)
        if files and part not in service.models:
            by_part[part] = ModelPin(f"{model.repo}/{files[0].path}", model.repo, model.revision, files)
    return by_part


def refreshed(service: Service, old: dict[str, ModelPin], newest: dict[str, ModelPin]) -> dict[str, ModelPin]:
    """Returns the pins, moved to the `newest` of the named files only where bytes differ, not for a new README."""
    latest = with_companions(service, newest)
    changed = {part for part, pin in old.items() if part not in latest or latest[part].content != pin.content}
    if changed - set(newest):  # a companion, which is pinned with its model
        changed.add("model")
    return with_companions(service, {part: pin if part in changed else old[part] for part, pin in newest.items()})
