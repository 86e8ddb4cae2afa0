"""Tells a host where to report the states of its services, and with which token."""

from llamarig.connections import fanout
from llamarig.connections.session import Session
from llamarig.planning.service import gateway as gateway_plan
from llamarig.protocol.gateway import GatewayView, Uplink
from llamarig.protocol.names import GATEWAY

WITHOUT_REPORTS = "So no model there loads on demand, and each loads twice when it changes."


def update_uplink(session: Session, gateway: Session, view: GatewayView) -> None:
    """Gives the host its current uplink to that gateway, and warns if the host cannot reach it."""
    name = gateway.host.name
    uplinks = session.facts.state.uplinks
    wanted = uplink_for(session.host.name, gateway, view)
    if uplinks.get(name) == wanted or session.facts.state_fault:  # the host's own deploy repairs a lost state
        return
    others = {other: uplink for other, uplink in uplinks.items() if other != name}
    unreachable = _link(session, others | {name: wanted} if wanted else others)
    if name in unreachable and wanted and wanted.address and not gateway.records()[GATEWAY].stopped:
        session.say.warn(f"This host cannot report to the gateway on {name}. {WITHOUT_REPORTS} {unreachable[name]}")


def update_other_hosts(gateway: Session, view: GatewayView, hosts: list[str]) -> None:
    """Updates those hosts' uplinks. An unreachable host is routed by its health checks until it gets its uplink."""
    lab = gateway.lab
    others = [lab.project.host(name) for name in hosts if name != gateway.host.name]
    outcomes = fanout.run(lab, others, lambda session: update_uplink(session, gateway, view), quiet=True)
    for name, cause in fanout.failed(outcomes).items():
        gateway.say.warn(f"{name} was not told where to report. {cause} Run `deploy --host {name}` later.")


def unlink_former_gateways(session: Session) -> None:
    """Removes uplinks to former gateways. One that neither inventory nor lock file has may be a newer checkout's."""
    project = session.lab.project
    former = {*project.inventory.hosts, *project.former_hosts} - set(project.gateways)
    uplinks = session.facts.state.uplinks
    if former & uplinks.keys():
        _link(session, {name: uplink for name, uplink in uplinks.items() if name not in former})


def uplink_for(host: str, gateway: Session, view: GatewayView) -> Uplink | None:
    """Returns a registered host's uplink. A host that cannot report gets one too, to know that a gateway uses it."""
    if host not in view.hosts:
        return None
    spec = gateway.records()[GATEWAY].current.spec
    address = address_of(gateway, host).strip("[]") if host in view.tokens and view.certificate else ""
    return Uplink(address, spec.port, view.tokens.get(host, ""), view.alert_after, view.certificate)


def address_of(gateway: Session, for_host: str) -> str:
    is_same_machine = shares_a_machine(gateway, for_host, gateway.host.name)
    return gateway_plan.reached_at(
        gateway.records()[GATEWAY].current.spec, gateway_plan.LOOPBACK if is_same_machine else gateway.address
    )


def shares_a_machine(session: Session, host: str, other: str) -> bool:
    project = session.lab.project
    return host == other or all(project.variables(name).ansible_connection == "local" for name in (host, other))


def _link(session: Session, uplinks: dict[str, Uplink]) -> dict[str, str]:
    """Stores the uplinks on the host. Returns an error for each gateway that it cannot reach."""
    failures = session.ask.set_uplinks(uplinks)
    return {name: f"{failure.cause} {failure.remedy}" for name, failure in failures.items()}
