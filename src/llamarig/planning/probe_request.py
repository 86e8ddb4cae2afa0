"""Lists what the probe should look at on a host, beyond what it always does."""

from llamarig.config.services import Host
from llamarig.planning.provision import containers, tools
from llamarig.planning.service import paths as own_paths
from llamarig.planning.service import rpc
from llamarig.protocol.facts import ProbeRequest
from llamarig.protocol.spec import Kind


def for_host(host: Host) -> ProbeRequest:
    packages = list(host.variables.rig_packages)
    if docker := _may_use_docker(host):
        packages.append(containers.DOCKER_CE_CLI)
    return ProbeRequest(
        paths=_paths(host), packages=packages, docker=docker, power=bool(host.variables.rig_power_limit)
    )


def _paths(host: Host) -> list[str]:
    services = host.services.values()
    paths = []
    for service in services:
        paths += [
            *own_paths.watched(service),
            *own_paths.folders_and_outputs(service),
            *own_paths.possible_paths(service),
        ]
    for service in services:
        for binary in [engine.path for engine in service.engines.values() if engine.path]:
            paths.append(binary)
            if service.kind is Kind.RPC_WORKER:
                paths += rpc.rpc_servers(binary)
    if any(engine.git for service in services for engine in service.engines.values()):
        paths += [tools.OPENSSL_HEADER, *tools.VULKAN_HEADERS]
    return list(dict.fromkeys(paths))


def _may_use_docker(host: Host) -> bool:
    services = host.services.values()
    if host.variables.rig_runtime == "compose" or any(service.runtime == "compose" for service in services):
        return True
    return any(engine.is_only_an_image for service in services for engine in service.engines.values())
