"""Registers each host's services with the gateways, stopped ones too."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from llamarig.common.errors import RigError
from llamarig.connections import certificates, fanout
from llamarig.connections.lab import Lab
from llamarig.connections.session import Session
from llamarig.planning.service import gateway as gateway_plan
from llamarig.protocol.gateway import GatewayChange, GatewayView, Registration, Replica, Uplink
from llamarig.protocol.names import GATEWAY
from llamarig.protocol.spec import Kind, Spec
from llamarig.workflows.gateway import key_history, upgrade, uplinks


@dataclass(frozen=True)
class HostServices:
    """What a gateway needs to know about a host's services."""

    replicas: list[Replica]
    uplinks: dict[str, Uplink]
    on_former_keys: list[str]


@contextlib.contextmanager
def with_routes_updated(
    session: Session, names: list[str], coming: Sequence[Spec] = (), renamed: dict[str, str] | None = None
) -> Iterator[None]:
    """Updates the gateways' routes before and after an activation.

    Replicas of one model take turns, so that one of them always answers. The gateways get both what serves and what is
    `coming`, so the routes are right however the activation ends.
    """
    running = sorted(
        name
        for name, record in session.records().items()
        if name in names and record.kind is not Kind.GATEWAY and not record.stopped
    )
    with contextlib.ExitStack() as stack:
        gateways = _open_gateways(session, stack, session.lab.project.gateways_in_use)
        if gateways:
            for name in running:
                stack.enter_context(session.lab.replica_locks[name])
        for gateway in gateways:
            _register(session, gateway, coming, renamed)
        yield
        for gateway in gateways:
            if GATEWAY in gateway.records():  # the activation may have removed it
                _register(session, gateway, renamed=renamed)


def register(session: Session, gateways: list[str]) -> None:
    with contextlib.ExitStack() as stack:
        for gateway in _open_gateways(session, stack, gateways):
            if _register(session, gateway):
                session.say.changed(f"bring the routes of the gateway on {gateway.host.name} up to date")


def unregister(lab: Lab, host: str) -> None:
    """Removes a host's routes from the other hosts' gateways."""
    others = [lab.project.host(name) for name in lab.project.gateways if name != host]

    def remove_routes(gateway: Session) -> None:
        if GATEWAY in gateway.records():
            upgrade.replace_haproxy(gateway)
            gateway.ask.change_gateway(GatewayChange(forget=[host]))

    for name, cause in fanout.failed(fanout.run(lab, others, remove_routes, quiet=True)).items():
        lab.reporter(host).warn(f"The gateway on {name} was not told. {cause}")


def register_all_hosts(gateway: Session, deployed: Mapping[str, HostServices]) -> None:
    """Registers every host. Those in `deployed` are not asked again, and unreachable ones keep their routes."""
    lab, wanted = gateway.lab, gateway.host.variables.rig_gateway
    assert wanted
    project, own_name = lab.project, gateway.host.name
    others = [name for name in project.inventory.hosts if name != own_name and project.variables(name).rig_services]
    to_ask = [project.host(name) for name in others if name not in deployed]
    answers = {**deployed, **fanout.run(lab, to_ask, host_services, quiet=True)}
    hosts = {own_name: host_services(gateway, beside_gateway=True)}
    for name in others:
        if not isinstance(answer := answers[name], RigError):
            hosts[name] = answer
        elif name in project.lock.hosts:  # an inventory may list machines that were never deployed
            gateway.say.warn(f"The gateway's routes to {name} were not brought up to date. {answer}")
    registrations = {name: _registration(name, services, gateway) for name, services in hosts.items()}
    # A host that is in neither file may be one that a newer checkout added.
    departed = project.former_hosts
    settings = gateway_plan.gateway_settings(wanted, gateway.probed)
    view = key_history.call_gateway(gateway, GatewayChange(settings, hosts=registrations, forget=departed))
    if not view.certificate:  # it was lost with the registry
        view = key_history.call_gateway(gateway, GatewayChange(identity=certificates.new_identity()))

    uplinks.update_uplink(gateway, gateway, view)
    outdated = [
        name for name, host in hosts.items() if host.uplinks.get(own_name) != uplinks.uplink_for(name, gateway, view)
    ]
    uplinks.update_other_hosts(gateway, view, outdated)
    _print_routes(gateway, view, [replica for entry in registrations.values() for replica in entry.replicas])


def host_services(session: Session, beside_gateway: bool = False, coming: Sequence[Spec] = ()) -> HostServices:
    specs = [*coming, *(record.current.spec for record in session.records().values())]
    key = ""
    if any(spec.keyed for spec in specs):
        key = session.ask.api_key(make=any(spec.keyed for spec in coming))
    address = gateway_plan.LOOPBACK if beside_gateway else session.address
    facts = session.facts
    return HostServices(gateway_plan.replicas(facts, coming, address, key), facts.state.uplinks, facts.on_former_keys)


def routable(session: Session, host: str, gateway: str, replicas: list[Replica]) -> list[Replica]:
    """Returns the replicas that the gateway can reach: all but those on another machine's loopback."""
    if uplinks.shares_a_machine(session, host, gateway):
        return replicas
    return [replica for replica in replicas if not gateway_plan.is_loopback(replica.address)]


def _print_routes(gateway: Session, view: GatewayView, replicas: list[Replica]) -> None:
    running = sorted({replica.name for replica in replicas if not replica.stopped})
    step = f"route {', '.join(running) or 'no model'} through the gateway"
    if view.changed:
        gateway.say.changed(step)
    else:
        gateway.say.ok(step)
    if not view.keys and gateway.lab.task != "page":  # `page` is about to make a key
        gateway.say.note("The gateway lets nobody in yet. Give each person a key: `key add NAME`.")


def _register(
    session: Session, gateway: Session, coming: Sequence[Spec] = (), renamed: dict[str, str] | None = None
) -> bool:
    """Registers the host with one gateway. Returns whether the routes changed."""
    name = session.host.name
    with _warn_on_error(session, gateway.host.name):
        registration = _registration(name, host_services(session, name == gateway.host.name, coming), gateway)
        registration = dataclasses.replace(registration, renamed=renamed or {})
        view = key_history.call_gateway(gateway, GatewayChange(hosts={name: registration}))
        uplinks.update_uplink(session, gateway, view)
        return view.changed
    return False


def _registration(host: str, services: HostServices, gateway: Session) -> Registration:
    replicas = services.replicas
    if uplinks.shares_a_machine(gateway, host, gateway.host.name):
        return Registration(replicas, True, services.on_former_keys)
    reachable = routable(gateway, host, gateway.host.name, replicas)
    hidden = [replica for replica in replicas if replica not in reachable]
    for replica in hidden:
        gateway.say.warn(
            f"The gateway cannot reach {replica.name} on {host}'s loopback. Set rig_bind or rig_address there."
        )
    can_report = not gateway_plan.is_loopback(uplinks.address_of(gateway, host))
    if not can_report and reachable:
        gateway.say.warn(
            f"{host} cannot report to a gateway on loopback. {uplinks.WITHOUT_REPORTS} "
            "Set `bind` under rig_gateway, and rig_address, to an address that it reaches."
        )
    return Registration(reachable, can_report, services.on_former_keys)


def _open_gateways(session: Session, stack: contextlib.ExitStack, names: list[str]) -> list[Session]:
    """Returns a session for each gateway that is deployed and answers. One that is down must not stop a deploy."""
    lab = session.lab
    gateways = []
    for name in names:
        with _warn_on_error(session, name):
            other = session if name == session.host.name else stack.enter_context(Session(lab, lab.project.host(name)))
            if GATEWAY in other.records():
                if lab.task == "deploy":
                    upgrade.replace_haproxy(other)
                upgrade.refuse_haproxy(other)
                gateways.append(other)
    return gateways


@contextlib.contextmanager
def _warn_on_error(session: Session, gateway: str) -> Iterator[None]:
    try:
        yield
    except RigError as error:
        session.say.warn(f"The gateway on {gateway} was not told. {error.cause} Run `deploy --host {gateway}` later.")
