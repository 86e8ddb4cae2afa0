"""What one probe learns about a host."""

from dataclasses import dataclass, field
from typing import Literal

from llamarig.protocol import os_release
from llamarig.protocol.access import Access
from llamarig.protocol.cards import AmdGpu, Cards, GpuNode, Holder, Nvidia, Power, by_card
from llamarig.protocol.foreign import ForeignServer
from llamarig.protocol.gauges import Gauges
from llamarig.protocol.health import Delivery, Readings, Watch
from llamarig.protocol.pins import ModelPin, Pins
from llamarig.protocol.service_state import ServiceState
from llamarig.protocol.state import State

ANY_ADDRESS = {"0.0.0.0", "::"}

DockerKind = Literal["engine", "rootless", "remapped", "snap", "desktop"]


@dataclass(frozen=True)
class Toolkit:
    root: str
    version: str
    cublas: bool = True
    max_gcc: int = 0  # 0 where its headers do not say
    driver: int = 0  # the series that came with it; 0 where it does not say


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
    cuda_of_images: dict[str, str] = field(default_factory=dict)  # by those, as the image's environment has it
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


@dataclass(frozen=True)
class ServiceFacts(Readings):
    state: ServiceState
    reason: str = ""
    definition: str = ""  # as it is on disk
    uptime: float | None = None
    memlock_mib: int | None = None  # its limit; None for unlimited
    watch: Watch = field(default_factory=Watch)
    gpu_share: float | None = None  # where it is short of what was planned
    downloads_changed: bool = False  # since its gate
    certificate: str = ""  # the SHA-256 of the one that it shows, where it has `tls`


@dataclass(frozen=True)
class JobFacts:
    id: str
    running: bool
    pins: Pins = field(default_factory=Pins)
    title: str = ""
    by: str = ""
    finished: bool = False  # one that is neither this nor running was killed


@dataclass(frozen=True)
class ProbeRequest:
    """What a probe is to look at besides the usual facts. Most of it follows from the inventory."""

    paths: list[str] = field(default_factory=list)
    packages: list[str] = field(default_factory=list)
    docker: bool = False
    power: bool = False
    load: bool = False  # how busy the servers and the cards are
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
    pooled_mib: int = 0  # of that, what a Spark's driver still holds from programs that have ended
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
    paths: dict[str, str] = field(default_factory=dict)  # those asked about that exist, each with its size and time
    nvidia: Nvidia = field(default_factory=Nvidia)
    driver_cuda: str = ""  # the newest CUDA that the driver supports, where it says
    amd: list[AmdGpu] = field(default_factory=list)
    gpu_nodes: list[GpuNode] = field(default_factory=list)
    power: list[Power] = field(default_factory=list)  # where asked for
    gauges: Gauges | None = None  # where asked for
    power_unit: str = ""  # the text of llamarig's power-limit unit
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
    access: Access = field(default_factory=Access)  # without hashes
    on_former_keys: list[str] = field(default_factory=list)  # services that have not restarted since the keys changed
    foreign: list[ForeignServer] = field(default_factory=list)
    alerts: Delivery = field(default_factory=Delivery)
    task: str = ""  # who is running what here, and since when
    now: float = 0  # by its clock

    @property
    def cards(self) -> Cards:
        return Cards(self.nvidia, self.amd)

    @property
    def watchdog_is_current(self) -> bool:
        """Returns whether the watchdog is running, and on this release's agent."""
        return self.watchdog.startswith(self.agent_digest)

    @property
    def gpu_groups(self) -> list[int]:
        return sorted({node.gid for node in self.gpu_nodes})

    @property
    def package_manager(self) -> str:
        return os_release.package_manager(self.os, self.commands)

    def has(self, pin: ModelPin) -> bool:
        """Returns whether the model's files are there, and none is cut short. A converted model's size is not known."""
        if not set(pin.artefacts) <= set(self.artefacts):
            return False
        expected = {} if pin.convert_to else {f"{pin.folder}/{file.path}": file.size for file in pin.files}
        return all(self.sizes.get(artefact, size) == size for artefact, size in expected.items())

    def gpu_mib_of(self, service: str) -> dict[str, int]:
        return by_card([holder for holder in self.holders if holder.service == service])
