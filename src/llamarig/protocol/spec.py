"""Everything that the host needs to run, check and watch one service without a controller."""

import enum
import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from llamarig.protocol import secrets, unitfile
from llamarig.protocol.pins import Pins

STOP_GRACE_SECONDS = 5  # between TERM and KILL; a hung server ignores TERM

WORKER_PREFIX = "rpc:"  # of the name of an RPC worker
TRYOUT_PREFIX = "try:"  # of the name of a model that `try` serves

RuntimeName = Literal["systemd", "compose", "process"]
Backend = Literal["cpu", "cuda", "rocm", "vulkan"]
GateKind = Literal["chat", "completion", "embedding", "rerank", "health", "port"]
Load = Literal["always", "on_demand"]

RAM = "RAM"  # among the devices that have memory


class Kind(str, enum.Enum):
    MODEL = "model"  # a llama-server
    OTHER_IMAGE = "other image"  # another OpenAI-compatible server, which has no /props or /slots
    GATEWAY = "gateway"
    RPC_WORKER = "rpc worker"  # it speaks no HTTP, and has no key

    @property
    def serves_a_model(self) -> bool:
        return self in (Kind.MODEL, Kind.OTHER_IMAGE)


@dataclass(frozen=True)
class Launch:
    """A server's command, environment and files. A change to any of them needs a restart."""

    runtime: RuntimeName
    argv: list[str]
    env: dict[str, str] = field(default_factory=dict)
    secret_env: dict[str, str] = field(default_factory=dict, repr=False)
    key_env: str = ""  # the variable that carries the API key, for a server that reads no key file
    definition: str = ""  # the unit or the Compose file
    image: str = ""
    stamps: dict[str, str] = field(default_factory=dict)  # of the user's own binary and model files
    files: dict[str, str] = field(default_factory=dict)  # shipped by the role: path below rig_root -> text


@dataclass(frozen=True)
class Health:
    """The settings of a service's health checks. All but the path are in seconds."""

    path: str = "/health"
    interval: float = 5
    hang_after: float = 60
    stuck_after: float = 1800
    load_timeout: float = 1800
    drain: float = 60
    check_every: float = 600
    check_idle_after: float = 1800
    probation: float = 3600
    drain_limit: float = 900


@dataclass(frozen=True)
class Gate:
    kind: GateKind = "chat"
    prompt: str = ""
    expect: str = ""
    timeout: float = 300
    max_slowdown: float = 0.15
    drafts: Literal["no", "maybe", "must"] = "no"
    max_divergence: float = 0.025
    budget: float = 600  # seconds, for the whole comparison of two builds

    @property
    def asks_a_question(self) -> bool:
        """Returns whether the gate sends a test request. If not, it is enough that the service is up."""
        return self.kind not in ("health", "port")

    @property
    def generates_text(self) -> bool:
        return self.kind in ("chat", "completion")


@dataclass(frozen=True)
class OwnCheck:
    """The user's own check, from gate.command."""

    argv: list[str]
    files: dict[str, str] = field(default_factory=dict)  # shipped for it: relative path -> text


@dataclass(frozen=True)
class Footprint:
    """What the controller worked out from the model's header, for the host to check against."""

    gpu_weights_mib: int = 0
    gpu_mib: int = 0  # weights and caches, with every layer where the flags allow it to be
    placed_by_server: bool = False  # the flags let it keep layers in RAM
    savable_tokens: int = 0  # the longest prompt whose state fits in cache-ram
    # These only say how much room to make, so a change to them does not make a new version of the service.
    expected_mib: dict[str, int] = field(default_factory=dict, compare=False)  # by device; empty where not known
    spare_mib: int = field(default=0, compare=False)  # what a server that fits itself leaves free on each card


@dataclass(frozen=True)
class Demand:
    """The settings of a service that loads on demand."""

    idle: float | None = 900  # seconds without a request, until it is unloaded; None for never
    turn: float = 30  # seconds for which it keeps its room while it is busy and another is waiting
    keep_cache_mib: int = 8192  # of disk, for the prompts that it saves


@dataclass(frozen=True)
class Spec:
    name: str
    bind: str
    port: int
    launch: Launch
    keyed: bool = False
    backend: Backend = "cpu"
    kind: Kind = Kind.MODEL
    sleep_after: float = 0
    prefix: str = ""  # --api-prefix
    tls: bool = False
    health: Health = field(default_factory=Health)
    gate: Gate = field(default_factory=Gate)
    pins: Pins = field(default_factory=Pins)
    engine: str = ""
    toolkit: str = ""
    artefacts: list[str] = field(default_factory=list)  # below rig_root; the engine's comes first
    spellings: dict[str, str] = field(default_factory=dict)  # flag -> the spelling that the binary took
    chosen: dict[str, str] = field(default_factory=dict)  # flags that the role left to llamarig
    share: str = ""  # it runs in turn with the others of this share
    peers: list[str] = field(default_factory=list)  # RPC workers, as address:port
    inputs: str = ""  # digest of what the inventory said
    footprint: Footprint | None = None
    aliases: list[str] = field(default_factory=list)  # further names at the gateway
    demand: Demand | None = None  # None for one that is always loaded
    prompt_folder: str = ""  # where its slots are saved between loads, if they are
    own_check: OwnCheck | None = None

    def url_at(self, address: str) -> str:
        address = address.strip("[]")
        if ":" in address:
            address = f"[{address}]"
        if self.kind is Kind.RPC_WORKER:
            return f"tcp://{address}:{self.port}"
        scheme = "https" if self.tls else "http"
        return f"{scheme}://{address}:{self.port}{self.prefix}"

    @property
    def root(self) -> str:
        """Returns the rig_root that it was planned for, or nothing if it names none."""
        argv = self.launch.argv
        roots = [unitfile.working_directory(self.launch.definition)]
        roots.append(self.flags.get("--api-key-file", "") if self.kind is Kind.MODEL else "")
        paths = [f"/{path}" for path in (*self.artefacts, *self.launch.files)]
        roots += [word.partition(path)[0] for word in argv for path in paths if path in word and word.startswith("/")]
        return next(filter(None, roots), "").removesuffix("/api-key")

    @property
    def own_keys(self) -> dict[str, str]:
        """Returns the variables in which the inventory gives it API keys of its own."""
        env = self.launch.env | self.launch.secret_env
        return {name: value for name, value in env.items() if secrets.API_KEY.search(name)}

    @property
    def access(self) -> object:
        """The settings that decide who may use it. Only `deploy` changes them, so no rollback or revert may."""
        return self.bind, self.keyed, self.own_keys, self.root if self.keyed else ""

    @property
    def chooses_its_context(self) -> bool:
        """Returns whether the server sizes its context by the GPU memory that is free at each start."""
        fits_itself = self.footprint and self.footprint.spare_mib
        return bool(fits_itself) and self.backend != "cpu" and "--ctx-size" not in self.launch.argv

    @property
    def flags(self) -> dict[str, str]:
        """Returns each word of its command with the word that follows."""
        return dict(itertools.pairwise([*self.launch.argv, ""]))

    @property
    def shares_context(self) -> bool:
        """Returns whether all slots of a llama-server draw on one context."""
        return "--kv-unified" in self.flags or self.flags.get("--parallel", "-1") == "-1"

    @property
    def load(self) -> Load:
        return "on_demand" if self.demand else "always"

    @property
    def version(self) -> str:
        """The versions of its engine and models. An update changes this, and a rejection is stored under it."""
        engine = [self.pins.engine.version] if self.pins.engine else []
        return " ".join([*engine, *(pin.content for pin in self.pins.models.values())])

    @property
    def build(self) -> str:
        return f"{self.engine} {self.pins.engine.short}" if self.pins.engine else self.engine


def supervisor(specs: Iterable[Spec], has_systemd: bool) -> str:
    """Returns what is to keep the watchdog of these services running: "systemd" or "process"."""
    outlive_a_reboot = any(spec.launch.runtime != "process" for spec in specs)
    return "systemd" if has_systemd and outlive_a_reboot else "process"


@dataclass(frozen=True)
class WatchdogSettings:
    host: str = ""  # its name in alerts
    webhook: str = field(default="", repr=False)
    webhook_style: str = "auto"
    heartbeat: str = field(default="", repr=False)
    heartbeat_every: float = 60
    metrics_port: int = 0
    metrics_bind: str = "127.0.0.1"
    min_available_mib: int = 0
    min_free_disk_mib: int = 0

    @property
    def channels(self) -> dict[str, str]:
        """The URL of each alert channel that is set."""
        return {name: url for name, url in (("webhook", self.webhook), ("heartbeat", self.heartbeat)) if url}
