"""Changes the registry, and has HAProxy take the result without cutting a stream."""

import dataclasses
import secrets

from llamarig.agent.gateway import addresses, counts, loading, maps, registries, rendering
from llamarig.agent.store.rig import Rig
from llamarig.common import commands, files, wire
from llamarig.common.errors import InputError, RigError, suggest
from llamarig.protocol import access
from llamarig.protocol.access import Keyring, Limits
from llamarig.protocol.gateway import FOLDER, GATEWAY, Enrolment, GatewayChange, GatewayView, Registry, Replica

CONFIRM_SECONDS = 5


def apply(rig: Rig, change: GatewayChange) -> GatewayView:
    if not (change.settings or rig.state().serving(GATEWAY)):
        raise RigError("The gateway is not deployed.", "Run `deploy` for its host.")
    enrolled = [replica for each in change.hosts.values() for replica in each.replicas]
    resolved = addresses.resolve(enrolled, registries.read(rig).resolved)  # it may be slow, so it holds no lock
    changed = False
    revoked = []
    with files.locked(rig.run_file("gateway.lock")):
        registry = registries.read(rig)
        before = registry.people
        if change.revoke:  # HAProxy may still take a key that an interrupted run struck from the registry
            revoked = sorted(
                {*access.merge(before, change.known).holders(), *maps.keys_in_use(rig)} & set(change.revoke)
            )
        registry.people = _changed_keys(access.merge(before, change.known), change)
        if any(change.limit.values()) or any(key.limits != Limits() for key in change.add.values()):
            loading.load(rig, dataclasses.replace(registry, people=before))  # the first release's knows no limits
        if registry.people != before or change.revoke:
            _store_keys(rig, registry)
        if change.settings or change.hosts or change.forget:
            _merge_routes(registry, change, resolved)
            changed = loading.load(rig, registry, read_tls=bool(change.settings))
    return GatewayView(
        changed=changed,
        people=registry.people,
        requests=counts.tally(rig),
        names=sorted(rendering.names(registry)),
        revoked=revoked,
        tokens={host: token for host, token in registry.tokens.items() if host in change.hosts},
        alert_after=registry.settings.alert_after if registry.settings else 0,
    )


def merge_keys(rig: Rig, known: Keyring) -> None:
    """Takes in another copy of the keys' history, whether or not the gateway is deployed."""
    with files.locked(rig.run_file("gateway.lock")):
        registry = registries.read(rig)
        merged = access.merge(registry.people, known)
        if merged != registry.people:
            registry.people = merged
            _store_keys(rig, registry)


def drop_keys(rig: Rig, handed_over: Keyring) -> bool:
    """Forgets the keys of a gateway that was removed, if they are still as another has taken them. Says if it did."""
    with files.locked(rig.run_file("gateway.lock")):
        people = registries.read(rig).people
        if rig.state().serving(GATEWAY) or people.live() != handed_over.live():
            return False
        (rig.root / FOLDER / maps.KEYS).unlink(missing_ok=True)
        registries.store(rig).delete()
    return True


def _store_keys(rig: Rig, registry: Registry) -> None:
    """It depends on nothing but the keys, so that nothing else can keep one from being revoked."""
    wanted = maps.of_keys(registry.people)

    def is_enforced() -> bool:
        if maps.enforce(rig, maps.KEYS, wanted) or not (master := loading.master(rig)):
            return True
        has_yet_to_move = master.folder in rig.state().former_roots
        return has_yet_to_move and maps.enforce(Rig(master.folder, rig.agent_digest), maps.KEYS, wanted)

    try:
        registries.store(rig).write(registry)
    finally:
        confirmed = commands.wait_until(is_enforced, CONFIRM_SECONDS, every=0.2)
    if not confirmed:
        raise RigError(
            "The change is stored, but HAProxy did not take it, so the earlier keys still count.",
            f"Run `restart --service {GATEWAY}`.",
        )


def mend(rig: Rig) -> None:
    """Finishes a change that was cut off, and writes a damaged registry again."""
    with files.locked(rig.run_file("gateway.lock"), wait=False) as ours:
        if ours:
            registry = registries.read(rig)
            maps.enforce(rig, maps.KEYS, maps.of_keys(registry.people))
            registries.store(rig).write(registry)
            if registry.settings and loading.was_cut_off(rig):
                loading.load(rig, registry)


def follow_names(rig: Rig, replicas: list[Replica]) -> None:
    """Looks up the hosts of these replicas again, and has HAProxy go where they are now."""
    known = registries.read(rig).resolved
    moved = dict(addresses.resolve(replicas, known).items() - known.items())
    if moved:
        with files.locked(rig.run_file("gateway.lock")):
            registry = registries.read(rig)
            registry.resolved |= moved
            loading.load(rig, registry)


def _changed_keys(people: Keyring, change: GatewayChange) -> Keyring:
    if revoking := [person for person in change.revoke if person in people.holders()]:
        people = people.revoking(revoking)
    for person, key in change.add.items():
        if person in people.live():
            raise RigError(f"{person} has a key already.", f"Run `key replace {person}`, or choose another name.")
        if owners := [name for name, other in people.live().items() if other.sha256 == key.sha256]:
            raise RigError(f"That is the key of {owners[0]} already.", "Revoke it first, or make a new one.")
        people = people.adding(person, key.sha256, key.limits)
    for person, limits in change.limit.items():
        if person not in people.live():
            raise InputError(f"'{person}' has no key.", suggest(person, people.live()))
        people = people.limiting(person, limits)
    return people


def _merge_routes(registry: Registry, change: GatewayChange, resolved: dict[str, str]) -> None:
    registry.settings = wire.replacing(registry.settings, change.settings or registry.settings)
    hosts = registry.hosts | {
        host: _replicas(each, registry.hosts.get(host, [])) for host, each in change.hosts.items()
    }
    registry.hosts = {host: hosts[host] for host in sorted(hosts) if hosts[host] and host not in change.forget}
    reporting = dict.fromkeys(registry.tokens, True) | {host: each.reports for host, each in change.hosts.items()}
    registry.tokens = {
        host: registry.tokens.get(host) or secrets.token_hex(24) for host in registry.hosts if reporting.get(host)
    }
    for enrolment in change.hosts.values():
        for name, former in enrolment.renamed.items():
            registry.people = _renamed(registry, former, name)
    in_use = {replica.address for _, replica in registry.enrolled()}
    registry.resolved = {name: ip for name, ip in (registry.resolved | resolved).items() if name in in_use}


def _replicas(enrolment: Enrolment, enrolled: list[Replica]) -> list[Replica]:
    """A server that was started with a former key is enrolled under that too. Its health check tells which works."""
    former = [
        dataclasses.replace(replica, key=earlier.key)
        for replica in enrolment.replicas
        for earlier in enrolled
        if replica.name == earlier.name and replica.name in enrolment.on_former_keys
    ]
    return list({replica.id_on(""): replica for replica in (*former, *enrolment.replicas)}.values())


def _renamed(registry: Registry, former: str, name: str) -> Keyring:
    """Has the keys that are limited to a model follow it to its new name. Each name counts while a host serves it."""
    people, served = registry.people, rendering.names(registry)
    for person, key in registry.people.keys.items():
        if person in people.holders() and former in key.limits.models:
            models = dict.fromkeys([*key.limits.models, name])
            kept = [model for model in models if model in served or model not in (former, name)]
            if kept and kept != key.limits.models:
                people = people.limiting(person, {"models": kept})
    return people
