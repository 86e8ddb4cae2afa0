"""Checks the names by which a gateway's clients ask for models. The whole lab shares these names."""

import contextlib

from llamarig.common.errors import InputError, suggest
from llamarig.config.hosts import Variables
from llamarig.config.project import Project
from llamarig.config.services import Host


def check(project: Project) -> None:
    """Checks that each name means one model, and that each `default_model` is one of the names."""
    if not project.gateways:
        return
    hosts: dict[str, Variables] = {}
    for name in project.inventory.hosts:
        with contextlib.suppress(InputError):  # it is reported when that host's turn comes
            hosts[name] = project.variables(name)
    entries = [(host, name, entry) for host in hosts for name, entry in hosts[host].rig_services.items()]
    service_of = {name: name for _, name, _ in entries}
    for host, name, entry in entries:
        for alias in entry.aliases or ():
            if (other := service_of.setdefault(alias, name)) != name:
                raise InputError(
                    f"'{alias}' is an alias of {name} on {host}, and also a name of {other}.",
                    "A name must mean one model. Take it from one of them.",
                )
    has_read_all = len(hosts) == len(project.inventory.hosts)
    for host, variables in hosts.items():
        default = variables.rig_gateway.default_model if variables.rig_gateway else None
        if default and default not in service_of and has_read_all:
            raise InputError(f"The default_model of {host}, '{default}', is no service.", suggest(default, service_of))


def missing_gateway_error(project: Project, host: Host) -> InputError | None:
    on_demand = [name for name, service in host.services.items() if service.demand]
    if project.gateways or not on_demand:
        return None
    return InputError(
        f"A gateway is needed to load {', '.join(on_demand)} on demand, and no host has one.",
        f"Give {host.name}, or a host that is always on, `rig_gateway: {{port: 8000}}`.",
    )
