"""Reads how a host's foreign servers were started, as root where nobody else may."""

from llamarig.common.errors import InputError, suggest
from llamarig.connections import as_root, sudo
from llamarig.connections.session import Session
from llamarig.protocol.foreign import ForeignLaunch
from llamarig.workflows.deploy import provisioning


def launches(session: Session) -> list[ForeignLaunch]:
    """Without sudo, some stay hidden."""
    own_view = session.ask.foreign_launches()
    hidden = {pid for each in own_view if each.server.is_hidden for pid in each.server.pids}
    if not hidden or isinstance(root := provisioning.root_on(session), sudo.NoSudo):
        return own_view
    with as_root.operations(session.link, root, session.facts.python) as ask:
        revealed = [each for each in ask.foreign_launches() if hidden.intersection(each.server.pids)]
    keepers = [each.server.keeper for each in revealed]
    visible = [each for each in own_view if not each.server.is_hidden]
    return revealed + [each for each in visible if each.server.pids or each.server.keeper not in keepers]


def named(session: Session, names: list[str]) -> list[ForeignLaunch]:
    """By the name of a unit or a container, or by a PID."""
    everything = launches(session)
    found: dict[str, list[ForeignLaunch]] = {}
    for name in names:
        if handle := next((each.server.handle for each in everything if name in _names_of(each)), ""):
            found[handle] = [each for each in everything if each.server.handle == handle]  # a unit may run several
        elif at_rest := session.ask.foreign_at_rest(name):
            found[at_rest.server.handle] = [at_rest]
        else:
            known = [each.server.handle for each in everything]
            raise InputError(f"{session.host.name} has no unit, container or server '{name}'.", suggest(name, known))
    return [each for group in found.values() for each in group]


def _names_of(launch: ForeignLaunch) -> set[str]:
    """Each means whatever keeps it running."""
    server, container = launch.server, launch.container
    names = {server.handle, server.handle.removesuffix(".service"), *map(str, server.pids[:1])}
    return names | {container.name, container.short_id} if container else names
