"""The services that serve no model themselves: the gateway, and RPC workers."""

from pathlib import PurePosixPath

from llamarig.config.hosts import Gateway
from llamarig.planning.engine import supply
from llamarig.planning.probed import Situation
from llamarig.planning.service import server
from llamarig.planning.service.server import Draft, Request
from llamarig.protocol.facts import ANY_ADDRESS, Facts
from llamarig.protocol.gateway import ARGUMENTS, GATEWAY, Replica, Settings
from llamarig.protocol.spec import Gate, Launch, RuntimeName, Spec

RPC_SERVERS = ("rpc-server", "ggml-rpc-server")


def gateway_settings(gateway: Gateway, situation: Situation) -> Settings:
    tls_files = list(filter(None, (gateway.tls.certificate, gateway.tls.key))) if gateway.tls else []
    bind = gateway.bind or ("127.0.0.1" if situation.host.is_local else "0.0.0.0")
    return Settings(bind, gateway.port, gateway.max_body_mib, gateway.wait, tls_files)


def gateway(settings: Settings, situation: Situation) -> Draft:
    facts = situation.facts
    runtime: RuntimeName = (
        "systemd" if facts.systemd and situation.host.variables.rig_runtime != "process" else "process"
    )
    argv = [facts.commands.get("haproxy", "/usr/sbin/haproxy"), *ARGUMENTS]
    spec = Spec(
        GATEWAY,
        settings.bind,
        settings.port,
        Launch(runtime, argv),
        llama=False,
        tls=bool(settings.tls_files),
        gate=Gate("health"),
        engine="HAProxy",
    )
    return Draft(server.with_unit(spec, situation))


def replicas(facts: Facts, address: str, key: str, beside_gateway: bool) -> list[Replica]:
    """A host's models, as the gateway reaches them."""
    found = []
    for record in facts.state.services.values():
        spec, figures = record.current.spec, record.current.figures
        at = spec.bind if spec.bind not in ANY_ADDRESS else "127.0.0.1" if beside_gateway else address
        if spec.name != GATEWAY and spec.gate.kind != "port":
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


def rpc_servers(llama_server: str) -> list[str]:
    return [str(PurePosixPath(llama_server).with_name(name)) for name in RPC_SERVERS]


def worker(request: Request, situation: Situation) -> Draft:
    service, choice, rpc = request.service, request.choice, situation.host.variables.rig_rpc
    assert rpc
    supplied, stamps = supply.of(choice, service, request.pins.engine, situation), {}
    binary = rpc_servers(supplied.binary)[0]
    if choice.engine.path:
        own = max(rpc_servers(choice.engine.path), key=lambda path: path in situation.facts.paths)
        binary = situation.on_host(own)
        stamps = {binary: situation.facts.paths.get(own, "")}
    argv = [binary, "--host", rpc.bind, "--port", str(service.port)]
    spec = Spec(
        service.name,
        rpc.bind,
        service.port,
        Launch(choice.runtime, argv, server.gpu_environment(request) | supplied.env, stamps=stamps),
        backend=choice.backend,
        llama=False,
        gate=service.gate,
        pins=request.pins,
        engine=choice.name,
        toolkit=str(supplied.toolkit or ""),
        artefacts=supplied.artefacts,
        inputs=service.inputs,
    )
    return Draft(server.with_unit(spec, situation), request, supplied.jobs, supplied)
