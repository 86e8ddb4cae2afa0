"""Reads a host's part of a backup, and merges one in without losing anything newer. Moves use this too."""

from llamarig.agent.gateway import control, registry_store
from llamarig.agent.store.rig import MARKER, Rig
from llamarig.agent.usage import counts
from llamarig.common import files
from llamarig.protocol.access import Access, Keyring
from llamarig.protocol.backup import HostBackup, merged_history
from llamarig.protocol.names import GATEWAY_FOLDER
from llamarig.protocol.state import Record, State
from llamarig.protocol.usage import DayTotal


def take(rig: Rig) -> HostBackup:
    if not files.exists(rig.root / MARKER):
        return HostBackup()
    rig.make_folders()
    rig.key_file.record_edits()
    state = rig.state()
    return HostBackup(
        access=Access(registry_store.read(rig).people, rig.key_file.history()),
        api_keys=rig.key_file.keys(),
        requests=dict(counts.read(rig)),
        services=state.restored | state.services,
        usage=_usage_of(rig),
    )


def restore(rig: Rig, saved: HostBackup) -> list[str]:
    """Merges a backup into the host. Returns the changes, worded as steps."""
    people, api_keys = registry_store.read(rig).people, set(rig.key_file.keys())
    control.merge_keys(rig, saved.access.people)
    rig.key_file.merge(saved.access.api_keys, saved.api_keys)
    counts.raise_to(rig, saved.requests)
    steps = _changes(people, registry_store.read(rig).people)
    if api_keys - set(rig.key_file.keys()):
        steps.append("drop an API key that was replaced")
    if (set(rig.key_file.keys()) - api_keys) & set(saved.api_keys):
        steps.append("restore the API key")
    if saved.services:
        with files.locked(rig.activation_lock), rig.changing_state() as state:
            restored = [name for name, record in saved.services.items() if _restore_history(state, name, record)]
        steps += [f"restore the history of {name}" for name in restored]
    if _add_usage(rig, saved.usage):
        steps.append("restore the usage of each day")
    return steps


def _usage_of(rig: Rig) -> dict[str, list[DayTotal]]:
    if not any((rig.root / GATEWAY_FOLDER).glob("usage*")):
        return {}
    from llamarig.agent.usage import database, queries

    with database.opened(rig) as opened:
        return queries.days_by_origin(opened)


def _add_usage(rig: Rig, saved: dict[str, list[DayTotal]]) -> bool:
    """Merges the saved usage. Returns whether any of it was missing."""
    if not saved:
        return False
    from llamarig.agent.usage import database, queries

    with database.opened(rig) as opened:
        return queries.add_days(opened, saved)


def _changes(before: Keyring, after: Keyring) -> list[str]:
    old, new = before.live(), after.live()
    steps = [f"revoke the key of {person}" for person in old if person not in new]
    for person, key in new.items():
        if person not in old:
            steps.append(f"restore the key of {person}")
        elif key.sha256 != old[person].sha256:
            steps.append(f"replace the key of {person} by a newer one")
        elif key.limits != old[person].limits:
            steps.append(f"restore the limits of {person}")
    return steps


def _restore_history(state: State, name: str, saved: Record) -> bool:
    """Merges a service's saved history. Returns whether any of it was missing."""
    if before := state.services.get(name):
        state.services[name] = merged_history(before, saved)
        return state.services[name] != before
    before = state.restored.get(name)
    newer, older = (before, saved) if before and before.current.at >= saved.current.at else (saved, before or saved)
    state.restored[name] = merged_history(newer.archived(), older)
    return state.restored[name] != before
