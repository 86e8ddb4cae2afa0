"""The port of a service whose entry names none. It is chosen once; the host and the lock file both remember it."""

import itertools

from llamarig.config.services import Service
from llamarig.planning import ownership
from llamarig.planning.probed import ProbedHost

FIRST_PORT = 18100  # clear of the ports that people pick, and below those that Linux gives to outgoing connections


def port_of(service: Service, probed: ProbedHost) -> int:
    return service.port or _assign_ports(probed)[service.name]


def _assign_ports(probed: ProbedHost) -> dict[str, int]:
    """Returns the port of each service that names none. A remembered port goes only to a service that names it."""
    host, facts = probed.host, probed.facts
    records = ownership.records_by_new_name(probed)
    remembered = probed.checkout.host_record.ports | {
        name: record.current.spec.port for name, record in records.items()
    }
    shares = host.named_ports
    in_use = {*shares, *remembered.values(), *(listener.port for listener in facts.listeners)}
    unused = (port for port in itertools.count(FIRST_PORT) if port not in in_use)

    chosen = {}
    for name, service in host.services.items():
        if service.port:
            continue
        port = remembered.get(name)
        if not port or (port in shares and not (service.share and shares[port] == service.share)):
            port = next(unused)
        chosen[name] = port
        shares[port] = service.share
    return chosen
