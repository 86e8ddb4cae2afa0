"""Reads how a host's foreign servers were started, as root if the SSH user may not."""

from llamarig.common.errors import InputError, suggest
from llamarig.connections import as_root, sudo
from llamarig.connections.session import Session
from llamarig.protocol.foreign import ForeignLaunch
from llamarig.workflows.deploy import provisioning


def launches(session: Session) -> list[ForeignLaunch]:
    """Returns how each foreign server was started. Without sudo, some stay hidden."""
    as_user = session.ask.foreign_launches()
    hidden = {pid for launch in as_user if launch.server.is_hidden for pid in launch.server.pids}
    if not hidden or isinstance(root := provisioning.find_sudo(session), sudo.NoSudo):
        return as_user
    with as_root.operations(session.link, root, session.facts.python) as ask:
        revealed = [launch for launch in ask.foreign_launches() if hidden.intersection(launch.server.pids)]
    supervisors = [launch.server.supervisor for launch in revealed]
    visible = [launch for launch in as_user if not launch.server.is_hidden]
    return revealed + [old for old in visible if old.server.pids or old.server.supervisor not in supervisors]


def find_by_name(session: Session, names: list[str]) -> list[ForeignLaunch]:
    """Returns the launches with these names. A name is that of a unit or a container, or a PID."""
    running = launches(session)
    by_handle: dict[str, list[ForeignLaunch]] = {}
    for name in names:
        if handle := next((old.server.handle for old in running if name in _names_of(old)), ""):
            by_handle[handle] = [old for old in running if old.server.handle == handle]  # a unit may run several
        elif stopped := session.ask.stopped_foreign_launch(name):
            by_handle[stopped.server.handle] = [stopped]
        else:
            handles = [old.server.handle for old in running]
            raise InputError(f"{session.host.name} has no unit, container or server '{name}'.", suggest(name, handles))
    return [old for group in by_handle.values() for old in group]


def _names_of(launch: ForeignLaunch) -> set[str]:
    """Returns the names that a user may give a server. Each also stands for the unit or container that runs it."""
    server, container = launch.server, launch.container
    names = {server.handle, server.handle.removesuffix(".service"), *map(str, server.pids[:1])}
    return names | {container.name, container.short_id} if container else names
