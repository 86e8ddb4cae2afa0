"""How full and how hot a host is now."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Sensors:
    celsius: float | None = None
    watts: float | None = None


@dataclass(frozen=True)
class Memory:
    """The memory of one card, or the RAM. A size is None if the driver does not report it."""

    name: str
    total_mib: int | None
    used_mib: int | None
    services: dict[str, int]  # the MiB that each holds of it
    is_shared: bool = False  # a card that uses the host's RAM, as a Spark's does
    sensors: Sensors = field(default_factory=Sensors)


@dataclass(frozen=True)
class Gauges:
    cards: list[Memory]
    ram: Memory
    disk_free_mib: int  # under rig_root
