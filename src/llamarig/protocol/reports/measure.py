"""The reports of fit, bench and tune."""

from dataclasses import dataclass, field
from typing import Literal, TypedDict

from llamarig.common import wire
from llamarig.protocol.measurements import Fill


@dataclass(frozen=True)
class ServiceFit:
    """One service's memory, and whether it fits. A size is None if it is not known."""

    weights_mib: float | None
    kv_mib: float | None
    recurrent_mib: float | None
    drafter_mib: float | None
    projector_mib: float | None
    compute_mib: float | None
    caches_mib: float | None
    host_ram_mib: float
    fits: bool | None
    max_ctx: int | None
    ctx: int | None
    gpu_share: float | None
    compute_from: Literal["measured", "llama-fit-params", "formula"]
    unknown: list[str]
    advice: str


@dataclass(frozen=True)
class DeviceUse:
    capacity_mib: int
    used_mib: int
    services: dict[str, int]
    others: dict[str, int]  # programs that are not llamarig's
    margin_mib: int  # what "yes" and max_ctx leave free


@dataclass(frozen=True)
class Fit:
    services: dict[str, ServiceFit]
    devices: dict[str, DeviceUse]

    @property
    def is_overfull(self) -> bool:
        return any(service.fits is False for service in self.services.values())


@dataclass(frozen=True)
class QuantFit:
    """The largest context for one quant. It is 0 if not even the weights fit, and None if that is not known."""

    size_mib: int | None
    max_ctx: int | None  # in the memory that is free now
    max_ctx_alone: int | None  # with no other model on the host
    unknown: list[str]


@dataclass(frozen=True)
class ModelFit:
    quants: dict[str, QuantFit]  # by the name that `try` and a role take; smallest first
    best: str | None


@dataclass(frozen=True)
class Figure:
    mean: float
    std: float
    values: list[float]


@dataclass(frozen=True)
class BenchRow:
    kind: str
    depth: int
    concurrency: int
    prompt: int
    output: int
    skipped: str  # why
    ttft_ms: Figure | None = field(default=None, metadata=wire.OMITTED_IF_NONE)
    prefill_per_second: Figure | None = field(default=None, metadata=wire.OMITTED_IF_NONE)
    overall_per_second: Figure | None = field(default=None, metadata=wire.OMITTED_IF_NONE)
    generated_per_second: Figure | None = field(default=None, metadata=wire.OMITTED_IF_NONE)
    draft_acceptance: Figure | None = field(default=None, metadata=wire.OMITTED_IF_NONE)
    watts: Figure | None = field(default=None, metadata=wire.OMITTED_IF_NONE)
    cache_gain: Figure | None = field(default=None, metadata=wire.OMITTED_IF_NONE)


@dataclass(frozen=True)
class Hardware:
    cpu: str
    cores: int
    memory_mib: int
    gpus: list[str]
    driver: str


@dataclass(frozen=True)
class BenchRun:
    """One run of `bench`. It is saved in this form too, without `file` and `page`."""

    format: int
    at: str
    host: str
    service: str
    build: str
    version: str | None
    models: dict[str, str]
    argv: list[str]
    env: dict[str, str]
    hardware: Hardware
    rows: list[BenchRow]
    fill: Fill | None
    file: str | None = field(default=None, metadata=wire.OMITTED_IF_NONE)
    page: str | None = field(default=None, metadata=wire.OMITTED_IF_NONE)


class EntryChange(TypedDict, total=False):
    """What to add to a service's entry in the inventory. None removes what its role sets."""

    args: dict[str, object]
    drafter: None


@dataclass(frozen=True)
class Variant:
    stage: str
    change: EntryChange
    tokens_per_second: list[float]
    skipped: str  # why


@dataclass(frozen=True)
class Winner:
    change: EntryChange
    gain: float


@dataclass(frozen=True)
class Tuning:
    users: int
    trials: list[Variant]
    winner: Winner | None
    applied: str | None  # the file that was changed
