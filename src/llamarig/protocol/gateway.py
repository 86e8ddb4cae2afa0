"""What the gateway knows: its settings, each host's services, and people's keys."""

from dataclasses import dataclass, field
from typing import Any

from llamarig.common import wire
from llamarig.protocol.access import Key, Keyring, Limits
from llamarig.protocol.service_state import ServiceState

FORMAT = 2
SILENT_SECONDS = 5  # without a poll, after which a host is silent
# llamarig's own parts ask for this name in the TLS handshake, and get the certificate that the controller made.
PRIVATE_NAME = "gateway.llamarig.invalid"


@dataclass(frozen=True)
class Settings:
    bind: str
    port: int
    max_body_mib: int
    wait: float
    tls_files: list[str] = field(default_factory=list)
    default_model: str = ""
    max_connections: int = 1024
    max_waiting: int = 256
    body_memory_mib: int = 256
    alert_after: float = 60


@dataclass(frozen=True)
class SharedContext:
    """The one context on which all slots of a server draw."""

    tokens: int
    usual_answer: int | None = None  # tokens to keep free for a request that sets no limit; None for all that is left


@dataclass(frozen=True)
class Replica:
    name: str
    address: str
    port: int
    key: str = field(default="", repr=False)
    slots: int | None = None
    context: int | None = None
    stopped: bool = False
    prefix: str = ""
    health: str = "/health"
    tls: bool = False
    refuses_late_system: bool = False
    llama: bool = True  # another image may not list its model under the service's name
    aliases: list[str] = field(default_factory=list)
    task: str = "chat"  # the kind of its gate
    takes_images: bool = False
    shared_context: SharedContext | None = None
    certificate: str = ""  # the SHA-256 of the one that it shows, where it has `tls`

    def id_on(self, host: str) -> str:
        """Returns the replica's ID. While a service moves to another port or key, it is registered under two IDs."""
        return wire.digest(host, self.name, self.address, self.port, self.key, self.prefix, self.tls)


@dataclass(frozen=True)
class Identity:
    """The certificate by which hosts know the gateway."""

    pem: str = field(repr=False)  # with its key
    sha256: str


@dataclass
class Registry:
    settings: Settings | None = None
    hosts: dict[str, list[Replica]] = field(default_factory=dict)
    people: Keyring = field(default_factory=Keyring)
    format: int = FORMAT
    tokens: dict[str, str] = field(default_factory=dict, repr=False)  # of the hosts that report
    inspector: str = field(default="", repr=False)  # the token of `status` and of this host's watchdog
    identity: Identity | None = None
    tls_pem: str = field(default="", repr=False)  # the last good contents of `settings.tls_files`

    def registered(self) -> list[tuple[str, Replica]]:
        """Returns each replica, with its host."""
        return [(host, replica) for host, replicas in self.hosts.items() for replica in replicas]

    def names(self) -> dict[str, str]:
        """Returns each name that a request may give, with its model. A model's own name outranks another's alias."""
        replicas = [replica for _, replica in self.registered()]
        aliases = {alias: replica.name for replica in replicas for alias in replica.aliases}
        return aliases | {replica.name: replica.name for replica in replicas}


@dataclass(frozen=True)
class Uplink:
    """How a host reports to one gateway."""

    address: str  # empty where the gateway is on another machine's loopback
    port: int
    token: str = field(repr=False)
    alert_after: float = 60
    certificate: str = ""  # its SHA-256; empty for HAProxy
    tls: bool = False  # only for HAProxy


@dataclass(frozen=True)
class Activity:
    """The requests for one service, as a gateway reports them to its host."""

    requests: int = 0  # in progress
    quiet: float | None = None  # the seconds since it had work; None where it has had none
    waited_for: bool = False  # a request waits for it to be loaded

    @property
    def is_busy(self) -> bool:
        return self.waited_for or (self.quiet == 0 and self.requests > 0)


@dataclass(frozen=True)
class Registration:
    """What one host registers with a gateway."""

    replicas: list[Replica]
    reports: bool = False  # whether it can reach the gateway to send reports
    on_former_keys: list[str] = field(default_factory=list)  # services that have not restarted since the key changed
    renamed: dict[str, str] = field(default_factory=dict)  # each service with its former name


@dataclass(frozen=True)
class HashedKey:
    sha256: str
    limits: Limits = field(default_factory=Limits)


@dataclass(frozen=True)
class GatewayChange:
    settings: Settings | None = None
    identity: Identity | None = None  # it counts only where the gateway has none
    hosts: dict[str, Registration] = field(default_factory=dict)
    forget: list[str] = field(default_factory=list)  # hosts
    other_keys: Keyring = field(default_factory=Keyring)  # another copy of the keys' history, which is merged first
    revoke: list[str] = field(default_factory=list)  # these three are by person, and are done in this order
    add: dict[str, HashedKey] = field(default_factory=dict)
    limit: dict[str, dict[str, Any]] = field(default_factory=dict)  # only the limits that are to be set


@dataclass(frozen=True)
class GatewayView:
    changed: bool
    people: Keyring
    requests: dict[str, int]
    names: list[str] = field(default_factory=list)  # of all models, and their aliases
    revoked: list[str] = field(default_factory=list)  # the people who had a key until this change
    tokens: dict[str, str] = field(default_factory=dict, repr=False)  # of the hosts that report
    alert_after: float = 60
    certificate: str = ""  # the SHA-256 of its identity
    hosts: list[str] = field(default_factory=list)  # all that it routes to

    @property
    def keys(self) -> dict[str, Key]:
        return self.people.live()


@dataclass(frozen=True)
class Route:
    """One replica, as the running gateway sees it."""

    id: str
    host: str
    replica: Replica  # without its key, and with the figures that its host last gave
    state: ServiceState
    problem: str = ""  # why a client would not be answered, where its host does not know of that
    requests: int = 0  # that it has taken
    waiting: int = 0  # for any replica of its model


@dataclass(frozen=True)
class Inspection:
    settings: Settings | None = None
    routes: list[Route] = field(default_factory=list)
    since_poll: dict[str, float | None] = field(default_factory=dict)  # seconds, for each host that is to report
    is_live: bool = False  # if false, the gateway did not answer, and the routes are from the registry
    hosts_off: list[str] = field(default_factory=list)  # they neither report nor take a connection

    def silent_hosts(self) -> list[str]:
        return [host for host, seconds in self.since_poll.items() if seconds is None or seconds >= SILENT_SECONDS]

    def problems(self) -> dict[tuple[str, str], str]:
        """Returns each problem by host and service. A service with two routes has none if either works."""
        working = {(route.host, route.replica.name) for route in self.routes if not route.problem}
        problems = {(route.host, route.replica.name): route.problem for route in self.routes}
        return {service: problem for service, problem in problems.items() if service not in working}
