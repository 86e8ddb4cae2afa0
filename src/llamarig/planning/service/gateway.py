"""The gateway as a service, and the models that it routes to."""

import dataclasses
import ipaddress
from collections.abc import Sequence

from llamarig import __version__
from llamarig.config.hosts import Gateway
from llamarig.planning.probed import ProbedHost
from llamarig.planning.service import units
from llamarig.planning.service.planned import PlannedService
from llamarig.protocol.facts import ANY_ADDRESS, Facts
from llamarig.protocol.gateway import Replica, Settings
from llamarig.protocol.names import GATEWAY
from llamarig.protocol.spec import Gate, Health, Kind, Launch, RuntimeName, Spec
from llamarig.protocol.state import Figures, Generation

LOOPBACK = "127.0.0.1"
HEALTH = Health(interval=1, hang_after=5, stuck_after=30, load_timeout=600)  # all clients wait while it is frozen


def gateway_settings(gateway: Gateway, probed: ProbedHost) -> Settings:
    """Returns the inventory's settings as the gateway takes them. Each key goes to the field of its name."""
    tls_files = [file for file in (gateway.tls.certificate, gateway.tls.key) if file] if gateway.tls else []
    shared_keys = {field.name for field in dataclasses.fields(Settings)} & Gateway.model_fields.keys()
    return dataclasses.replace(
        Settings(**{key: getattr(gateway, key) for key in shared_keys}),
        bind=gateway.bind or probed.host.default_bind,
        tls_files=tls_files,
        default_model=gateway.default_model or "",
    )


def plan_gateway(settings: Settings, probed: ProbedHost) -> PlannedService:
    runtime: RuntimeName = "process"
    if probed.facts.systemd and probed.host.variables.rig_runtime != "process":
        runtime = "systemd"
    return PlannedService(gateway_spec(settings.bind, settings.port, bool(settings.tls_files), runtime, probed))


def gateway_spec(bind: str, port: int, tls: bool, runtime: RuntimeName, probed: ProbedHost) -> Spec:
    """Returns the gateway's spec. It names this release's agent, so a deploy after an upgrade replaces it."""
    facts = probed.facts
    agent = probed.under_root(f"agent/{facts.agent_digest}")
    argv = [facts.python or "python3", "-I", agent, "gateway", "--host", bind, "--port", str(port)]
    spec = Spec(
        GATEWAY,
        bind,
        port,
        Launch(runtime, [*argv, "--tls"] if tls else argv),
        kind=Kind.GATEWAY,
        tls=tls,
        health=HEALTH,
        gate=Gate("health"),
        engine=f"llamarig {__version__}",
    )
    return units.with_unit(spec, probed)


def replicas(facts: Facts, coming: Sequence[Spec], address: str, key: str) -> list[Replica]:
    """Returns a host's replicas, current and about to be activated. The gateway reaches the host at `address`."""
    records = facts.state.services
    routes = [
        _replica(record.current, record.stopped, address, key)
        for record in records.values()
        if record.kind.serves_a_model
    ]
    for spec in coming:
        if spec.kind.serves_a_model:
            record = records.get(spec.name)
            current = record.current if record else Generation(0, 0, "", "", spec, Figures())
            routes.append(_replica(dataclasses.replace(current, spec=spec), not record or record.stopped, address, key))
    certs = {name: status.certificate for name, status in facts.services.items()}
    routes = [
        dataclasses.replace(route, certificate=certs.get(route.name, "")) if route.tls else route for route in routes
    ]
    return list({replica.id_on(""): replica for replica in routes}.values())


def reached_at(spec: Spec, host_address: str) -> str:
    return host_address if spec.bind in ANY_ADDRESS else spec.bind


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address.strip("[]")).is_loopback
    except ValueError:
        return address == "localhost"


def _replica(generation: Generation, stopped: bool, host_address: str, key: str) -> Replica:
    spec, figures = generation.spec, generation.figures
    return Replica(
        name=spec.name,
        address=reached_at(spec, host_address),
        port=spec.port,
        key=key if spec.keyed else "",
        slots=figures.slots,
        context=generation.context,
        stopped=stopped,
        prefix=spec.prefix,
        health=spec.health.path,
        tls=spec.tls,
        refuses_late_system=figures.refuses_late_system,
        llama=spec.kind is Kind.MODEL,
        aliases=spec.aliases,
        task=spec.gate.kind,
        takes_images=generation.takes_images,
        shared_context=generation.shared_context,
    )
