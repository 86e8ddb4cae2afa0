"""How one state of a service differs from another, in words."""

import difflib
import re

from llamarig.config import flags
from llamarig.planning import ownership
from llamarig.planning.probed import ProbedHost
from llamarig.planning.service.planned import PlannedService
from llamarig.protocol import secrets
from llamarig.protocol.facts import Facts
from llamarig.protocol.spec import Spec


def between(old: Spec, new: Spec) -> list[str]:
    """In a few words each."""
    found = [f"engine {old.build} -> {new.build}"] if old.build != new.build else []
    found += [
        f"{part} changed"
        for part in sorted({*old.pins.models, *new.pins.models})
        if _content(old, part) != _content(new, part)
    ]
    found += [f"runtime {old.launch.runtime} -> {new.launch.runtime}"] * (old.launch.runtime != new.launch.runtime)
    before, after = _by_flag(old), _by_flag(new)
    found += [
        f"{flag} {before.get(flag, 'unset')} -> {after.get(flag, 'unset')}"
        for flag in {**before, **after}
        if before.get(flag) != after.get(flag)
    ]
    environments = [spec.launch.env | spec.launch.secret_env for spec in (old, new)]
    found += [
        f"${name} changed" for name in sorted({name for name, _ in environments[0].items() ^ environments[1].items()})
    ]
    found += [
        f"{path} changed" for path, stamp in new.launch.stamps.items() if old.launch.stamps.get(path, stamp) != stamp
    ]
    return found or ["its build, files or definition changed"] * (old.launch != new.launch)


def drift(name: str, probed: ProbedHost) -> str:
    """How a deployed service differs from the inventory, as far as that shows without planning."""
    host, facts = probed.host, probed.facts
    record, service, seen = facts.state.services[name], host.services.get(name), facts.services[name]
    spec = record.current.spec
    if not ownership.knows(name, record, host, probed.checkout):
        return f"{ownership.deployer(record)} deployed it, from an inventory that this checkout has not seen."
    if name not in host.names:
        return "It is no longer in the inventory."
    moved = service and service.kind.serves_a_model and not host.gives_access_as(spec)
    if service and record.held_inputs == service.inputs and not moved:
        return "It is held after a rollback."
    runtime = service and (service.runtime or host.variables.rig_runtime)
    if service and (service.inputs != spec.inputs or moved or runtime not in (None, spec.launch.runtime)):
        return "The inventory has changed since it was deployed."
    return "Its definition was edited on the host." * (seen.definition not in ("", spec.launch.definition))


def definition_diff(planned: PlannedService, facts: Facts) -> str:
    name = planned.spec.name
    old = facts.services[name].definition if name in facts.services else ""
    shown = ["[a line with a secret]" if _holds_a_secret(line) else line for line in old.splitlines()]
    new = planned.spec.launch.definition.splitlines()
    return "\n".join(difflib.unified_diff(shown, new, "on the host", "planned", n=1, lineterm=""))


def _holds_a_secret(line: str) -> bool:
    """As a definition may that was edited on the host, or written by a release that knew fewer names."""
    in_unit = re.findall(r'[= "](\w+)=([^\s"]+)', line) if line.startswith("Environment=") else []
    in_compose = re.findall(r'"(\w+)": "([^"]+)', line) if "environment:" in line else []
    return any(secrets.is_secret(name, value) for name, value in (*in_unit, *in_compose))


def _content(spec: Spec, part: str) -> str:
    return spec.pins.models[part].content if part in spec.pins.models else ""


def _by_flag(spec: Spec) -> dict[str, str]:
    pairs = flags.pairs(spec.launch.argv[1:])
    return {
        flag: "set" if value is None else str(value)[:60]
        for flag, value in pairs
        if flag and "/models/" not in str(value)
    }
