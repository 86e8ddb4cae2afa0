"""What one probe learns about a host."""

from dataclasses import dataclass, field
from typing import Literal

from llamarig.protocol import os_release
from llamarig.protocol.alerting import Delivery
from llamarig.protocol.foreign import ForeignServer
from llamarig.protocol.logs import LogLine
from llamarig.protocol.pins import ModelPin, Pins
from llamarig.protocol.spec import Load
from llamarig.protocol.state import Proof, State

ANY_ADDRESS = {"0.0.0.0", "::"}
INTEGRATED = (53, 62, 72, 87, 101, 110, 121)  # the compute capabilities of Jetsons and the GB10

Condition = Literal["healthy", "loading", "sleeping", "stopped", "failing", "blocked", "paused", "idle"]
DockerKind = Literal["engine", "rootless", "remapped", "snap", "desktop"]
UNWELL = ("stopped", "failing", "blocked")  # what `start` and `deploy` mend


def is_well(condition: Condition, load: Load) -> bool:
    """Loading is everyday work for a service that does it on demand."""
    return condition in ("healthy", "sleeping", "paused", "idle") or (condition, load) == ("loading", "on_demand")


@dataclass(frozen=True)
class Gpu:
    index: int
    name: str
    capability: int  # 86, 120, ...; 0 for AMD's
    total_mib: int | None = None  # None where nvidia-smi gives no figure
    free_mib: int | None = None

    @property
    def device(self) -> str:
        """Its name among the devices that have memory."""
        return f"GPU {self.index}"

    @property
    def shares_memory(self) -> bool:
        """With the host. A separate card may give no figure either, as under MIG."""
        return self.total_mib is None and self.capability in INTEGRATED


@dataclass(frozen=True)
class AmdGpu(Gpu):
    address: str = ""  # on the PCI bus; it stands for a UUID
    integrated: bool = False

    @property
    def device(self) -> str:
        return f"AMD GPU {self.index}"


@dataclass(frozen=True)
class Holder:
    """A process with memory on one card."""

    pid: int
    gpu: str  # its UUID
    mib: int
    program: str = ""
    service: str = ""  # where it is one of ours


@dataclass(frozen=True)
class Nvidia:
    gpus: list[Gpu] = field(default_factory=list)
    driver: str = ""
    problem: str = ""  # a signature's name, where nvidia-smi exists and fails
    message: str = ""
    uuids: dict[str, int] = field(default_factory=dict)  # each with its card's index

    @property
    def unified(self) -> bool:
        return any(gpu.shares_memory for gpu in self.gpus)


@dataclass(frozen=True)
class Power:
    """Of one NVIDIA card, in watts. None where it takes no limit."""

    index: int
    uuid: str
    limit: float | None
    lowest: float | None
    highest: float | None
    is_persistent: bool  # otherwise the driver forgets the limit whenever the card is unused


@dataclass(frozen=True)
class Cards:
    """Of either make."""

    nvidia: Nvidia = field(default_factory=Nvidia)
    amd: list[AmdGpu] = field(default_factory=list)

    @property
    def gpus(self) -> list[Gpu]:
        return [*self.nvidia.gpus, *self.amd]

    @property
    def devices(self) -> dict[str, str]:
        """By UUID."""
        by_index = {gpu.index: gpu.device for gpu in self.nvidia.gpus}
        of_nvidia = {uuid: by_index[index] for uuid, index in self.nvidia.uuids.items() if index in by_index}
        return of_nvidia | {gpu.address: gpu.device for gpu in self.amd}


@dataclass(frozen=True)
class GpuNode:
    """A device that ROCm or Vulkan opens."""

    path: str
    driver: str
    gid: int
    group: str
    is_open: bool  # to the user's services, now
    stays_open: bool  # after a boot


@dataclass(frozen=True)
class Toolkit:
    root: str
    version: str
    cublas: bool = True
    max_gcc: int = 0  # 0 where its headers do not say


@dataclass(frozen=True)
class ToolkitSource:
    """Where the host could get NVIDIA's Container Toolkit from."""

    files: list[str] = field(default_factory=list)  # those that name NVIDIA's repository for it
    offered: bool = False  # by any source of apt's, such as CUDA's or DGX OS's
    has_key: bool = False


@dataclass(frozen=True)
class Docker:
    installed: bool = False  # its command
    compose: bool = False
    problem: str = ""  # why the daemon does not answer
    nvidia: bool = False  # whether the Container Toolkit's hook gives its containers a GPU
    cdi: bool = False  # whether it can give them one by CDI
    nvidia_nodes: list[str] = field(default_factory=list)  # by the card's index, where a container must name them
    images: list[str] = field(default_factory=list)  # digests and IDs
    running: int = 0
    memlock: bool = True  # whether its containers may lock all their memory
    socket: str = ""  # of the daemon that llamarig uses
    at_boot: bool = False
    group_is_pending: bool = False  # the user is in it, and the user's running systemd is not
    kind: DockerKind = "engine"
    selinux: bool = False  # whether it labels its containers
    containerd_store: bool = False
    toolkit_source: ToolkitSource = field(default_factory=ToolkitSource)

    @property
    def answers(self) -> bool:
        return self.installed and not self.problem


@dataclass(frozen=True)
class Listener:
    address: str
    port: int

    def blocks(self, address: str, port: int) -> bool:
        overlaps = self.address == address or self.address in ANY_ADDRESS or address in ANY_ADDRESS
        return self.port == port and overlaps


@dataclass
class Watch:
    """The watchdog's view of one service."""

    generation: int = 0
    activated: float = 0
    condition: Condition = "loading"
    reason: str = ""
    restarts: int = 0
    streak: int = 0  # failures since it last stayed up
    failures: int = 0  # of this generation
    alerted: bool = False
    resume_at: float = 0  # when a pause that the watchdog made ends
    tokens_per_second: float | None = None
    draft_acceptance: float | None = None
    gpu_share: float | None = None  # where it is short of what was planned
    proof: Proof | None = None  # where the watchdog has asked since the gate did
    boot: str = ""  # in which it was last known to run


@dataclass(frozen=True)
class Incident:
    at: float
    kind: str
    build: str
    generation: int
    what: str
    cause: str = ""
    remedy: str = ""
    log: str = ""
    count: int = 1  # repeats in a row are kept as one
    log_times: list[float | None] = field(default_factory=list)  # of its lines, where they are from the server's log

    @property
    def summary(self) -> str:
        return f"{self.what} {self.cause}".strip()

    @property
    def evidence(self) -> list[LogLine]:
        lines = self.log.split("\n") if self.log else []
        return [LogLine(at, text) for at, text in zip(self.log_times or [None] * len(lines), lines, strict=False)]


@dataclass(frozen=True)
class ServiceFacts:
    condition: Condition
    reason: str = ""
    definition: str = ""  # as it is on disk
    pid: int | None = None
    uptime: float | None = None
    memory_mib: int | None = None
    gpu_mib: int | None = None
    memlock_mib: int | None = None  # its limit; None for unlimited
    watch: Watch = field(default_factory=Watch)
    gpu_share: float | None = None  # where it is short of what was planned
    downloads_changed: bool = False  # since its gate


@dataclass(frozen=True)
class JobFacts:
    id: str
    running: bool
    pins: Pins = field(default_factory=Pins)
    title: str = ""


@dataclass(frozen=True)
class Questions:
    """What the inventory makes worth asking."""

    paths: list[str] = field(default_factory=list)
    packages: list[str] = field(default_factory=list)
    docker: bool = False
    power: bool = False
    locked_root: str = ""  # the rig_root that it had when it was last deployed
    emergency: bool = False  # the task must go through on a full disk


@dataclass(frozen=True)
class Facts:
    root: str
    home: str
    user: str
    uid: int
    gid: int
    os: list[str]  # ID and ID_LIKE of os-release
    cpu: str  # x86_64, aarch64
    os_name: str = ""
    os_codename: str = ""
    python: str = ""  # empty where there is none yet
    python_venv: bool = False
    glibc: str = ""
    cores: int = 0
    total_mib: int = 0
    available_mib: int = 0
    disk_free_mib: int = 0
    systemd: bool = False
    linger: bool = False
    selinux: bool = False  # enforcing
    wsl_stops: bool = False  # it is WSL, and nothing shows that Windows keeps it running
    memlock_raised: bool = False  # whether we have asked for it, with or without effect
    user_manager: int = 0  # its PID
    memlock_mib: int | None = None  # the hard limit that its services inherit; None for unlimited
    commands: dict[str, str] = field(default_factory=dict)  # with their paths
    compilers: dict[str, int] = field(default_factory=dict)  # g++ commands -> major version
    packages: list[str] = field(default_factory=list)  # of those asked about
    paths: dict[str, str] = field(default_factory=dict)  # likewise; each with its size and time
    nvidia: Nvidia = field(default_factory=Nvidia)
    amd: list[AmdGpu] = field(default_factory=list)
    gpu_nodes: list[GpuNode] = field(default_factory=list)
    power: list[Power] = field(default_factory=list)  # where asked for
    power_unit: str = ""  # the text of ours
    toolkits: list[Toolkit] = field(default_factory=list)
    docker: Docker = field(default_factory=Docker)
    listeners: list[Listener] = field(default_factory=list)
    artefacts: list[str] = field(default_factory=list)  # paths below rig_root
    sizes: dict[str, int] = field(default_factory=dict)  # of the artefacts that are model files
    jobs: list[JobFacts] = field(default_factory=list)
    state: State = field(default_factory=State)
    services: dict[str, ServiceFacts] = field(default_factory=dict)
    watchdog: str = ""  # the digest of the agent that it runs, and under what; empty when it is not running
    agent_digest: str = ""
    holders: list[Holder] = field(default_factory=list)
    other_rigs: dict[str, State] = field(default_factory=dict)  # by root, where ours may have been one of them
    state_fault: str = ""  # what is wrong with the state file, where `state` is not from it
    api_key_fault: str = ""
    foreign: list[ForeignServer] = field(default_factory=list)
    alerts: Delivery = field(default_factory=Delivery)

    @property
    def cards(self) -> Cards:
        return Cards(self.nvidia, self.amd)

    @property
    def watchdog_is_current(self) -> bool:
        """Whether it is running, on this release's agent."""
        return self.watchdog.startswith(self.agent_digest)

    @property
    def gpu_groups(self) -> list[int]:
        return sorted({node.gid for node in self.gpu_nodes})

    @property
    def package_manager(self) -> str:
        return os_release.package_manager(self.os, self.commands)

    def has(self, pin: ModelPin) -> bool:
        """Whether its files are there, and none is cut short. The size of a converted one is not known."""
        if not set(pin.artefacts) <= set(self.artefacts):
            return False
        wanted = {} if pin.convert_to else {f"{pin.folder}/{file.path}": file.size for file in pin.files}
        return all(self.sizes.get(artefact, size) == size for artefact, size in wanted.items())

    def gpu_mib_of(self, service: str) -> dict[str, int]:
        return by_card([each for each in self.holders if each.service == service])


def by_card(holders: list[Holder]) -> dict[str, int]:
    """MiB by UUID."""
    mib: dict[str, int] = {}
    for holder in holders:
        mib[holder.gpu] = mib.get(holder.gpu, 0) + holder.mib
    return mib
