"""Plans an RPC worker, which offers its host's memory to a model on another host."""

from pathlib import PurePosixPath

from llamarig.planning.engine import supply
from llamarig.planning.probed import ProbedHost
from llamarig.planning.service import server, units
from llamarig.planning.service.planned import PlannedService, Request
from llamarig.protocol.spec import Kind, Launch, Spec

RPC_SERVERS = ("rpc-server", "ggml-rpc-server")


def rpc_servers(llama_server: str) -> list[str]:
    return [str(PurePosixPath(llama_server).with_name(name)) for name in RPC_SERVERS]


def plan_worker(request: Request, probed: ProbedHost) -> PlannedService:
    service, choice = request.service, request.choice
    settings = probed.host.variables.rig_rpc
    assert settings
    supplied = supply.locate_binary(choice, service, request.pins.engine, probed)
    if choice.engine.path:
        candidates = rpc_servers(choice.engine.path)
        server_path = next((path for path in candidates if path in probed.facts.paths), candidates[0])
        binary = probed.on_host(server_path)
        stamps = {binary: probed.facts.paths.get(server_path, "")}
    else:
        binary = rpc_servers(supplied.binary)[0]
        stamps = {}
    argv = [binary, "--host", settings.bind, "--port", str(service.port)]
    spec = Spec(
        service.name,
        settings.bind,
        service.port,
        Launch(choice.runtime, argv, server.gpu_environment(request) | supplied.env, stamps=stamps),
        backend=choice.backend,
        kind=Kind.RPC_WORKER,
        gate=service.gate,
        pins=request.pins,
        engine=choice.name,
        toolkit=str(supplied.toolkit or ""),
        artefacts=supplied.artefacts,
        inputs=service.inputs,
    )
    return PlannedService(units.with_unit(spec, probed), request, jobs=supplied.jobs, supplied=supplied)
