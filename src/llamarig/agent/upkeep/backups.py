"""Reads a host's part of a backup, and merges one in. Nothing that the host has is lost to it."""

import dataclasses

from llamarig.agent.gateway import control, counts, registries
from llamarig.agent.store.rig import Rig
from llamarig.common import files
from llamarig.protocol.backup import HostBackup
from llamarig.protocol.gateway import FOLDER, USAGE_DATABASE
from llamarig.protocol.state import KEPT_GENERATIONS, Record, State
from llamarig.protocol.usage import DayTotal


def take(rig: Rig) -> HostBackup:
    registry = registries.read(rig)
    state = rig.state()
    return HostBackup(
        api_keys=rig.key_file.keys(),
        keys=registry.keys,
        revoked=registry.revoked,
        requests=counts.stored(rig).totals,
        services=state.restored | state.services,
        usage=usage_of(rig),
    )


def restore(rig: Rig, saved: HostBackup) -> list[str]:
    """Says what it changed."""
    done = _restore_gateway_keys(rig, saved)
    # A host that was not wiped has the API key that its owner wants, perhaps because the saved one leaked.
    if not _shares_history(rig.state(), saved) and set(saved.api_keys) - set(rig.key_file.keys()):
        rig.key_file.write(list(dict.fromkeys([*saved.api_keys, *rig.key_file.keys()])))
        done.append("restore the API key")
    with files.locked(rig.activation_lock), rig.changing_state() as state:
        for name, record in saved.services.items():
            if _restore_history(state, name, record):
                done.append(f"restore the history of {name}")
    if add_usage(rig, saved.usage):
        done.append("restore the usage of each day")
    return done


def usage_of(rig: Rig) -> dict[str, list[DayTotal]]:
    if not files.exists(rig.root / FOLDER / USAGE_DATABASE):
        return {}
    from llamarig.agent.usage import database, queries

    with database.opened(rig) as opened:
        return queries.days_by_origin(opened)


def add_usage(rig: Rig, saved: dict[str, list[DayTotal]]) -> bool:
    """Says whether any of it was lacking."""
    if not saved:
        return False
    from llamarig.agent.usage import database, queries

    with database.opened(rig) as opened:
        return queries.add_days(opened, saved)


def _restore_gateway_keys(rig: Rig, saved: HostBackup) -> list[str]:
    with files.locked(rig.run_file("gateway.lock")):
        registry = registries.read(rig)
        lost = {
            person: key
            for person, key in saved.keys.items()
            if person not in registry.keys and key.sha256 not in registry.revoked
        }
        if lost or set(saved.revoked) - set(registry.revoked):
            registry.keys |= lost
            registry.revoked = list(dict.fromkeys([*saved.revoked, *registry.revoked]))
            control.store_keys(rig, registry)
    if lost:
        counts.add(rig, {person: saved.requests.get(person, 0) for person in lost})
    return [f"restore the key of {person}" for person in lost]


def _shares_history(state: State, saved: HostBackup) -> bool:
    return any(
        _overlap(record, saved.services[name]) for name, record in state.services.items() if name in saved.services
    )


def _overlap(one: Record, other: Record) -> bool:
    return bool({each.at for each in one.generations} & {each.at for each in other.generations})


def _restore_history(state: State, name: str, saved: Record) -> bool:
    record = state.services.get(name)
    if not record:
        waiting = dataclasses.replace(saved, held_inputs="", proof=None, keys="")
        changed = state.restored.get(name) != waiting
        state.restored[name] = waiting
        return changed
    if _overlap(record, saved) or len(record.generations) >= KEPT_GENERATIONS:
        return False
    shift = max(0, saved.current.number + 1 - record.generations[0].number)
    for generation in record.generations:
        generation.number += shift
        if generation.replaces:
            generation.replaces += shift
    record.generations = [*saved.generations, *record.generations][-KEPT_GENERATIONS:]
    record.rejected = saved.rejected | record.rejected
    return True
