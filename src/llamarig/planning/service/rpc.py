"""An RPC worker: it lends a host's memory to a model on another."""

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
    listening = probed.host.variables.rig_rpc
    assert listening
    supplied = supply.locate_binary(choice, service, request.pins.engine, probed)
    if choice.engine.path:
        beside = rpc_servers(choice.engine.path)
        own = next((path for path in beside if path in probed.facts.paths), beside[0])
        binary = probed.on_host(own)
        stamps = {binary: probed.facts.paths.get(own, "")}
    else:
        binary = rpc_servers(supplied.binary)[0]
        stamps = {}
    argv = [binary, "--host", listening.bind, "--port", str(service.port)]
    spec = Spec(
        service.name,
        listening.bind,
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
