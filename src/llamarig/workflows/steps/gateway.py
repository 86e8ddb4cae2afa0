"""Tells the gateway what each host serves, and keeps requests from a replica while it changes."""

import contextlib
import ipaddress
from collections.abc import Iterator, Mapping

from llamarig.common.errors import RigError
from llamarig.connections import fanout
from llamarig.connections.session import Session
from llamarig.planning.service import haproxy
from llamarig.protocol.gateway import GATEWAY, GatewayChange, Replica
from llamarig.protocol.spec import Kind


@contextlib.contextmanager
def attending(session: Session, names: list[str]) -> Iterator[None]:
    """Around an activation. Replicas of one model take turns, so that one of them always answers."""
    running = sorted(
        name
        for name, record in session.records().items()
        if name in names and record.kind is not Kind.GATEWAY and not record.stopped
    )
    with contextlib.ExitStack() as stack:
        gateways = _gateways(session, stack)
        if gateways:
            for name in running:
                stack.enter_context(session.lab.replica_turns[name])
        for each in gateways:
            with _warned(session, each.host.name):
                each.ask.drain(session.host.name, running)
        yield
        for each in gateways:
            if GATEWAY in each.records():  # the activation may have removed it
                with _warned(session, each.host.name):
                    each.ask.gateway(GatewayChange(hosts={session.host.name: _reachable(session, each)}))
                    each.ask.drain(session.host.name, [])


def forget(session: Session) -> None:
    with contextlib.ExitStack() as stack:
        for each in _gateways(session, stack):
            with _warned(session, each.host.name):
                each.ask.gateway(GatewayChange(hosts={session.host.name: []}))


def route_the_lab(gateway: Session, known: Mapping[str, list[Replica]]) -> None:
    """`known` has the hosts that need not be asked. One that cannot be asked keeps the routes that it had."""
    project, wanted = gateway.lab.project, gateway.host.variables.rig_gateway
    assert wanted
    routes = {gateway.host.name: _reachable(gateway, gateway)}
    others = [name for name in project.inventory.hosts if name not in routes and project.variables(name).rig_services]
    unasked = [project.host(name) for name in others if name not in known]
    answers = {**known, **fanout.visit(gateway.lab, unasked, replicas, quiet=True)}
    for name in others:
        if isinstance(answer := answers[name], RigError):
            gateway.say.warn(f"The gateway's routes to {name} were not brought up to date. {answer}")
        else:
            routes[name] = _without_loopback(answer, name, gateway)
    # A host that is in neither file may be one that a newer checkout added.
    departed = [name for name in project.lock.hosts if name not in project.inventory.hosts]
    view = gateway.ask.gateway(GatewayChange(haproxy.gateway_settings(wanted, gateway.probed), routes, departed))
    step = f"route {', '.join(sorted(view.contexts)) or 'no model'} through the gateway"
    if view.changed:
        gateway.say.changed(step)
    else:
        gateway.say.ok(step)
    if not view.keys:
        gateway.say.note("The gateway lets nobody in yet. Give each person a key: `key add NAME`.")


def replicas(session: Session, beside_gateway: bool = False) -> list[Replica]:
    keyed = any(record.current.spec.keyed for record in session.records().values())
    key = session.ask.api_key() if keyed else ""
    return haproxy.replicas(session.facts, session.address, key, beside_gateway)


def _reachable(session: Session, gateway: Session) -> list[Replica]:
    found = replicas(session, beside_gateway=session.host.name == gateway.host.name)
    return _without_loopback(found, session.host.name, gateway)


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
    lab = session.lab
    found = []
    for name in lab.project.gateways:
        with _warned(session, name):
            each = session if name == session.host.name else stack.enter_context(Session(lab, lab.project.host(name)))
            if GATEWAY in each.records():
                found.append(each)
    return found


@contextlib.contextmanager
def _warned(session: Session, gateway: str) -> Iterator[None]:
    try:
        yield
    except RigError as error:
        session.say.warn(f"The gateway on {gateway} was not told. {error.cause} Run `deploy --host {gateway}` later.")
