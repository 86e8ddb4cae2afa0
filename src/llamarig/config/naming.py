"""The names by which a gateway's clients ask for models. They are the whole lab's."""

import contextlib

from llamarig.common.errors import InputError, suggest
from llamarig.config.hosts import Variables
from llamarig.config.project import Project
from llamarig.config.services import Host


def check(project: Project) -> None:
    """Each name must mean one model, and each `default_model` must be among them."""
    if not project.gateways:
        return
    hosts: dict[str, Variables] = {}
    for name in project.inventory.hosts:
        with contextlib.suppress(InputError):  # it is reported when that host's turn comes
            hosts[name] = project.variables(name)
    entries = [(host, name, entry) for host, each in hosts.items() for name, entry in each.rig_services.items()]
    meanings = {name: name for _, name, _ in entries}
    for host, name, entry in entries:
        for alias in entry.aliases or ():
            if (other := meanings.setdefault(alias, name)) != name:
                raise InputError(
                    f"'{alias}' is an alias of {name} on {host}, and also a name of {other}.",
                    "A name must mean one model. Take it from one of them.",
                )
    has_read_all = len(hosts) == len(project.inventory.hosts)
    for host, each in hosts.items():
        default = each.rig_gateway.default_model if each.rig_gateway else None
        if default and default not in meanings and has_read_all:
            raise InputError(f"The default_model of {host}, '{default}', is no service.", suggest(default, meanings))


def lack_of_gateway(project: Project, host: Host) -> InputError | None:
    on_demand = [name for name, service in host.services.items() if service.demand]
    if project.gateways or not on_demand:
        return None
    return InputError(
        f"A gateway is needed to load {', '.join(on_demand)} on demand, and no host has one.",
        f"Give {host.name}, or a host that is always on, `rig_gateway: {{port: 8000}}`.",
    )
