"""Asks the running gateway, on its own port, whether a client of each replica would be answered."""

import contextlib
import dataclasses
import time

from llamarig.agent.gateway import registry_store
from llamarig.agent.store.rig import Rig
from llamarig.agent.uplink.connection import Connection
from llamarig.common import wire
from llamarig.common.errors import RigError
from llamarig.protocol import migrations
from llamarig.protocol.gateway import Inspection, Replica, Route, Uplink
from llamarig.protocol.names import GATEWAY

PATH = "/rig/inspection"
SETTLE_SECONDS = 1.2


def inspect(rig: Rig) -> Inspection:
    """It looks twice at a trouble, since a report may just be on its way."""
    found = _look(rig)
    troubled = {host for host, _ in found.problems()} | set(found.silent_hosts())
    troubled |= {route.host for route in found.routes if route.state == "stopped" and not route.replica.stopped}
    if troubled - set(found.hosts_off):
        time.sleep(SETTLE_SECONDS)
        return _look(rig)
    return found


def _look(rig: Rig) -> Inspection:
    spec = rig.state().serving(GATEWAY)
    if not spec:
        return Inspection()
    registry = registry_store.read(rig)
    if registry.identity and not migrations.is_haproxy(spec):
        uplink = Uplink(spec.bind, spec.port, registry.inspector, certificate=registry.identity.sha256)
        with contextlib.suppress(RigError), contextlib.closing(Connection(uplink)) as connection:
            return wire.loads(Inspection, connection.post(PATH, ""))
    return Inspection(registry.settings, [_as_enrolled(host, replica) for host, replica in registry.enrolled()])


def _as_enrolled(host: str, replica: Replica) -> Route:
    shown = dataclasses.replace(replica, key="")
    return Route(replica.id_on(host), host, shown, "stopped" if replica.stopped else "healthy")
