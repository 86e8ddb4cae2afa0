"""What the gateway knows: its settings, each host's services, and people's keys."""

from dataclasses import dataclass, field

FORMAT = 1  # the first release wrote no number
GATEWAY = "rig-gateway"
FOLDER = f"services/{GATEWAY}"
CONFIGURATION = f"{FOLDER}/haproxy.cfg"
ARGUMENTS = ["-W", "-db", "-f", CONFIGURATION]


@dataclass(frozen=True)
class Settings:
    bind: str
    port: int
    max_body_mib: int
    wait: float
    tls_files: list[str] = field(default_factory=list)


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


@dataclass(frozen=True)
class Key:
    sha256: str
    added: float


@dataclass
class Registry:
    settings: Settings | None = None
    hosts: dict[str, list[Replica]] = field(default_factory=dict)
    keys: dict[str, Key] = field(default_factory=dict)  # by person
    revoked: list[str] = field(default_factory=list)  # hashes, so that no backup brings them back
    format: int = FORMAT


@dataclass(frozen=True)
class GatewayChange:
    settings: Settings | None = None
    hosts: dict[str, list[Replica]] = field(default_factory=dict)
    forget: list[str] = field(default_factory=list)  # hosts
    add: dict[str, Key] = field(default_factory=dict)
    revoke: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class GatewayView:
    changed: bool
    contexts: dict[str, int | None]  # the smallest slot of each model that runs
    keys: dict[str, Key]
    requests: dict[str, int]
    refusing_late_system: list[str] = field(default_factory=list)  # models
    revoked: list[str] = field(default_factory=list)  # the people who had a key until this change
