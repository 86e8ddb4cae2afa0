"""Asks the running gateway, on its own port, whether a client of each replica would be answered."""

import dataclasses
import http.client
import json
import time
from dataclasses import dataclass

from llamarig.agent.gateway import addresses, registries
from llamarig.agent.store.rig import Rig
from llamarig.agent.uplink import report
from llamarig.common import wire
from llamarig.common.background import Background
from llamarig.protocol.gateway import GATEWAY, Inspection, Registry, Replica, ReplicaState, Route, Uplink
from llamarig.protocol.spec import Spec

SETTLE_SECONDS = 1.2

# By HAProxy's name for the outcome of a health check.
CHECK_FAILURES = {
    "L4CON": "the connection is refused",
    "L4TOUT": "the connection times out",
    "L6RSP": "the TLS handshake fails",
    "L6TOUT": "the TLS handshake times out",
    "L7TOUT": "it does not answer",
    "L7RSP": "another model or program answers there",
}


@dataclass(frozen=True)
class Seen:
    """One entry of /rig/replicas."""

    state: ReplicaState
    check: str
    code: int
    context: int
    since_poll: float | None
    requests: int = 0
    waiting: int = 0


def inspect(rig: Rig) -> Inspection:
    """It looks twice at a trouble, since a health check or a report may just be on its way."""
    found = look(rig, tries_each=True)
    if found.problems() or found.silent_hosts() or any(_may_lag(route) for route in found.routes):
        time.sleep(SETTLE_SECONDS)
        return look(rig, tries_each=True)
    return found


def _may_lag(route: Route) -> bool:
    return route.state == "stopped" and not route.replica.stopped


def look(rig: Rig, tries_each: bool) -> Inspection:
    """Without trying each replica it finds no problem, and asks no server."""
    spec = rig.state().serving(GATEWAY)
    if not spec:
        return Inspection()
    registry = registries.read(rig)
    enrolled = registry.enrolled()
    status, text = _get(spec, registry, "/rig/replicas")
    if status != 200:
        return Inspection(registry.settings, [_as_enrolled(host, replica) for host, replica in enrolled])
    seen = wire.loads(dict[str, Seen], text)

    def route(host: str, replica: Replica) -> Route:
        found = seen.get(replica.id_on(host), Seen("loading", "", 0, 0, None))  # a reload is about to bring it
        shown = dataclasses.replace(replica, key="", context=found.context or replica.context)
        problem = _problem(spec, registry, host, replica, found) if tries_each else ""
        return Route(replica.id_on(host), host, shown, found.state, problem, found.requests, found.waiting)

    asked = [Background(route, host, replica) for host, replica in enrolled]
    routes = [each.result() for each in asked]
    polls = {each.host: seen[each.id].since_poll for each in routes if each.host in registry.tokens and each.id in seen}
    return Inspection(registry.settings, routes, polls, is_live=True)


def _as_enrolled(host: str, replica: Replica) -> Route:
    state: ReplicaState = "stopped" if replica.stopped else "serving"
    return Route(replica.id_on(host), host, dataclasses.replace(replica, key=""), state)


def _problem(spec: Spec, registry: Registry, host: str, replica: Replica, seen: Seen) -> str:
    if seen.state == "down" and not addresses.ip_of(replica.address, registry):
        return f"the name {replica.address} does not resolve there"
    where = f"at {replica.address}, port {replica.port},"
    if seen.state == "down":
        return f"{where} {CHECK_FAILURES.get(seen.check) or _refusal(seen.code)}"
    if seen.state != "serving":
        return ""
    status, text = _get(spec, registry, f"/rig/try?{replica.id_on(host)}")
    if status == 0:
        return f"{where} it does not answer"
    if status == 401 or (replica.llama and status != 200):
        return f"{where} {_refusal(status)}"
    if replica.llama and json.dumps(replica.name) not in text:
        return f"{where} {CHECK_FAILURES['L7RSP']}"
    return ""


def _refusal(status: int) -> str:
    return "it refuses the gateway's key" if status == 401 else f"it answers with HTTP {status}"


def _get(spec: Spec, registry: Registry, path: str) -> tuple[int, str]:
    """The status is 0 where there was no answer."""
    try:
        return report.request(Uplink(spec.bind, spec.port, spec.tls, registry.inspector), path)
    except (OSError, http.client.HTTPException):
        return 0, ""
