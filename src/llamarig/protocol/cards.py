"""A host's GPUs, and who holds their memory."""

from dataclasses import dataclass, field

INTEGRATED = (53, 62, 72, 87, 101, 110, 121)  # the compute capabilities of Jetsons and the GB10


@dataclass(frozen=True)
class Gpu:
    index: int
    name: str
    capability: int  # 86, 120, ...; 0 for AMD's
    total_mib: int | None = None  # None where nvidia-smi gives no figure
    free_mib: int | None = None

    @property
    def device(self) -> str:
        """The card's name as a device, in the dictionaries of memory by device."""
        return f"GPU {self.index}"

    @property
    def shares_memory(self) -> bool:
        """Returns whether the card uses the host's RAM. A discrete card may report no size either, as under MIG."""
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
    service: str = ""  # set if the process is one of llamarig's services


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
    """The power limits of one NVIDIA card, in watts. They are None if the card supports no limit."""

    index: int
    uuid: str
    limit: float | None
    lowest: float | None
    highest: float | None
    is_persistent: bool  # otherwise the driver forgets the limit whenever the card is unused


@dataclass(frozen=True)
class Cards:
    """A host's NVIDIA and AMD cards."""

    nvidia: Nvidia = field(default_factory=Nvidia)
    amd: list[AmdGpu] = field(default_factory=list)

    @property
    def gpus(self) -> list[Gpu]:
        return [*self.nvidia.gpus, *self.amd]

    @property
    def devices(self) -> dict[str, str]:
        """Each card's device name, by UUID."""
        by_index = {gpu.index: gpu.device for gpu in self.nvidia.gpus}
        nvidia = {uuid: by_index[index] for uuid, index in self.nvidia.uuids.items() if index in by_index}
        return nvidia | {gpu.address: gpu.device for gpu in self.amd}


@dataclass(frozen=True)
class GpuNode:
    """A device that ROCm or Vulkan opens."""

    path: str
    driver: str
    gid: int
    group: str
    is_open: bool  # to the user's services, now
    stays_open: bool  # after a boot


def by_card(holders: list[Holder]) -> dict[str, int]:
    """Returns the MiB that the processes hold on each card, by UUID."""
    mib: dict[str, int] = {}
    for holder in holders:
        mib[holder.gpu] = mib.get(holder.gpu, 0) + holder.mib
    return mib
