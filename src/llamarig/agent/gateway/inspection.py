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
    """Returns the state of each replica. If there is a problem it asks again, since a report may be on its way."""
    result = _query(rig)
    troubled = {host for host, _ in result.problems()} | set(result.silent_hosts())
    troubled |= {route.host for route in result.routes if route.state == "stopped" and not route.replica.stopped}
    if troubled - set(result.hosts_off):
        time.sleep(SETTLE_SECONDS)
        return _query(rig)
    return result


def _query(rig: Rig) -> Inspection:
    spec = rig.state().serving(GATEWAY)
    if not spec:
        return Inspection()
    registry = registry_store.read(rig)
    if registry.identity and not migrations.is_haproxy(spec):
        uplink = Uplink(spec.bind, spec.port, registry.inspector, certificate=registry.identity.sha256)
        with contextlib.suppress(RigError), contextlib.closing(Connection(uplink)) as connection:
            return wire.loads(Inspection, connection.post(PATH, ""))
    return Inspection(registry.settings, [_as_registered(host, replica) for host, replica in registry.registered()])


def _as_registered(host: str, replica: Replica) -> Route:
    without_key = dataclasses.replace(replica, key="")
    return Route(replica.id_on(host), host, without_key, "stopped" if replica.stopped else "healthy")
