"""Changes the registry. The running gateway checks that file for each request, so a change applies at once."""

import contextlib
import dataclasses
import secrets
from pathlib import Path

from llamarig.agent.gateway import registry_store
from llamarig.agent.store.rig import Rig
from llamarig.agent.usage import counts
from llamarig.common import files, wire
from llamarig.common.errors import InputError, RigError, suggest
from llamarig.protocol import access, migrations
from llamarig.protocol.access import Keyring
from llamarig.protocol.gateway import GatewayChange, GatewayView, Registration, Registry, Replica
from llamarig.protocol.names import GATEWAY


def apply(rig: Rig, change: GatewayChange) -> GatewayView:
    if not (change.settings or rig.state().serving(GATEWAY)):
        raise RigError("The gateway is not deployed.", "Run `deploy` for its host.")
    with files.locked(registry_store.lock(rig)):
        registry = registry_store.read(rig)
        routes, people = _routes(registry), registry.people
        merged = access.merge(people, change.other_keys)
        registry.people = _changed_keys(merged, change)
        if change.identity and not registry.identity:  # any earlier tokens crossed the network unencrypted
            registry.identity, registry.inspector = change.identity, secrets.token_hex(24)
            registry.tokens = {host: secrets.token_hex(24) for host in registry.tokens}
        if change.settings:
            registry.settings = wire.replacing(registry.settings, change.settings)
        if change.settings or change.identity:
            _load_tls_files(registry)
        if change.hosts or change.forget:
            _merge_routes(registry, change)
        if change != GatewayChange():
            _store(rig, registry, people)
    return GatewayView(
        changed=_routes(registry) != routes,
        people=registry.people,
        requests=counts.read(rig),
        names=sorted(registry.names()),
        revoked=sorted(merged.names_with_keys() & set(change.revoke)),
        tokens=registry.tokens,
        alert_after=registry.settings.alert_after if registry.settings else 0,
        certificate=registry.identity.sha256 if registry.identity else "",
        hosts=list(registry.hosts),
    )


def merge_keys(rig: Rig, keyring: Keyring) -> None:
    """Merges in another copy of the keys' history, whether or not the gateway is deployed."""
    with files.locked(registry_store.lock(rig)):
        registry = registry_store.read(rig)
        before, registry.people = registry.people, access.merge(registry.people, keyring)
        if registry.people != before:
            _store(rig, registry, before)


def drop_keys(rig: Rig, handed_over: Keyring) -> bool:
    """Deletes a removed gateway's keys, unless they changed after they were handed over. Returns whether it did."""
    with files.locked(registry_store.lock(rig)):
        people = registry_store.read(rig).people
        if rig.state().serving(GATEWAY) or people.live() != handed_over.live():
            return False
        registry_store.store(rig).delete()
    return True


def repair(rig: Rig) -> None:
    """Rewrites a damaged registry from its copy, and loads a renewed certificate."""
    with files.locked(registry_store.lock(rig), wait=False) as has_lock:
        if has_lock and (registry := registry_store.store(rig).read().value):
            with contextlib.suppress(RigError):  # a renewal may be half done; the last good certificate stays
                _load_tls_files(registry)
            registry_store.store(rig).write(registry)


def _store(rig: Rig, registry: Registry, people_before: Keyring) -> None:
    registry_store.store(rig).write(registry)
    spec = rig.state().serving(GATEWAY)
    if not spec or registry.people.live() == people_before.live():
        return
    if migrations.is_haproxy(spec):
        raise RigError(
            "The change is stored, but this gateway is an earlier release's, so the earlier keys still count.",
            f"Run `deploy` for its host. To keep everyone out until then, run `stop --service {GATEWAY}`.",
        )
    if spec.root in rig.state().former_roots:  # the gateway runs from there until a deploy restarts it
        with contextlib.suppress(FileNotFoundError):
            merge_keys(Rig(spec.root, rig.agent_digest), registry.people)


def _routes(registry: Registry) -> object:
    """Returns the parts of the registry whose change a task reports. A replica's figures and state are left out."""
    replicas = {replica.id_on(host): replica.aliases for host, replica in registry.registered()}
    return registry.settings, registry.tls_pem, dict(registry.tokens), replicas


def _load_tls_files(registry: Registry) -> None:
    """Copies the user's certificate and key into the registry, if they are set and OpenSSL accepts them."""
    settings = registry.settings
    if not (settings and settings.tls_files):
        return
    from llamarig.agent.gateway import tls

    try:
        pem = "\n".join(Path(path).expanduser().read_text() for path in settings.tls_files)
        if not pem or pem != registry.tls_pem:  # the watchdog calls this every few seconds
            tls.server_context(pem)
    except (OSError, ValueError) as error:
        raise RigError(
            f"The gateway cannot use {' and '.join(settings.tls_files)}: {error}. It goes on as it was.",
            "`tls` needs a certificate and its key as PEM, with no passphrase.",
        ) from None
    registry.tls_pem = pem


def _changed_keys(people: Keyring, change: GatewayChange) -> Keyring:
    if revoking := [person for person in change.revoke if person in people.names_with_keys()]:
        people = people.with_revoked(revoking)
    for person, key in change.add.items():
        if person in people.live():
            raise RigError(f"{person} has a key already.", f"Run `key replace {person}`, or choose another name.")
        if owners := [name for name, other in people.live().items() if other.sha256 == key.sha256]:
            raise RigError(f"That is the key of {owners[0]} already.", "Revoke it first, or make a new one.")
        people = people.with_key(person, key.sha256, key.limits)
    for person, limits in change.limit.items():
        if person not in people.live():
            raise InputError(f"'{person}' has no key.", suggest(person, people.live()))
        people = people.with_limits(person, limits)
    return people


def _merge_routes(registry: Registry, change: GatewayChange) -> None:
    hosts = registry.hosts | {
        host: _host_replicas(entry, registry.hosts.get(host, [])) for host, entry in change.hosts.items()
    }
    registry.hosts = {host: hosts[host] for host in sorted(hosts) if hosts[host] and host not in change.forget}
    reporting = dict.fromkeys(registry.tokens, True) | {host: entry.reports for host, entry in change.hosts.items()}
    registry.tokens = {
        host: registry.tokens.get(host) or secrets.token_hex(24) for host in registry.hosts if reporting.get(host)
    }
    for registration in change.hosts.values():
        for name, former in registration.renamed.items():
            registry.people = _rename_in_limits(registry, former, name)


def _host_replicas(registration: Registration, registered: list[Replica]) -> list[Replica]:
    """Returns a host's replicas. A server started with an old key is listed under both; health checks pick one."""
    former = [
        dataclasses.replace(replica, key=earlier.key)
        for replica in registration.replicas
        for earlier in registered
        if replica.name == earlier.name and replica.name in registration.on_former_keys
    ]
    return list({replica.id_on(""): replica for replica in (*former, *registration.replicas)}.values())


def _rename_in_limits(registry: Registry, former: str, name: str) -> Keyring:
    """Updates keys that are limited to a renamed model. Each name stays in the limit while a host serves it."""
    people, served = registry.people, registry.names()
    for person, key in registry.people.keys.items():
        if person in people.names_with_keys() and former in key.limits.models:
            models = dict.fromkeys([*key.limits.models, name])
            allowed = [model for model in models if model in served or model not in (former, name)]
            if allowed and allowed != key.limits.models:
                people = people.with_limits(person, {"models": allowed})
    return people
