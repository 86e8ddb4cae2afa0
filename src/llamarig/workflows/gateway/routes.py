"""Compares a host's services with the gateways' routes, for `status` and `plan`. It changes nothing."""

from collections.abc import Iterator

from llamarig.common.errors import RigError
from llamarig.connections.session import Session
from llamarig.planning.service import gateway as gateway_plan
from llamarig.protocol.gateway import Inspection, Route
from llamarig.workflows.gateway import registration

UNREPORTED = ("unreachable", "stopped")  # a gateway's states for an idle service whose host is silent
CANNOT_LOAD = (
    "No request can load it, since no gateway hears from this host. Run `deploy` for it and for the gateway's host."
)


def problems(session: Session) -> dict[str, str]:
    """Returns, by service, why it would not answer a gateway's clients."""
    host = session.host.name
    replicas = gateway_plan.replicas(session.facts, (), session.address, key="")
    idle = [name for name, status in session.facts.services.items() if status.state == "idle"]
    causes = {} if session.facts.state.uplinks else dict.fromkeys(idle, CANNOT_LOAD)
    for name, inspection in _running_gateways(session):
        routed = {route.replica.name for route in inspection.routes if route.host == host and route.state != "stopped"}
        broken = inspection.problems()
        for replica in registration.routable(session, host, name, replicas):
            if problem := broken.get((host, replica.name)):
                causes[replica.name] = f"It answers here, but the gateway on {name} cannot use it: {problem}."
            elif replica.name not in routed:
                causes[replica.name] = f"It answers here, but the gateway on {name} has no route to it; run `deploy`."
        heard = {
            route.replica.name for route in inspection.routes if route.host == host and route.state not in UNREPORTED
        }
        causes |= {
            service: CANNOT_LOAD for service in idle if service not in heard or host in inspection.silent_hosts()
        }
        if host in inspection.silent_hosts() and session.facts.watchdog:
            session.say.warn(
                f"The gateway on {name} hears nothing from this host's watchdog. Run `deploy`, and see that "
                "no firewall keeps this host from the gateway's port."
            )
    return causes


def by_service(session: Session) -> dict[str, list[Route]]:
    """Returns each service's route at each running gateway."""
    routes: dict[str, list[Route]] = {}
    for _, inspection in _running_gateways(session):
        own = {route.replica.name: route for route in inspection.routes if route.host == session.host.name}
        for name, route in own.items():
            routes.setdefault(name, []).append(route)
    return routes


def steps(session: Session) -> list[str]:
    """Returns what a deploy would change at the gateways, even if it changed no service."""
    host = session.host.name
    changes = []
    for name, inspection in _running_gateways(session):
        wanted = registration.routable(
            session, host, name, registration.host_services(session, beside_gateway=name == host).replicas
        )
        registered = {route.id: route.replica.aliases for route in inspection.routes if route.host == host}
        lacks_uplink = host in inspection.since_poll and name not in session.facts.state.uplinks
        if registered != {replica.id_on(host): replica.aliases for replica in wanted} or lacks_uplink:
            changes.append(f"bring the routes of the gateway on {name} up to date")
        own = session.host.variables.rig_gateway if name == host else None
        if own and inspection.settings != gateway_plan.gateway_settings(own, session.probed):
            changes.append("give the gateway its new settings")
    return changes


def _running_gateways(session: Session) -> Iterator[tuple[str, Inspection]]:
    """Yields the gateways that run. Each is asked once in a task; a stopped one shows in its own host's status."""
    if not session.records() or session.new_root:
        return
    for name in session.lab.project.gateways:
        answer = session.lab.inspection(name, session.ask if name == session.host.name else None)
        if isinstance(answer, RigError):
            session.say.warn(f"The gateway on {name} could not be asked. {answer.cause}")
        elif answer.is_live:
            yield name, answer
