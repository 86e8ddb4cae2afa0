"""The gateway as a service, and the models that it routes to."""

from llamarig.config.hosts import Gateway
from llamarig.planning.probed import ProbedHost
from llamarig.planning.service import units
from llamarig.planning.service.planned import PlannedService
from llamarig.protocol.facts import ANY_ADDRESS, Facts
from llamarig.protocol.gateway import ARGUMENTS, GATEWAY, Replica, Settings
from llamarig.protocol.spec import Gate, Kind, Launch, RuntimeName, Spec


def gateway_settings(gateway: Gateway, probed: ProbedHost) -> Settings:
    tls_files = list(filter(None, (gateway.tls.certificate, gateway.tls.key))) if gateway.tls else []
    bind = gateway.bind or ("127.0.0.1" if probed.host.is_local else "0.0.0.0")
    return Settings(bind, gateway.port, gateway.max_body_mib, gateway.wait, tls_files)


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
    found = []
    for record in facts.state.services.values():
        spec, figures = record.current.spec, record.current.figures
        at = spec.bind if spec.bind not in ANY_ADDRESS else "127.0.0.1" if beside_gateway else address
        if spec.kind.serves_a_model:
            sizes = (figures.slots, figures.slot_context)
            found.append(
                Replica(
                    spec.name,
                    at,
                    spec.port,
                    key * spec.keyed,
                    *sizes,
                    record.stopped,
                    spec.prefix,
                    spec.health.path,
                    spec.tls,
                    figures.refuses_late_system,
                )
            )
    return found
