"""Tells the gateway what each host serves, and keeps requests from a replica while it changes."""

import contextlib
import ipaddress
from collections.abc import Iterator

from llamarig.common.errors import RigError
from llamarig.connections.session import Session
from llamarig.planning.service import haproxy
from llamarig.protocol.gateway import GATEWAY, GatewayChange, Replica


@contextlib.contextmanager
def attending(session: Session, names: list[str]) -> Iterator[None]:
    """Around an activation. Replicas of one model take turns, so that one of them always answers."""
    records = session.records()
    running = sorted(name for name in set(names) - {GATEWAY} if name in records and not records[name].stopped)
    with contextlib.ExitStack() as stack:
        gateways = _gateways(session, stack)
        for name in running if gateways else ():
            stack.enter_context(session.lab.lock(("replicas", name)))
        for each in gateways:
            with _warned(session, each.host.name):
                each.ask.drain(session.host.name, running)
        yield
        for each in (each for each in gateways if GATEWAY in each.records()):
            with _warned(session, each.host.name):
                each.ask.gateway(GatewayChange(hosts={session.host.name: _reachable(session, each)}))
                each.ask.drain(session.host.name, [])


def forget(session: Session) -> None:
    with contextlib.ExitStack() as stack:
        for each in _gateways(session, stack):
            with _warned(session, each.host.name):
                each.ask.gateway(GatewayChange(hosts={session.host.name: []}))


def route_the_lab(gateway: Session) -> None:
    """A host that cannot be asked keeps the routes that it had."""
    lab, setting = gateway.lab, gateway.host.variables.rig_gateway
    assert setting
    found = {gateway.host.name: _reachable(gateway, gateway)}
    others = [
        name for name in lab.project.inventory.hosts if name not in found and lab.project.variables(name).rig_services
    ]
    unasked = [lab.project.host(name) for name in others if not lab.knows(("replicas of", name))]
    for name, outcome in lab.visit(unasked, replicas, quiet=True).items():
        if isinstance(outcome, RigError):
            gateway.say.warn(f"The gateway's routes to {name} were not brought up to date. {outcome}")
    for name in (name for name in others if lab.knows(("replicas of", name))):
        found[name] = _without_loopback(lab.once(("replicas of", name), list), name, gateway)
    settings = haproxy.gateway_settings(setting, gateway.probed)
    # A host that is in neither file may be one that a newer checkout added.
    left = [name for name in lab.project.lock.hosts if name not in lab.project.inventory.hosts]
    view = gateway.ask.gateway(GatewayChange(settings, found, left))
    (gateway.say.changed if view.changed else gateway.say.ok)(
        f"route {', '.join(sorted(view.contexts)) or 'no model'} through the gateway"
    )
    if not view.keys:
        gateway.say.note("The gateway lets nobody in yet. Give each person a key: `key add NAME`.")


def replicas(session: Session) -> list[Replica]:
    """As another host would reach them. They are remembered, so call it when the host is done."""
    return session.lab.once(("replicas of", session.host.name), lambda: _replicas(session, beside_gateway=False))


def _replicas(session: Session, beside_gateway: bool) -> list[Replica]:
    keyed = any(record.current.spec.keyed for record in session.records().values())
    return haproxy.replicas(session.facts, session.address, session.ask.api_key() if keyed else "", beside_gateway)


def _reachable(session: Session, gateway: Session) -> list[Replica]:
    return _without_loopback(_replicas(session, session.host.name == gateway.host.name), session.host.name, gateway)


def _without_loopback(found: list[Replica], host: str, gateway: Session) -> list[Replica]:
    if host == gateway.host.name or (gateway.host.is_local and gateway.lab.project.host(host).is_local):
        return found
    hidden = [each for each in found if _is_loopback(each.address)]
    for each in hidden:
        gateway.say.warn(
            f"The gateway cannot reach {each.name} on {host}'s loopback. Set rig_bind or rig_address there."
        )
    return [each for each in found if each not in hidden]


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return address == "localhost"


def _gateways(session: Session, stack: contextlib.ExitStack) -> list[Session]:
    """Those that are deployed and answer. One that is down must not stop a model's deploy."""
    lab, found = session.lab, []
    for name in lab.project.gateways:
        with _warned(session, name):
            each = session if name == session.host.name else stack.enter_context(Session(lab, lab.project.host(name)))
            found += [each] * (GATEWAY in each.records())
    return found


@contextlib.contextmanager
def _warned(session: Session, gateway: str) -> Iterator[None]:
    try:
        yield
    except RigError as error:
        session.say.warn(f"The gateway on {gateway} was not told. {error.cause} Run `deploy --host {gateway}` later.")
