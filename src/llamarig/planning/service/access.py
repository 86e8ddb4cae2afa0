"""An earlier generation, as it must run today: name, address and key belong to the service, not to a generation."""

import dataclasses
from typing import Any

import yaml

from llamarig.common.errors import InputError
from llamarig.planning.probed import ProbedHost
from llamarig.planning.service import compose, server, units
from llamarig.protocol import secrets
from llamarig.protocol.spec import Kind, Launch, Spec


def carried_over(old: Spec, today: Spec, probed: ProbedHost) -> Spec:
    """`old`, with the names, address, key and `load` of `today`, and with what is now known as a secret kept as one."""
    if (old.aliases, old.demand) != (today.aliases, today.demand):
        old = dataclasses.replace(old, aliases=today.aliases, demand=today.demand)
    exposed = secrets.only(old.launch.env)
    if (old.name, old.bind, old.keyed) == (today.name, today.bind, today.keyed) and not exposed:
        return old
    launch = dataclasses.replace(
        old.launch,
        argv=_argv(old, today, probed.names.key_file),
        env=secrets.without(old.launch.env),
        secret_env=old.launch.secret_env | exposed,
        key_env=_key_variable(old, today, probed),
    )
    spec = dataclasses.replace(old, name=today.name, bind=today.bind, keyed=today.keyed, launch=launch)
    if launch.runtime == "compose":
        return dataclasses.replace(spec, launch=_with_compose_file(spec, old, probed))
    return units.with_unit(spec, probed)


def _argv(old: Spec, today: Spec, key_file: str) -> list[str]:
    argv = list(old.launch.argv)
    if old.kind is not Kind.MODEL:
        return [today.name if word == old.name else word for word in argv]
    argv[argv.index("--alias") + 1] = today.name
    if old.launch.runtime != "compose":
        argv[argv.index("--host") + 1] = today.bind
    # The key's flag must stand where a fresh command line has it, or the next deploy would see a change.
    if old.keyed:
        at = argv.index("--api-key-file")
        del argv[at : at + 2]
    else:
        at = argv.index("--rpc" if old.peers else "--port") + 2
    if today.keyed:
        argv[at:at] = ["--api-key-file", key_file]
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
    """The stored file is edited, since what it was rendered from may be gone."""
    launch = spec.launch
    document = yaml.safe_load(launch.definition)
    container: dict[str, Any] = document["services"]["server"]
    volumes = [each for each in container.get("volumes") or [] if not _is_key_file(each)]
    if spec.keyed and spec.kind is Kind.MODEL:
        volumes.append(compose.escaped(compose.volume(probed.names.key_file, writes=False)))
    environment = {name: value for name, value in container["environment"].items() if name != old.launch.key_env}
    container |= {
        "container_name": probed.names.service(spec.name),
        "command": compose.escaped(launch.argv[1:]),
        "environment": environment | compose.passed_through(launch),
        "ports": compose.ports(spec),
        "volumes": volumes,
    }
    return dataclasses.replace(launch, definition=yaml.safe_dump(document, sort_keys=False, width=10**6))


def _is_key_file(volume: object) -> bool:
    return isinstance(volume, dict) and str(volume.get("target")).endswith("/api-key")
