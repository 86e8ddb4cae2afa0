"""The reports of init, doctor and roles."""

from dataclasses import dataclass, field
from typing import Literal

from llamarig.common import wire
from llamarig.protocol.cards import AmdGpu, Gpu
from llamarig.protocol.facts import Toolkit


@dataclass(frozen=True)
class Machine:
    cpu: str
    cores: int
    memory_mib: int
    gpus: list[Gpu]  # NVIDIA's
    amd_gpus: list[AmdGpu]


@dataclass(frozen=True)
class Proposal:
    fits: bool | None  # None if that is not known
    why: str
    description: str = ""


@dataclass(frozen=True)
class Proposals(Machine):
    roles: dict[str, Proposal]


@dataclass(frozen=True)
class Finding:
    level: Literal["problem", "warning"]  # a deploy fixes or tolerates a warning
    what: str
    remedy: str = ""


@dataclass(frozen=True)
class DoctorReport(Machine):
    os: list[str]
    disk_free_mib: int
    driver: str
    toolkits: list[Toolkit]
    findings: list[Finding]
    report: str | None = field(default=None, metadata=wire.OMITTED_IF_NONE)  # the file that --report wrote

    @property
    def has_problems(self) -> bool:
        return any(finding.level == "problem" for finding in self.findings)


@dataclass(frozen=True)
class ListedRole:
    description: str
    engine: list[str]
    model: str | None
    file: str


@dataclass(frozen=True)
class ListedEngine:
    description: str
    git: str
    ref: str


@dataclass(frozen=True)
class Listing:
    roles: dict[str, ListedRole]
    engines: dict[str, ListedEngine]
