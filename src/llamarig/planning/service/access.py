"""Adapts an earlier generation to run today. Name, address and key belong to the service, not to a generation."""

import dataclasses
from typing import Any

import yaml

from llamarig.common.errors import InputError
from llamarig.planning.probed import ProbedHost
from llamarig.planning.service import compose, server, units
from llamarig.protocol import secrets
from llamarig.protocol.names import PROMPTS
from llamarig.protocol.spec import Kind, Launch, Spec


def carried_over(old: Spec, today: Spec, probed: ProbedHost) -> Spec:
    """Returns `old` with the names, address, keys and `load` of `today`, under today's rig_root."""
    if secrets.in_arguments(old.launch.argv):
        raise InputError(
            f"That earlier version of {today.name} has a secret on its command line, so it is not brought back.",
            "Put its other settings into the inventory, and run `deploy --force`.",
        )
    if (old.aliases, old.demand) != (today.aliases, today.demand):
        old = dataclasses.replace(old, aliases=today.aliases, demand=today.demand)
    exposed = secrets.only(old.launch.env)  # the list of secret names may have grown since
    is_marked = old.launch.runtime == "process" and old.launch.definition  # a move marks it, even one back to this root
    has_moved = is_marked or old.root not in ("", probed.facts.root)
    same_access = (old.bind, old.keyed, old.own_keys) == (today.bind, today.keyed, today.own_keys)
    has_its_key = old.launch.key_env == _key_variable(old, today, probed)
    if old.name == today.name and same_access and has_its_key and not (exposed or has_moved):
        return old
    if has_moved:
        old = _moved(old, probed)
    other_secrets = {
        name: value for name, value in (old.launch.secret_env | exposed).items() if name not in old.own_keys
    }
    launch = dataclasses.replace(
        old.launch,
        argv=_argv(old, today, probed.names.key_file),
        env=secrets.without(old.launch.env),
        secret_env=other_secrets | today.own_keys,
        key_env=_key_variable(old, today, probed),
    )
    spec = dataclasses.replace(old, name=today.name, bind=today.bind, keyed=today.keyed, launch=launch)
    if launch.runtime == "compose":
        return dataclasses.replace(spec, launch=_with_compose_file(spec, old, probed))
    return units.with_unit(spec, probed)


def _moved(old: Spec, probed: ProbedHost) -> Spec:
    """Returns the spec with llamarig's files under today's rig_root. The user's own files stay where they are."""
    managed_paths = [*old.artefacts, *old.launch.files, PROMPTS]

    def moved(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: moved(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(moved, value))
        for path in managed_paths if isinstance(value, str) else ():
            value = value.replace(f"{old.root}/{path}", probed.under_root(path))
        return value

    launch = old.launch
    definition = _dump_yaml(moved(yaml.safe_load(launch.definition))) if launch.runtime == "compose" else ""
    launch = dataclasses.replace(launch, argv=moved(launch.argv), env=moved(launch.env), definition=definition)
    return dataclasses.replace(old, launch=launch, prompt_folder=moved(old.prompt_folder))


def _argv(old: Spec, today: Spec, key_file: str) -> list[str]:
    argv = list(old.launch.argv)
    if old.kind is not Kind.MODEL:
        return [today.name if word == old.name else word for word in argv]
    argv[argv.index("--alias") + 1] = today.name
    if old.launch.runtime != "compose":
        argv[argv.index("--host") + 1] = today.bind
    # The key's flag must stand where a fresh command line has it, or the next deploy would see a change.
    if old.keyed:
        index = argv.index("--api-key-file")
        del argv[index : index + 2]
    else:
        index = argv.index("--rpc" if old.peers else "--port") + 2
    if today.keyed:
        argv[index:index] = ["--api-key-file", key_file]
    return argv


def _key_variable(old: Spec, today: Spec, probed: ProbedHost) -> str:
    if not (today.keyed and old.launch.image):
        return ""
    if old.kind is Kind.MODEL:
        return server.LLAMA_KEY_VARIABLE
    if old.launch.key_env:
        return old.launch.key_env
    if today.kind is not Kind.MODEL and today.launch.key_env:
        return today.launch.key_env
    raise InputError(
        f"That earlier version of {today.name} cannot be given the API key that {probed.host.name} now asks for.",
        "Put its settings into the inventory, with `key_env`, and deploy.",
    )


def _with_compose_file(spec: Spec, old: Spec, probed: ProbedHost) -> Launch:
    """Returns the launch with its stored Compose file edited, since the file's template may be gone."""
    launch = spec.launch
    document = yaml.safe_load(launch.definition)
    container: dict[str, Any] = document["services"]["server"]
    volumes = [volume for volume in container.get("volumes") or [] if not _is_key_file(volume)]
    if spec.keyed and spec.kind is Kind.MODEL:
        volumes.append(compose.escaped(compose.volume(probed.names.key_file, writes=False)))
    former_keys = (old.launch.key_env, *old.own_keys)
    environment = {name: value for name, value in container["environment"].items() if name not in former_keys}
    container |= {
        "container_name": probed.names.service(spec.name),
        "command": compose.escaped(launch.argv[1:]),
        "environment": environment | compose.passed_through(launch),
        "ports": compose.ports(spec),
        "volumes": volumes,
    }
    return dataclasses.replace(launch, definition=_dump_yaml(document))


def _dump_yaml(document: object) -> str:
    return yaml.safe_dump(document, sort_keys=False, width=10**6)


def _is_key_file(volume: object) -> bool:
    return isinstance(volume, dict) and str(volume.get("target")).endswith("/api-key")
