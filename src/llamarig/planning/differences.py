"""Describes in words how one state of a service differs from another."""

import difflib
import re

from llamarig.config import flags
from llamarig.config.services import Host, Service
from llamarig.planning import ownership
from llamarig.planning.probed import ProbedHost
from llamarig.planning.service.planned import PlannedService
from llamarig.protocol import migrations, secrets
from llamarig.protocol.facts import Facts
from llamarig.protocol.model_names import MODEL_FLAGS, model_and_quant, path_of
from llamarig.protocol.spec import Kind, Spec

SHOWN_LENGTH = 60  # of a flag's value


def between(old: Spec, new: Spec) -> list[str]:
    """Returns the differences between two specs, in a few words each."""
    changes = []
    was_marked = old.launch.runtime == "process" and old.launch.definition  # a move marks it, as it may name no root
    if old.root not in ("", new.root) and (new.root or was_marked):
        changes.append("it moves to the new rig_root")
    if old.build != new.build:
        changes.append(f"engine {old.build} -> {new.build}")
    for part in MODEL_FLAGS:
        if _content(old, part) != _content(new, part):
            before, now = _model_names(old, new, part)
            changes.append(f"{part} {before} -> {now}")
    if old.launch.runtime != new.launch.runtime:
        changes.append(f"runtime {old.launch.runtime} -> {new.launch.runtime}")
    if old.load != new.load:
        changes.append(f"load {old.load} -> {new.load}")
    changes += [] if migrations.is_haproxy(old) else _changed_flags(old, new)
    if old.keyed != new.keyed:
        changes.append(f"rig_api_key {old.keyed} -> {new.keyed}".lower())
    changes += _changed_variables(old, new)
    for path, stamp in new.launch.stamps.items():
        if path in old.launch.stamps and old.launch.stamps[path] != stamp:
            changes.append(f"{path} changed")
    if not changes and old.launch != new.launch:
        changes.append(
            "llamarig has changed"
            if new.kind is Kind.GATEWAY
            else "its build, its files, or its unit or Compose file changed"
        )
    return changes


def _changed_flags(old: Spec, new: Spec) -> list[str]:
    before, after = _by_flag(old), _by_flag(new)
    changed = [flag for flag in before | after if before.get(flag) != after.get(flag)]
    return [f"{flag} {before.get(flag, 'unset')} -> {after.get(flag, 'unset')}" for flag in changed]


def _changed_variables(old: Spec, new: Spec) -> list[str]:
    """Names the environment variables that changed, without their values, which may be secrets."""
    before = old.launch.env | old.launch.secret_env
    after = new.launch.env | new.launch.secret_env
    return [f"${name} changed" for name in sorted(before | after) if before.get(name) != after.get(name)]


def drift(name: str, probed: ProbedHost) -> str:
    """Describes how a deployed service differs from the inventory, as far as that shows without planning."""
    host = probed.host
    record = probed.facts.state.services[name]
    spec = record.current.spec
    if name in host.unreadable or any(key.startswith("rig_") for key in host.unreadable):
        return ""
    if not ownership.knows(name, record, host, probed.checkout):
        return f"{ownership.deployer(record)} deployed it, from an inventory that this checkout has not seen."
    if name not in host.names:
        return "It is no longer in the inventory."
    if is_held(name, probed):
        return "It is held after a rollback."  # scripts read this in `status --json`
    if service := host.services.get(name):
        runtime = service.runtime or host.variables.rig_runtime
        if (
            service.inputs != spec.inputs
            or service.demand != spec.demand
            or _access_changed(service, spec, host)
            or runtime not in (None, spec.launch.runtime)
        ):
            return "The inventory has changed since it was deployed."
    if probed.facts.services[name].definition not in ("", spec.launch.definition):
        return "Its unit or Compose file was edited on the host."
    return ""


def is_held(name: str, probed: ProbedHost) -> bool:
    """Returns whether a deployed service stays on the version that it was rolled back to."""
    record = probed.facts.state.services[name]
    service = probed.host.services.get(name)
    if not service or record.held_inputs != service.inputs:
        return False
    if not ownership.knows(name, record, probed.host, probed.checkout):
        return False
    return not _access_changed(service, record.current.spec, probed.host)


def _access_changed(service: Service, spec: Spec, host: Host) -> bool:
    """Returns whether the inventory has changed the service's address, or its need for a key."""
    return service.kind.serves_a_model and not host.has_same_access(spec)


def definition_diff(planned: PlannedService, facts: Facts) -> str:
    name = planned.spec.name
    old = facts.services[name].definition if name in facts.services else ""
    masked = ["[a line with a secret]" if _holds_a_secret(line) else line for line in old.splitlines()]
    new = planned.spec.launch.definition.splitlines()
    return "\n".join(difflib.unified_diff(masked, new, "on the host", "planned", n=1, lineterm=""))


def _holds_a_secret(line: str) -> bool:
    """Returns whether a line of a unit or Compose file has a secret, as after an edit on the host."""
    in_unit = re.findall(r'[= "](\w+)=([^\s"]+)', line) if line.startswith("Environment=") else []
    in_compose = re.findall(r'"(\w+)": "([^"]+)', line) if "environment:" in line else []
    in_command = secrets.in_arguments(re.findall(r'[^\s",\[\]]+', line))
    return bool(in_command) or any(secrets.is_secret(name, value) for name, value in (*in_unit, *in_compose))


def _content(spec: Spec, part: str) -> str:
    """Returns what identifies a model file: its pinned content, or the path of a file of the user's own."""
    return spec.pins.models[part].content if part in spec.pins.models else path_of(spec, part)


def _model_names(old: Spec, new: Spec, part: str) -> tuple[str, str]:
    """Returns the shortest names that tell two models apart. A new quant of the same model is named alone."""
    (old_name, old_quant), (new_name, new_quant) = model_and_quant(old, part), model_and_quant(new, part)
    before = " ".join(filter(None, (old_name, old_quant))) or "none"
    now = " ".join(filter(None, (new_name, new_quant))) or "none"
    if before != now:
        return before, new_quant if old_name == new_name and old_quant and new_quant else now
    return f"{before} from {_origin(old, part)}", f"from {_origin(new, part)}"


def _origin(spec: Spec, part: str) -> str:
    pin = spec.pins.models.get(part)
    return f"{pin.repo} at {pin.revision[:10]}" if pin else path_of(spec, part)


def _by_flag(spec: Spec) -> dict[str, str]:
    """Returns the spec's flags with their values, without the models' paths, which are compared by content."""
    values = {}
    hidden = secrets.in_arguments(spec.launch.argv)
    arguments = spec.launch.argv[4 if spec.kind is Kind.GATEWAY else 1 :]  # after its Python and its agent
    for flag, value in flags.pairs([secrets.masked(word, hidden) for word in arguments]):
        if flag and flag not in MODEL_FLAGS.values() and not re.search("/models/|/api-key$", str(value)):
            values[flag] = "set" if value is None else str(value)[:SHOWN_LENGTH]
    return values
