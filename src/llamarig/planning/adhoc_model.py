"""A model that is in no inventory, as `fit --model` and `try` see it on a host."""

import dataclasses
import itertools

import yaml

from llamarig.config.services import Host, Service
from llamarig.protocol.facts import Facts
from llamarig.protocol.reports.measure import QuantFit
from llamarig.protocol.spec import RuntimeName, Spec
from llamarig.protocol.state import State

USEFUL_CONTEXT = 8192
FIRST_PORT = 18200  # above those that services are given


def host_of(service: Service, host: Host) -> Host:
    """Returns a copy of the host that runs only this service."""
    variables = host.variables.model_copy(update={"rig_gateway": None, "rig_metrics": None})
    return Host(host.name, variables, {service.name: service}, passwords=host.passwords)


def with_free_memory_only(facts: Facts) -> Facts:
    """Returns the facts of a host with no services, and with only the memory that this host has free now."""
    return dataclasses.replace(
        facts, state=State(), services={}, other_rigs={}, foreign=[], total_mib=facts.available_mib or facts.total_mib
    )


def port_for(host: Host, facts: Facts) -> int:
    """Returns a port that is not in use, and that no service will want back."""
    taken = {*host.named_ports, *(listener.port for listener in facts.listeners)}
    taken |= {record.current.spec.port for record in facts.state.services.values()}
    return next(port for port in itertools.count(FIRST_PORT) if port not in taken)


def as_temporary(service: Service, host: Host) -> Service:
    """Returns the service without anything that would outlive it or wait for a request. It gets no unit."""
    wants_an_image = (service.runtime or host.variables.rig_runtime) == "compose"
    has_only_images = all(engine.is_only_an_image for engine in service.engines.values())
    runtime: RuntimeName = "compose" if wants_an_image or has_only_images else "process"
    return dataclasses.replace(service, runtime=runtime, demand=None, keep_cache=False, own_check=None)


def without_restarts(spec: Spec) -> Spec:
    """Turns off a container's restart policy, or Docker would start it again at the next boot."""
    if spec.launch.runtime != "compose":
        return spec
    document = yaml.safe_load(spec.launch.definition)
    document["services"]["server"]["restart"] = "no"
    definition = yaml.safe_dump(document, sort_keys=False, width=10**6)
    return dataclasses.replace(spec, launch=dataclasses.replace(spec.launch, definition=definition))


def best_quant(quants: dict[str, QuantFit]) -> str | None:
    """Returns the largest quant with a useful context, or else the one with most. F32 is no better than 16 bits."""
    fitting = [name for name, fit in quants.items() if fit.max_ctx]

    def rank(name: str) -> tuple[int, bool, int]:
        return min(quants[name].max_ctx or 0, USEFUL_CONTEXT), not name.endswith(":F32"), quants[name].size_mib or 0

    return max(fitting, key=rank, default=None)
