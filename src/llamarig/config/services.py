"""A host and its services, with roles merged in and checked as a whole."""

import dataclasses
import ipaddress
from dataclasses import dataclass, field

from llamarig.config.engines import Engine
from llamarig.config.flags import Args
from llamarig.config.hosts import Variables
from llamarig.config.models import ModelRef
from llamarig.errors import InputError, suggest
from llamarig.host.records import wire
from llamarig.host.records.spec import Backend, Gate, Health, RuntimeName

GATEWAY = "rig-gateway"


@dataclass(frozen=True)
class Service:
    name: str
    port: int
    engines: dict[str, Engine]  # by the name to show, in order of preference
    where: str = ""
    models: dict[str, ModelRef] = field(default_factory=dict)
    args: Args = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict, repr=False)
    files: dict[str, str] = field(default_factory=dict)  # shipped with the role: flag -> text
    health: Health = field(default_factory=Health)
    gate: Gate = field(default_factory=Gate)
    gpus: list[int] | None = None
    backend: Backend | None = None
    runtime: RuntimeName | None = None
    command: list[str] | None = None
    key_env: str = ""
    allow: list[str] = field(default_factory=list)
    share: str = ""
    rpc: list[str] = field(default_factory=list)

    @property
    def inputs(self) -> str:
        """Changes when the user changes what is to run."""
        sources = {"git", "ref", "cmake", "cuda", "image", "archive", "conda", "path"}
        engines = [engine.model_dump(include=sources) for engine in self.engines.values()]
        return wire.digest(engines, dataclasses.replace(self, engines={}, where="", health=Health(), gate=Gate()))


@dataclass(frozen=True)
class Host:
    name: str
    variables: Variables
    services: dict[str, Service]

    @property
    def is_local(self) -> bool:
        return self.variables.ansible_connection == "local"

    @property
    def bind(self) -> str:
        return self.variables.rig_bind or ("127.0.0.1" if self.is_local else "0.0.0.0")

    @property
    def keyed(self) -> bool:
        wanted = self.variables.rig_api_key
        return not ipaddress.ip_address(self.bind).is_loopback if wanted is None else wanted

    def service(self, name: str) -> Service:
        if name not in self.services:
            raise InputError(f"{self.name} has no service '{name}'.", suggest(name, self.services))
        return self.services[name]

    def check_ports(self) -> None:
        """Alternatives never run together, so they may share one."""
        variables = self.variables
        others = {"rig_gateway": variables.rig_gateway, "rig_metrics": variables.rig_metrics}
        taken = {setting.port: (name, "") for name, setting in others.items() if setting}
        for service in self.services.values():
            other, share = taken.setdefault(service.port, (service.name, service.share))
            if other != service.name and not (share and share == service.share):
                raise InputError(
                    f"{service.where}: {service.name} and {other} both use port {service.port} on {self.name}.",
                    "Give one of them another port.",
                )
