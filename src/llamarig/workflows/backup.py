"""backup and restore, of what only the hosts know: keys, which services run, history and usage."""

import dataclasses
from pathlib import Path

from llamarig.common import files, wire
from llamarig.common.errors import InputError
from llamarig.common.store import Store
from llamarig.config.lock import Lock
from llamarig.config.services import Host
from llamarig.connections import fanout
from llamarig.connections.fanout import Outcomes
from llamarig.connections.lab import Lab
from llamarig.connections.session import Session
from llamarig.protocol import migrations
from llamarig.protocol.access import Access, Keyring, merge
from llamarig.protocol.activation import (
    Activation,
    Start,
)
from llamarig.protocol.backup import FORMAT, Backup, HostBackup
from llamarig.protocol.names import GATEWAY
from llamarig.workflows.deploy import activate
from llamarig.workflows.gateway import key_history


def backup(lab: Lab, hosts: list[Host], file: Path) -> Outcomes[HostBackup]:
    """Merges the hosts' data into the file. Nothing is removed from it but keys that were revoked or replaced."""
    if not file.parent.is_dir():  # it may be a disk that is not mounted
        raise InputError(f"There is no folder {file.parent}.", "Make or mount it, or name another file.")
    stored = _read(file) or Backup()

    def back_up_host(session: Session) -> HostBackup:
        name = session.host.name
        current = session.ask.backup().merged(HostBackup(lab.project.lock.access_of(name)))
        merged = current.merged(stored.backups.get(name, HostBackup()))
        people, api_keys = merged.access.people.live(), merged.api_keys
        session.say.ok(f"services: {len(merged.services)}; keys: {len(api_keys) + len(people)}")
        lost_people = people.keys() - current.access.people.live().keys() if GATEWAY in session.host.names else ()
        if lost_people or api_keys != current.api_keys:
            session.say.warn(f"It lacks keys that the earlier backup has, which are kept. Run `restore {file}`.")
        return merged

    outcomes = fanout.run(lab, hosts, back_up_host)
    stored.format = FORMAT
    stored.backups |= fanout.succeeded(outcomes)
    files.write_atomic(file, wire.dumps(stored, indent=1) + "\n")
    return outcomes


def restore(lab: Lab, hosts: list[Host], file: Path, source: str = "") -> Outcomes[None]:
    """Restores each host from its own backup, or from that of the host `source`."""
    if not (stored := _read(file)):
        raise InputError(f"There is no file {file}.", "Name one that `backup` wrote.")
    if not (targets := [host for host in hosts if (source or host.name) in stored.backups]):
        raise InputError(
            f"{file} has nothing of {source or ', '.join(host.name for host in hosts)}.",
            f"It has: {', '.join(stored.backups) or 'no host'}. --from gives a host what another had.",
        )

    def restore_host(session: Session) -> None:
        name = source or session.host.name
        _restore(session, name, stored.backups[name])

    return fanout.run(lab, targets, restore_host, claim=True)


def _read(file: Path) -> Backup | None:
    reading = Store(file, file, Backup, FORMAT, "backups", refusal=InputError, migrate=migrations.backup).read()
    if reading.is_damaged:
        raise InputError(f"{file} is not a backup: it {reading.fault}.", "Name another file.")
    return reading.value


def _restore(session: Session, source: str, full: HostBackup) -> None:
    activate.catch_up(session)
    saved = _applicable(session, source, full)
    has_changed = key_history.restore(session, saved)
    start, stop = _to_start_and_stop(session, saved)
    if start or stop:
        activate.ensure_watchdog(session)
        specs = [session.records()[name].current.spec for name in start]
        activate.activate(session, Activation(session.lab.user, Start("restore"), specs, stop=stop))
    for step in (*(f"stop {name}" for name in stop), *(f"start {name}" for name in start)):
        session.say.changed(step)
    current = session.ask.backup()
    left_out = _reasons_left_out(session, source, full, current)
    for reason in left_out:
        session.say.note(reason)
    if lost := key_history.lost_keys(session, current.access.people):
        session.say.warn(
            f"The keys of {', '.join(lost)} are not in this backup. Try a newer one, or `key replace NAME`."
        )
    if not (has_changed or start or stop):
        applies = saved.services or saved.usage or set(saved.api_keys) & set(current.api_keys)
        applies = applies or saved.access.people.live().keys() & current.access.people.live().keys()
        if applies:
            session.say.ok(f"it has lost nothing {'else ' if left_out else ''}that the backup holds")
        else:
            session.say.warn(f"Nothing was restored: the backup of {source} holds nothing that applies to this host.")
    if waiting := [name for name in session.facts.state.restored if name in session.host.names]:
        session.say.note(f"Run `deploy` to bring back {', '.join(waiting)}.")


def _applicable(session: Session, source: str, full: HostBackup) -> HostBackup:
    """Returns the part of a backup that is for this host, with later changes to its keys from the lock file."""
    lock, host = session.lab.project.lock, session.host
    full = full.merged(HostBackup(lock.access_of(source)))
    api_keys = full.access.api_keys
    if source != host.name:  # the keys get a prefix, so that the source's revocations hit none of this host's
        prefixed = {f"{source}/{name}": key for name, key in api_keys.keys.items()}
        api_keys = Keyring(
            prefixed, {f"{source}/{name}": api_keys.keys[name].added for name in api_keys.revoked_names()}
        )
    services = {name: record for name, record in full.services.items() if name in (*host.names, *session.records())}
    if GATEWAY not in (*host.names, *session.records()):
        return HostBackup(Access(api_keys=api_keys), full.api_keys, services=services)
    people = merge(full.access.people, *_from_other_gateways(lock, host.name, full.access.people))
    return dataclasses.replace(full, access=Access(people, api_keys), services=services)


def _from_other_gateways(lock: Lock, host: str, saved: Keyring) -> list[Keyring]:
    """Returns what other gateways know of the keys that are new to this one, since the keys may have moved there."""
    names = saved.keys.keys() - lock.access_of(host).people.names_with_keys()
    return [
        Keyring(
            {name: key for name, key in access.people.keys.items() if name in names},
            {name: when for name, when in access.people.revoked.items() if name in names},
        )
        for access in lock.access.values()
    ]


def _reasons_left_out(session: Session, source: str, full: HostBackup, current: HostBackup) -> list[str]:
    """Returns a sentence for each kind of thing that the backup has and the host was not given."""
    reasons = []
    people = full.access.people.live()
    live = {key.sha256 for key in current.access.people.live().values()}
    if people and GATEWAY not in (*session.host.names, *session.records()):
        reasons.append(f"People's keys and usage are for a gateway's host: `restore FILE --from {source} --host NAME`.")
    elif dead := [person for person, key in people.items() if key.sha256 not in live]:
        reasons.append(f"The keys of {', '.join(dead)} in the backup were revoked or replaced since, and stay so.")
    if set(full.api_keys) - set(current.api_keys):
        reasons.append("An API key in the backup is left out, since the keys were replaced after it was made.")
    if unlisted := [name for name in full.services if name not in (*current.services, GATEWAY)]:
        reasons.append(f"The inventory does not give this host {', '.join(unlisted)}, so that history is left out.")
    return reasons


def _to_start_and_stop(session: Session, saved: HostBackup) -> tuple[list[str], list[str]]:
    """Returns what to start and what to stop, so that the same services run as in the backup, with today's keys."""
    records = session.records()
    ran = [name for name in records if name in saved.services and not saved.services[name].stopped]
    shares = {records[name].current.spec.share for name in ran if session.facts.state.share_of(name)}
    start = []
    stop = []
    for name, record in records.items():
        spec = record.current.spec
        # A service that is newer than the backup stays as it is, unless an alternative takes its place.
        runs = name in ran if name in saved.services else not record.stopped and spec.share not in shares
        if runs and (record.stopped or name in session.facts.on_former_keys):
            start.append(name)
        elif not runs and not record.stopped:
            stop.append(name)
    return start, stop
