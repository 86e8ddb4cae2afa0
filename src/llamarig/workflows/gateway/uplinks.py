"""Tells a host where to report the states of its services, and with which token."""

from llamarig.connections import fanout
from llamarig.connections.session import Session
from llamarig.planning.service import gateway as gateway_plan
from llamarig.protocol.gateway import GatewayView, Uplink
from llamarig.protocol.names import GATEWAY

UNHEARD = "So no model there loads on demand, and each loads twice when it changes."


def keep_linked(session: Session, gateway: Session, view: GatewayView) -> None:
    name = gateway.host.name
    uplinks = session.facts.state.uplinks
    wanted = uplink_for(session.host.name, gateway, view)
    if uplinks.get(name) == wanted or session.facts.state_fault:  # a lost state is for the host's own deploy to mend
        return
    others = {other: uplink for other, uplink in uplinks.items() if other != name}
    unreachable = _link(session, others | {name: wanted} if wanted else others)
    if name in unreachable and wanted and wanted.address and not gateway.records()[GATEWAY].stopped:
        session.say.warn(f"This host cannot report to the gateway on {name}. {UNHEARD} {unreachable[name]}")


def link_the_others(gateway: Session, view: GatewayView, hosts: list[str]) -> None:
    """Visits those hosts just for that. One that cannot be reached is routed by its health checks until then."""
    lab = gateway.lab
    visited = [lab.project.host(name) for name in hosts if name != gateway.host.name]
    outcomes = fanout.visit(lab, visited, lambda each: keep_linked(each, gateway, view), quiet=True)
    for name, cause in fanout.failed(outcomes).items():
        gateway.say.warn(f"{name} was not told where to report. {cause} Run `deploy --host {name}` later.")


def unlink_former_gateways(session: Session) -> None:
    """A host that is in neither the inventory nor the lock file may be one that a newer checkout added."""
    project = session.lab.project
    former = {*project.inventory.hosts, *project.former_hosts} - set(project.gateways)
    uplinks = session.facts.state.uplinks
    if former & uplinks.keys():
        _link(session, {name: uplink for name, uplink in uplinks.items() if name not in former})


def uplink_for(host: str, gateway: Session, view: GatewayView) -> Uplink | None:
    """A host that cannot report must still know that a gateway sends it requests."""
    if host not in view.hosts:
        return None
    spec = gateway.records()[GATEWAY].current.spec
    address = address_of(gateway, host).strip("[]") if host in view.tokens and view.certificate else ""
    return Uplink(address, spec.port, view.tokens.get(host, ""), view.alert_after, view.certificate)


def address_of(gateway: Session, for_host: str) -> str:
    is_near = shares_a_machine(gateway, for_host, gateway.host.name)
    return gateway_plan.reached_at(
        gateway.records()[GATEWAY].current.spec, gateway_plan.LOOPBACK if is_near else gateway.address
    )


def shares_a_machine(session: Session, one: str, other: str) -> bool:
    project = session.lab.project
    return one == other or all(project.variables(name).ansible_connection == "local" for name in (one, other))


def _link(session: Session, uplinks: dict[str, Uplink]) -> dict[str, str]:
    failures = session.ask.link(uplinks)
    return {name: f"{failure.cause} {failure.remedy}" for name, failure in failures.items()}
