"""The gateway as a service, and the models that it routes to."""

from llamarig.config.hosts import Gateway
from llamarig.planning.probed import ProbedHost
from llamarig.planning.service import units
from llamarig.planning.service.planned import PlannedService
from llamarig.protocol.facts import ANY_ADDRESS, Facts
from llamarig.protocol.gateway import ARGUMENTS, GATEWAY, Replica, Settings
from llamarig.protocol.spec import Gate, Kind, Launch, RuntimeName, Spec
from llamarig.protocol.state import Record


def gateway_settings(gateway: Gateway, probed: ProbedHost) -> Settings:
    tls_files = [file for file in (gateway.tls.certificate, gateway.tls.key) if file] if gateway.tls else []
    return Settings(
        bind=gateway.bind or probed.host.default_bind,
        port=gateway.port,
        max_body_mib=gateway.max_body_mib,
        wait=gateway.wait,
        tls_files=tls_files,
    )


def plan_gateway(settings: Settings, probed: ProbedHost) -> PlannedService:
    facts = probed.facts
    runtime: RuntimeName = "systemd" if facts.systemd and probed.host.variables.rig_runtime != "process" else "process"
    argv = [facts.commands.get("haproxy", "/usr/sbin/haproxy"), *ARGUMENTS]
    spec = Spec(
        GATEWAY,
        settings.bind,
        settings.port,
        Launch(runtime, argv),
        kind=Kind.GATEWAY,
        tls=bool(settings.tls_files),
        gate=Gate("health"),
        engine="HAProxy",
    )
    return PlannedService(units.with_unit(spec, probed))


def replicas(facts: Facts, address: str, key: str, beside_gateway: bool) -> list[Replica]:
    """A host's models, as the gateway reaches them."""
    host_address = "127.0.0.1" if beside_gateway else address
    records = facts.state.services.values()
    return [_replica(record, host_address, key) for record in records if record.kind.serves_a_model]


def _replica(record: Record, host_address: str, key: str) -> Replica:
    spec = record.current.spec
    figures = record.current.figures
    return Replica(
        name=spec.name,
        address=host_address if spec.bind in ANY_ADDRESS else spec.bind,
        port=spec.port,
        key=key if spec.keyed else "",
        slots=figures.slots,
        context=figures.slot_context,
        stopped=record.stopped,
        prefix=spec.prefix,
        health=spec.health.path,
        tls=spec.tls,
        refuses_late_system=figures.refuses_late_system,
    )
