"""backup and restore, of what only the hosts know: keys, which services run, history and usage."""

from pathlib import Path

from llamarig.common import files, wire
from llamarig.common.errors import InputError
from llamarig.common.store import Store
from llamarig.config.services import Host
from llamarig.connections import fanout
from llamarig.connections.fanout import Outcomes
from llamarig.connections.lab import Lab
from llamarig.connections.session import Session
from llamarig.protocol.backup import FORMAT, Backup, HostBackup
from llamarig.protocol.jobs import Activation
from llamarig.workflows.steps import activating


def backup(lab: Lab, hosts: list[Host], file: Path) -> Outcomes[HostBackup]:
    """A host that does not answer, or was wiped, keeps what the file had for it."""
    if not file.parent.is_dir():  # it may be a disk that is not mounted
        raise InputError(f"There is no folder {file.parent}.", "Make or mount it, or name another file.")
    stored = _read(file) or Backup()

    def take(session: Session) -> HostBackup:
        found = session.ask.backup()
        earlier = stored.backups.get(session.host.name)
        if earlier and not found.services:
            session.say.warn("Nothing is deployed on it, so the earlier backup of it is kept.")
            return earlier
        session.say.ok(f"services: {len(found.services)}; keys: {len(found.api_keys) + len(found.keys)}")
        return found

    outcomes = fanout.visit(lab, hosts, take)
    stored.backups |= fanout.succeeded(outcomes)
    files.write_atomic(file, wire.dumps(stored, indent=1) + "\n")
    return outcomes


def restore(lab: Lab, hosts: list[Host], file: Path) -> Outcomes[None]:
    if not (stored := _read(file)):
        raise InputError(f"There is no file {file}.", "Name one that `backup` wrote.")
    if not (hosts := [host for host in hosts if host.name in stored.backups]):
        raise InputError(f"{file} has none of these hosts.", f"It has: {', '.join(stored.backups) or 'none'}.")
    return fanout.visit(lab, hosts, lambda each: _restore(each, stored.backups[each.host.name]), claim=True)


def _read(file: Path) -> Backup | None:
    reading = Store(file, file, Backup, FORMAT, "backups", refusal=InputError).read()
    if reading.is_damaged:
        raise InputError(f"{file} is not a backup: it {reading.fault}.", "Name another file.")
    return reading.value


def _restore(session: Session, saved: HostBackup) -> None:
    activating.catch_up(session)
    key = session.ask.api_key()
    restored = session.ask.restore(saved)
    for step in restored:
        session.say.changed(step)
    session.probe()
    start, stop = _choices(session, saved, new_key=session.ask.api_key() != key)
    if start or stop:
        activating.keep_watch(session)
        specs = [session.records()[name].current.spec for name in start]
        activating.activate(session, Activation(session.lab.user, "restore", specs, stop=stop))
    for step in (*(f"stop {name}" for name in stop), *(f"start {name}" for name in start)):
        session.say.changed(step)
    if not (restored or start or stop):
        session.say.ok("it has lost nothing that the backup holds")
    if waiting := [name for name in session.facts.state.restored if name in session.host.names]:
        session.say.note(f"Run `deploy` to bring back {', '.join(waiting)}.")


def _choices(session: Session, saved: HostBackup, new_key: bool) -> tuple[list[str], list[str]]:
    """What to start and what to stop, so that those run which ran then, and with the key that they had."""
    records = session.records()
    ran = [name for name in records if name in saved.services and not saved.services[name].stopped]
    shares = {records[name].current.spec.share for name in ran if session.facts.state.share_of(name)}
    start = []
    stop = []
    for name, record in records.items():
        spec = record.current.spec
        # One that is newer than the backup stays as it is, unless an alternative takes its place.
        runs = name in ran if name in saved.services else not record.stopped and spec.share not in shares
        if runs and (record.stopped or (new_key and spec.keyed)):
            start.append(name)
        elif not runs and not record.stopped:
            stop.append(name)
    return start, stop
