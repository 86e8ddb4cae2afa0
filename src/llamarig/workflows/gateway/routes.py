"""Sets a host's services against what the gateways make of them, for `status` and `plan`. It changes nothing."""

from collections.abc import Iterator

from llamarig.common.errors import RigError
from llamarig.connections.session import Session
from llamarig.planning.service import gateway as gateway_plan
from llamarig.protocol.gateway import Inspection, Route
from llamarig.workflows.gateway import registration

NOT_HEARD = ("unreachable", "stopped")  # what a gateway makes of an idle service whose host does not report
UNHEARD = (
    "No request can load it, since no gateway hears from this host. Run `deploy` for it and for the gateway's host."
)


def problems(session: Session) -> dict[str, str]:
    """By service: why a gateway's clients would not be answered by it."""
    host = session.host.name
    replicas = gateway_plan.replicas(session.facts, (), session.address, key="")
    idle = [name for name, seen in session.facts.services.items() if seen.state == "idle"]
    found = {} if session.facts.state.uplinks else dict.fromkeys(idle, UNHEARD)
    for name, inspection in _running_gateways(session):
        routed = {route.replica.name for route in inspection.routes if route.host == host and route.state != "stopped"}
        broken = inspection.problems()
        for replica in registration.routable(session, host, name, replicas):
            if problem := broken.get((host, replica.name)):
                found[replica.name] = f"It answers here, but the gateway on {name} cannot use it: {problem}."
            elif replica.name not in routed:
                found[replica.name] = f"It answers here, but the gateway on {name} has no route to it; run `deploy`."
        heard = {
            route.replica.name for route in inspection.routes if route.host == host and route.state not in NOT_HEARD
        }
        found |= {service: UNHEARD for service in idle if service not in heard or host in inspection.silent_hosts()}
        if host in inspection.silent_hosts() and session.facts.watchdog:
            session.say.warn(
                f"The gateway on {name} hears nothing from this host's watchdog. Run `deploy`, and see that "
                "no firewall keeps this host from the gateway's port."
            )
    return found


def by_service(session: Session) -> dict[str, list[Route]]:
    """Its route at each running gateway."""
    found: dict[str, list[Route]] = {}
    for _, inspection in _running_gateways(session):
        own = {route.replica.name: route for route in inspection.routes if route.host == session.host.name}
        for name, route in own.items():
            found.setdefault(name, []).append(route)
    return found


def steps(session: Session) -> list[str]:
    """What a deploy would tell the gateways, even if it changed no service."""
    host = session.host.name
    found = []
    for name, inspection in _running_gateways(session):
        wanted = registration.routable(
            session, host, name, registration.served(session, beside_gateway=name == host).replicas
        )
        enrolled = {route.id: route.replica.aliases for route in inspection.routes if route.host == host}
        lacks_uplink = host in inspection.since_poll and name not in session.facts.state.uplinks
        if enrolled != {each.id_on(host): each.aliases for each in wanted} or lacks_uplink:
            found.append(f"bring the routes of the gateway on {name} up to date")
        own = session.host.variables.rig_gateway if name == host else None
        if own and inspection.settings != gateway_plan.gateway_settings(own, session.probed):
            found.append("give the gateway its new settings")
    return found


def _running_gateways(session: Session) -> Iterator[tuple[str, Inspection]]:
    """Each is asked once in a task. One that does not run shows in the status of its own host."""
    if not session.records() or session.new_root:
        return
    for name in session.lab.project.gateways:
        answer = session.lab.inspection(name, session.ask if name == session.host.name else None)
        if isinstance(answer, RigError):
            session.say.warn(f"The gateway on {name} could not be asked. {answer.cause}")
        elif answer.is_live:
            yield name, answer
