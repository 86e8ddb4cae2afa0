"""Enrols each host's services with the gateways, stopped ones too."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from llamarig.common.errors import RigError
from llamarig.connections import certificates, fanout
from llamarig.connections.lab import Lab
from llamarig.connections.session import Session
from llamarig.planning.service import gateway as gateway_plan
from llamarig.protocol.gateway import Enrolment, GatewayChange, GatewayView, Replica, Uplink
from llamarig.protocol.names import GATEWAY
from llamarig.protocol.spec import Kind, Spec
from llamarig.workflows.gateway import key_history, upgrade, uplinks


@dataclass(frozen=True)
class Served:
    """What a gateway has to know of another host."""

    replicas: list[Replica]
    uplinks: dict[str, Uplink]
    on_former_keys: list[str]


@contextlib.contextmanager
def attending(
    session: Session, names: list[str], coming: Sequence[Spec] = (), renamed: dict[str, str] | None = None
) -> Iterator[None]:
    """Around an activation. Replicas of one model take turns, so that one of them always answers.

    The gateways get both what serves and what is `coming`, so the routes are right however the activation ends.
    """
    running = sorted(
        name
        for name, record in session.records().items()
        if name in names and record.kind is not Kind.GATEWAY and not record.stopped
    )
    with contextlib.ExitStack() as stack:
        gateways = _gateways(session, stack, session.lab.project.gateways_in_use)
        if gateways:
            for name in running:
                stack.enter_context(session.lab.replica_turns[name])
        for each in gateways:
            _enrol(session, each, coming, renamed)
        yield
        for each in gateways:
            if GATEWAY in each.records():  # the activation may have removed it
                _enrol(session, each, renamed=renamed)


def enrol(session: Session, gateways: list[str]) -> None:
    with contextlib.ExitStack() as stack:
        for each in _gateways(session, stack, gateways):
            if _enrol(session, each):
                session.say.changed(f"bring the routes of the gateway on {each.host.name} up to date")


def forget(lab: Lab, host: str) -> None:
    """Takes a host's routes from the other hosts' gateways."""
    others = [lab.project.host(name) for name in lab.project.gateways if name != host]

    def tell(gateway: Session) -> None:
        if GATEWAY in gateway.records():
            upgrade.replace_haproxy(gateway)
            gateway.ask.gateway(GatewayChange(forget=[host]))

    for name, cause in fanout.failed(fanout.visit(lab, others, tell, quiet=True)).items():
        lab.reporter(host).warn(f"The gateway on {name} was not told. {cause}")


def route_the_lab(gateway: Session, known: Mapping[str, Served]) -> None:
    """`known` has the hosts that need not be asked. One that cannot be asked keeps the routes that it had."""
    lab, wanted = gateway.lab, gateway.host.variables.rig_gateway
    assert wanted
    project, own_name = lab.project, gateway.host.name
    others = [name for name in project.inventory.hosts if name != own_name and project.variables(name).rig_services]
    unasked = [project.host(name) for name in others if name not in known]
    answers = {**known, **fanout.visit(lab, unasked, served, quiet=True)}
    hosts = {own_name: served(gateway, beside_gateway=True)}
    for name in others:
        if not isinstance(answer := answers[name], RigError):
            hosts[name] = answer
        elif name in project.lock.hosts:  # an inventory may list machines that were never deployed
            gateway.say.warn(f"The gateway's routes to {name} were not brought up to date. {answer}")
    enrolments = {name: _enrolment(name, each, gateway) for name, each in hosts.items()}
    # A host that is in neither file may be one that a newer checkout added.
    departed = project.former_hosts
    settings = gateway_plan.gateway_settings(wanted, gateway.probed)
    view = key_history.ask_gateway(gateway, GatewayChange(settings, hosts=enrolments, forget=departed))
    if not view.certificate:  # it was lost with the registry
        view = key_history.ask_gateway(gateway, GatewayChange(identity=certificates.new_identity()))

    uplinks.keep_linked(gateway, gateway, view)
    outdated = [
        name for name, each in hosts.items() if each.uplinks.get(own_name) != uplinks.uplink_for(name, gateway, view)
    ]
    uplinks.link_the_others(gateway, view, outdated)
    _tell_of_routes(gateway, view, [replica for each in enrolments.values() for replica in each.replicas])


def served(session: Session, beside_gateway: bool = False, coming: Sequence[Spec] = ()) -> Served:
    specs = [*coming, *(record.current.spec for record in session.records().values())]
    key = ""
    if any(spec.keyed for spec in specs):
        key = session.ask.api_key(make=any(spec.keyed for spec in coming))
    address = gateway_plan.LOOPBACK if beside_gateway else session.address
    facts = session.facts
    return Served(gateway_plan.replicas(facts, coming, address, key), facts.state.uplinks, facts.on_former_keys)


def routable(session: Session, host: str, gateway: str, replicas: list[Replica]) -> list[Replica]:
    """Without those on another machine's loopback."""
    if uplinks.shares_a_machine(session, host, gateway):
        return replicas
    return [each for each in replicas if not gateway_plan.is_loopback(each.address)]


def _tell_of_routes(gateway: Session, view: GatewayView, replicas: list[Replica]) -> None:
    running = sorted({replica.name for replica in replicas if not replica.stopped})
    step = f"route {', '.join(running) or 'no model'} through the gateway"
    if view.changed:
        gateway.say.changed(step)
    else:
        gateway.say.ok(step)
    if not view.keys and gateway.lab.task != "page":  # that is about to make one
        gateway.say.note("The gateway lets nobody in yet. Give each person a key: `key add NAME`.")


def _enrol(
    session: Session, gateway: Session, coming: Sequence[Spec] = (), renamed: dict[str, str] | None = None
) -> bool:
    """Says whether its routes changed."""
    name = session.host.name
    with _warned(session, gateway.host.name):
        enrolment = _enrolment(name, served(session, name == gateway.host.name, coming), gateway)
        enrolment = dataclasses.replace(enrolment, renamed=renamed or {})
        view = key_history.ask_gateway(gateway, GatewayChange(hosts={name: enrolment}))
        uplinks.keep_linked(session, gateway, view)
        return view.changed
    return False


def _enrolment(host: str, services: Served, gateway: Session) -> Enrolment:
    replicas = services.replicas
    if uplinks.shares_a_machine(gateway, host, gateway.host.name):
        return Enrolment(replicas, True, services.on_former_keys)
    reachable = routable(gateway, host, gateway.host.name, replicas)
    hidden = [each for each in replicas if each not in reachable]
    for each in hidden:
        gateway.say.warn(
            f"The gateway cannot reach {each.name} on {host}'s loopback. Set rig_bind or rig_address there."
        )
    reports = not gateway_plan.is_loopback(uplinks.address_of(gateway, host))
    if not reports and reachable:
        gateway.say.warn(
            f"{host} cannot report to a gateway on loopback. {uplinks.UNHEARD} "
            "Set `bind` under rig_gateway, and rig_address, to an address that it reaches."
        )
    return Enrolment(reachable, reports, services.on_former_keys)


def _gateways(session: Session, stack: contextlib.ExitStack, names: list[str]) -> list[Session]:
    """Those that are deployed and answer. One that is down must not stop a model's deploy."""
    lab = session.lab
    found = []
    for name in names:
        with _warned(session, name):
            each = session if name == session.host.name else stack.enter_context(Session(lab, lab.project.host(name)))
            if GATEWAY in each.records():
                if lab.task == "deploy":
                    upgrade.replace_haproxy(each)
                upgrade.refuse_haproxy(each)
                found.append(each)
    return found


@contextlib.contextmanager
def _warned(session: Session, gateway: str) -> Iterator[None]:
    try:
        yield
    except RigError as error:
        session.say.warn(f"The gateway on {gateway} was not told. {error.cause} Run `deploy --host {gateway}` later.")
