"""Keeps the history of the keys in step between hosts and the lock file, and moves it with a gateway."""

import contextlib
import dataclasses
from collections.abc import Iterator

from llamarig.common.errors import InputError, RigError
from llamarig.config.project import Project
from llamarig.connections import fanout
from llamarig.connections.lab import Lab
from llamarig.connections.session import Session
from llamarig.planning import ownership
from llamarig.protocol.access import Access, Keyring, merge
from llamarig.protocol.backup import HostBackup
from llamarig.protocol.gateway import GatewayChange, GatewayView
from llamarig.protocol.names import GATEWAY
from llamarig.workflows.gateway import upgrade


def call_gateway(session: Session, change: GatewayChange | None = None) -> GatewayView:
    """Applies a change to a gateway, if any, and returns its view. Its keys are synced with the lock file both ways."""
    project, change = session.lab.project, change or GatewayChange()
    if change != GatewayChange():
        upgrade.replace_haproxy(session)
    view = session.ask.change_gateway(
        dataclasses.replace(change, other_keys=project.lock.access_of(session.host.name).people)
    )
    with tolerate_lock_errors(session):
        project.lock.merge_access(session.host.name, Access(people=view.people))
    if change.revoke or change.limit:
        _notify_departed_gateways(session, HostBackup(Access(people=view.people.without_hashes())))
    return view


def _notify_departed_gateways(session: Session, changes: HostBackup) -> None:
    """Sends key changes to gateways that have left the inventory, since they go on serving until they are destroyed."""
    project = session.lab.project
    hosts = [project.departed_host(name) for name in project.departed if GATEWAY in project.lock.services(name)]
    outcomes = fanout.run(session.lab, hosts, lambda other: other.ask.restore(changes), quiet=True)
    for name, cause in fanout.failed(outcomes).items():
        session.say.warn(
            f"The gateway on {name}, which has left the inventory, was not told. {cause} "
            f"If it is gone, run `destroy --host {name} --forget`."
        )


def sync_to_host(session: Session) -> None:
    """Gives a host the revocations and limits that it has lost, as by a wipe."""
    locked, own = session.lab.project.lock.access_of(session.host.name), session.facts.access
    if session.facts.python and own.merged(locked).without_hashes() != own:
        restore(session, HostBackup())


def sync_to_lock(session: Session) -> None:
    """Records the host's keys in the lock file. People's keys at others' gateways may be old, so they are left out."""
    access = session.facts.access
    if GATEWAY not in session.records() or GATEWAY in ownership.unknown_services(session.probed):
        access = dataclasses.replace(access, people=Keyring())
    with tolerate_lock_errors(session):
        session.lab.project.lock.merge_access(session.host.name, access)


def restore(session: Session, saved: HostBackup) -> bool:
    """Merges a backup into the host, with what the lock file knows. Returns whether the host changed."""
    lock, host = session.lab.project.lock, session.host.name
    if saved.access.people.keys:
        upgrade.replace_haproxy(session)
    steps = session.ask.restore(dataclasses.replace(saved, access=saved.access.merged(lock.access_of(host))))
    for step in steps:
        session.say.changed(step)
    with tolerate_lock_errors(session):
        lock.merge_access(host, Access(people=saved.access.people))
    sync_to_lock(session)
    return bool(steps)


def former_gateways(project: Project) -> list[str]:
    """Returns the hosts whose keys are to go to the inventory's gateways."""
    lock = project.lock
    with_keys = [name for name, access in lock.access.items() if access.people != Keyring()]
    with_gateway = [
        name for name in lock.hosts if GATEWAY in lock.services(name) and not lock.host_record(name).destroyed
    ]
    of_other_inventories = set(lock.hosts) - {*project.inventory.hosts, *project.former_hosts}
    names = [name for name in dict.fromkeys([*with_keys, *with_gateway]) if name not in of_other_inventories]
    return [name for name in names if name not in project.gateways] if project.gateways else []


def move_gateways(lab: Lab) -> None:
    """Moves former gateways' keys to every deployed gateway, and their usage to the first one."""
    project = lab.project
    successors = [name for name in project.gateways if GATEWAY in project.lock.services(name)]
    for former in former_gateways(project) if successors else ():
        try:
            _move_gateway(lab, former, successors)
        except RigError as error:
            lab.reporter(successors[0]).warn(f"The keys of {former} were not moved. {error.cause} Run `deploy` again.")


def _move_gateway(lab: Lab, former: str, successors: list[str]) -> None:
    """Moves one former gateway's keys and usage, and then has it drop the keys.

    If it cannot be reached, the lock file's copy is used, and every deploy tries again until the host is forgotten.
    """
    project = lab.project
    locked = project.lock.access_of(former).people
    is_forgotten = former not in (*project.inventory.hosts, *project.lock.hosts)
    with contextlib.ExitStack() as stack:
        source, saved, cause = None, HostBackup(), ""
        try:
            if not is_forgotten:
                host = project.host(former) if former in project.inventory.hosts else project.departed_host(former)
                source = stack.enter_context(Session(lab, host))
                saved = source.ask.backup()
        except RigError as error:
            source, cause = None, f" {error.cause}"
        has_ended = bool(source and GATEWAY not in source.records())  # until then, `usage` asks that gateway too
        keys = HostBackup(Access(people=merge(saved.access.people, locked)))
        with_usage = dataclasses.replace(keys, requests=saved.requests, usage=saved.usage)
        for name in successors:
            with Session(lab, project.host(name)) as session:
                if restore(session, with_usage if has_ended and name == successors[0] else keys):
                    session.say.changed(f"take over the keys and usage of the gateway on {former}")
                if lost := lost_keys(session, locked):
                    session.say.warn(
                        f"The keys of {', '.join(lost)} could not be taken over from {former}.{cause} "
                        f"If it is gone, run `restore FILE --from {former} --host {name}`, or `key replace NAME`."
                    )
        if successors == project.gateways and (
            is_forgotten or (source and source.ask.drop_gateway_keys(saved.access.people))
        ):
            project.lock.forget_people(former)


def lost_keys(session: Session, keyring: Keyring) -> list[str]:
    """Returns those people whose keys were never revoked, and which the gateway does not have."""
    if GATEWAY not in session.records():
        return []
    people = call_gateway(session).people
    return sorted((keyring.keys.keys() & people.names_with_keys()) - people.live().keys())


@contextlib.contextmanager
def tolerate_lock_errors(session: Session) -> Iterator[None]:
    """Lets a task go on if the lock file cannot be written, as it can catch up later. Damage is reported elsewhere."""
    try:
        yield
    except OSError as error:
        session.say.warn(f"llamarig.lock was not updated: {error.strerror}. The next `deploy` brings it up to date.")
    except InputError:
        if not session.lab.project.lock.damage:
            raise
