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


def ask_gateway(session: Session, change: GatewayChange | None = None) -> GatewayView:
    """Changes a gateway, which first hears what the lock file knows of its keys."""
    project, change = session.lab.project, change or GatewayChange()
    if change != GatewayChange():
        upgrade.replace_haproxy(session)
    view = session.ask.gateway(dataclasses.replace(change, known=project.lock.access_of(session.host.name).people))
    with writing_the_lock(session):
        project.lock.learn(session.host.name, Access(people=view.people))
    if change.revoke or change.limit:
        _tell_departed_gateways(session, HostBackup(Access(people=view.people.without_hashes())))
    return view


def _tell_departed_gateways(session: Session, news: HostBackup) -> None:
    """A host that has left the inventory goes on serving until it is destroyed."""
    project = session.lab.project
    hosts = [project.departed_host(name) for name in project.departed if GATEWAY in project.lock.services(name)]
    outcomes = fanout.visit(session.lab, hosts, lambda each: each.ask.restore(news), quiet=True)
    for name, cause in fanout.failed(outcomes).items():
        session.say.warn(
            f"The gateway on {name}, which has left the inventory, was not told. {cause} "
            f"If it is gone, run `destroy --host {name} --forget`."
        )


def tell_host(session: Session) -> None:
    """Gives a host the revocations and limits that it has lost, as by a wipe."""
    known, own = session.lab.project.lock.access_of(session.host.name), session.facts.access
    if session.facts.python and own.merged(known).without_hashes() != own:
        restore(session, HostBackup())


def tell_lock(session: Session) -> None:
    """Records people's keys only for this project's gateways. Others may be from long ago, and are not to move."""
    access = session.facts.access
    if GATEWAY not in session.records() or GATEWAY in ownership.strangers(session.probed):
        access = dataclasses.replace(access, people=Keyring())
    with writing_the_lock(session):
        session.lab.project.lock.learn(session.host.name, access)


def restore(session: Session, saved: HostBackup) -> bool:
    """Merges that into the host, with what the lock file knows. Says whether the host changed."""
    lock, host = session.lab.project.lock, session.host.name
    if saved.access.people.keys:
        upgrade.replace_haproxy(session)
    steps = session.ask.restore(dataclasses.replace(saved, access=saved.access.merged(lock.access_of(host))))
    for step in steps:
        session.say.changed(step)
    with writing_the_lock(session):
        lock.learn(host, Access(people=saved.access.people))
    tell_lock(session)
    return bool(steps)


def former_gateways(project: Project) -> list[str]:
    """Returns the hosts whose keys are to go to the inventory's gateways."""
    lock = project.lock
    with_keys = [name for name, access in lock.access.items() if access.people != Keyring()]
    with_gateway = [name for name in lock.hosts if GATEWAY in lock.services(name) and not lock.seen(name).destroyed]
    of_other_inventories = set(lock.hosts) - {*project.inventory.hosts, *project.former_hosts}
    found = [name for name in dict.fromkeys([*with_keys, *with_gateway]) if name not in of_other_inventories]
    return [name for name in found if name not in project.gateways] if project.gateways else []


def move_gateways(lab: Lab) -> None:
    """Gives each deployed gateway the keys of the former ones, and the first their usage. Those then forget theirs."""
    project = lab.project
    heirs = [name for name in project.gateways if GATEWAY in project.lock.services(name)]
    for former in former_gateways(project) if heirs else ():
        try:
            _move_gateway(lab, former, heirs)
        except RigError as error:
            lab.reporter(heirs[0]).warn(f"The keys of {former} were not moved. {error.cause} Run `deploy` again.")


def _move_gateway(lab: Lab, former: str, heirs: list[str]) -> None:
    """One that cannot be reached still gives what the lock file knows, and is tried again until it is forgotten."""
    project = lab.project
    known = project.lock.access_of(former).people
    is_forgotten = former not in (*project.inventory.hosts, *project.lock.hosts)
    with contextlib.ExitStack() as stack:
        source, saved, trouble = None, HostBackup(), ""
        try:
            if not is_forgotten:
                host = project.host(former) if former in project.inventory.hosts else project.departed_host(former)
                source = stack.enter_context(Session(lab, host))
                saved = source.ask.backup()
        except RigError as error:
            source, trouble = None, f" {error.cause}"
        has_ended = bool(source and GATEWAY not in source.records())  # until then, `usage` asks it too
        keys = HostBackup(Access(people=merge(saved.access.people, known)))
        with_usage = dataclasses.replace(keys, requests=saved.requests, usage=saved.usage)
        for name in heirs:
            with Session(lab, project.host(name)) as heir:
                if restore(heir, with_usage if has_ended and name == heirs[0] else keys):
                    heir.say.changed(f"take over the keys and usage of the gateway on {former}")
                if lost := lost_keys(heir, known):
                    heir.say.warn(
                        f"The keys of {', '.join(lost)} could not be taken over from {former}.{trouble} "
                        f"If it is gone, run `restore FILE --from {former} --host {name}`, or `key replace NAME`."
                    )
        if heirs == project.gateways and (
            is_forgotten or (source and source.ask.drop_gateway_keys(saved.access.people))
        ):
            project.lock.forget_people(former)


def lost_keys(session: Session, known: Keyring) -> list[str]:
    """Returns those people whose keys were never revoked, and which the gateway does not have."""
    if GATEWAY not in session.records():
        return []
    people = ask_gateway(session).people
    return sorted((known.keys.keys() & people.holders()) - people.live().keys())


@contextlib.contextmanager
def writing_the_lock(session: Session) -> Iterator[None]:
    """The host has changed by now, and the lock file can catch up later. Its damage is reported elsewhere."""
    try:
        yield
    except OSError as error:
        session.say.warn(f"llamarig.lock was not updated: {error.strerror}. The next `deploy` brings it up to date.")
    except InputError:
        if not session.lab.project.lock.damage:
            raise
