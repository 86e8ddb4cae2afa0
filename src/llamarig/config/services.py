"""A host and its services, with roles merged in and checked as a whole."""

import dataclasses
import functools
import ipaddress
from dataclasses import dataclass, field

from llamarig.common.errors import InputError, suggest
from llamarig.config import inputs
from llamarig.config.coverage import Coverage
from llamarig.config.engines import Engine
from llamarig.config.flags import Args
from llamarig.config.hosts import Passwords, Variables
from llamarig.config.models import ModelRef
from llamarig.protocol.names import GATEWAY
from llamarig.protocol.spec import WORKER_PREFIX, Backend, Demand, Gate, Health, Kind, OwnCheck, RuntimeName, Spec

# The digest of a service's inputs leaves out these fields, and takes only these keys of its engines.
NOT_INPUTS = {"where", "secret_names", "health", "gate", "own_check", "aliases", "demand"}
ENGINE_SOURCE = {"git", "ref", "cmake", "cuda", "image", "archive", "conda", "path"}


def worker_name(host: str, service: str) -> str:
    return f"{WORKER_PREFIX}{host}:{service}"


@dataclass(frozen=True)
class Service:
    name: str
    port: int  # 0 where it is left to llamarig
    engines: dict[str, Engine]  # by the name to show, in order of preference
    where: str = ""
    models: dict[str, ModelRef] = field(default_factory=dict)
    args: Args = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict, repr=False)
    secret_names: frozenset[str] = frozenset()  # the names in `env` that are secret whatever they are called
    files: dict[str, str] = field(default_factory=dict)  # shipped with the role: flag -> text
    health: Health = field(default_factory=Health)
    gate: Gate = field(default_factory=Gate)
    own_check: OwnCheck | None = None
    gpus: list[int] | None = None
    backend: Backend | None = None
    runtime: RuntimeName | None = None
    command: list[str] | None = None
    key_env: str = ""
    allow: list[str] = field(default_factory=list)
    share: str = ""
    aliases: list[str] = field(default_factory=list)
    demand: Demand | None = None
    keep_cache: bool = False
    rpc: dict[str, str] = field(default_factory=dict)  # its workers: host -> address:port
    # An RPC worker's client: its host and service. The field's name is part of the digests that hosts store.
    lent_to: tuple[str, str] | None = None

    @property
    def kind(self) -> Kind:
        if self.lent_to:
            return Kind.RPC_WORKER
        return Kind.MODEL if self.command is None else Kind.OTHER_IMAGE

    @property
    def uses_rpc(self) -> bool:
        return bool(self.rpc) or self.kind is Kind.RPC_WORKER

    @functools.cached_property
    def inputs(self) -> str:
        """A digest that changes when the user changes what is to run."""
        engines = [engine.model_dump(include=ENGINE_SOURCE, exclude_defaults=True) for engine in self.engines.values()]
        entry = inputs.without_defaults(dataclasses.replace(self, engines={}))
        return inputs.digest(engines, {key: value for key, value in entry.items() if key not in NOT_INPUTS})


@dataclass(frozen=True)
class Host:
    name: str
    variables: Variables
    services: dict[str, Service]
    coverage: Coverage = field(default_factory=Coverage)
    passwords: Passwords = field(default_factory=Passwords, compare=False, repr=False)
    # The services and variables that an emergency task goes without, each with what is wrong with it.
    unreadable: dict[str, InputError] = field(default_factory=dict, compare=False)

    @property
    def is_local(self) -> bool:
        return self.variables.ansible_connection == "local"

    @property
    def bind(self) -> str:
        return self.variables.rig_bind or self.default_bind

    @property
    def default_bind(self) -> str:
        return "127.0.0.1" if self.is_local else "0.0.0.0"

    @property
    def keyed(self) -> bool:
        if self.variables.rig_api_key is not None:
            return self.variables.rig_api_key
        return not ipaddress.ip_address(self.bind).is_loopback

    @property
    def names(self) -> list[str]:
        """The names of all services that are to run here, with the gateway and those that could not be read."""
        names = [*self.services, *(name for name in self.unreadable if name not in Variables.model_fields)]
        if self.variables.rig_gateway or "rig_gateway" in self.unreadable:
            names.append(GATEWAY)
        return names

    @property
    def ssh_options(self) -> list[str]:
        return self.variables.ssh_options(self.name)

    @property
    def connection_vars(self) -> dict[str, str]:
        return self.variables.connection_vars

    def has_same_access(self, spec: Spec) -> bool:
        """Returns whether the spec has this host's bind address, and its need for a key."""
        return (spec.bind, spec.keyed) == (self.bind, self.keyed)

    @property
    def named_ports(self) -> dict[int, str]:
        """The ports that the inventory names, each with the share of the service that has it."""
        settings = (self.variables.rig_gateway, self.variables.rig_metrics)
        host_ports = {setting.port: "" for setting in settings if setting}
        return host_ports | {service.port: service.share for service in self.services.values() if service.port}

    def service(self, name: str) -> Service:
        if name not in self.services:
            raise InputError(f"{self.name} has no service '{name}'.", suggest(name, self.services))
        return self.services[name]

    def check_shares(self) -> None:
        """Checks that all or none of a share load on demand. An always-loaded model would never make way."""
        first: dict[str, Service] = {}
        for service in self.services.values():
            other = first.setdefault(service.share, service)
            if service.share and bool(other.demand) != bool(service.demand):
                raise InputError(
                    f"{service.where}: {service.name} has the share of {other.name}, and only one loads on demand.",
                    "Give all of a share the same `load`.",
                )

    def check_ports(self) -> None:
        """Checks that no port is used twice, except by alternatives, which never run together."""
        gateway, metrics = self.variables.rig_gateway, self.variables.rig_metrics
        if gateway and metrics and gateway.port == metrics.port:
            raise InputError(
                f"rig_gateway and rig_metrics both use port {gateway.port} on {self.name}.",
                "Give one of them another port.",
            )
        others = {"rig_gateway": gateway, "rig_metrics": metrics}
        taken = {setting.port: (name, "") for name, setting in others.items() if setting}
        for service in self.services.values():
            other, share = taken.setdefault(service.port, (service.name, service.share))
            is_alternative = service.share and service.share == share
            if service.port and other != service.name and not is_alternative:
                raise InputError(
                    f"{service.where}: {service.name} and {other} both use port {service.port} on {self.name}.",
                    "Give one of them another port.",
                )
