"""What the probe should look at, beyond what it always does."""

from llamarig.config.services import Host
from llamarig.planning import provision
from llamarig.planning.service import paths as own_paths
from llamarig.planning.service import rpc
from llamarig.protocol.facts import Questions
from llamarig.protocol.spec import EDITION, Kind


def about(host: Host) -> Questions:
    variables, services = host.variables, host.services.values()
    engines = [(service, engine) for service in services for engine in service.engines.values()]
    paths = []
    for service in services:
        paths += [*own_paths.watched(service, EDITION), *own_paths.others(service), *own_paths.possible(service)]
    for service, engine in engines:
        paths += (
            [engine.path, *(rpc.rpc_servers(engine.path) if service.kind is Kind.RPC_WORKER else ())]
            if engine.path
            else []
        )
    if any(engine.git for _, engine in engines):
        paths.append(provision.OPENSSL_HEADER)
    packages = [*variables.rig_packages, *["libssl-dev"] * any("ssl-cert-file" in each.args for each in services)]
    packages += provision.VULKAN * ("vulkan" in (variables.rig_backend, *(each.backend for each in services)))
    runtimes = (variables.rig_runtime, *(service.runtime for service in services))
    docker = "compose" in runtimes or any(engine.source in ("image", "") for _, engine in engines)
    return Questions(list(dict.fromkeys(paths)), packages, docker)
