"""What the watchdog has noted of a service: its health now, and its incidents."""

from dataclasses import dataclass, field
from typing import Literal

from llamarig.common import wire
from llamarig.protocol.logs import LogLine
from llamarig.protocol.service_state import ServiceState
from llamarig.protocol.state import Proof

Channel = Literal["webhook", "heartbeat"]


@dataclass(frozen=True, kw_only=True)
class Readings:
    """What a probe measures of a running server, and `status` reports as it is."""

    pid: int | None = None
    memory_mib: int | None = None
    gpu_mib: int | None = None
    busy_slots: int | None = None  # where the server says


@dataclass
class Watch:
    """The watchdog's view of one service."""

    generation: int = 0
    activated: float = 0
    state: ServiceState = field(default="loading", metadata=wire.stored_as("condition"))
    reason: str = ""
    restarts: int = 0
    streak: int = 0  # failures since it last stayed up
    failures: int = 0  # of this generation
    alerted: bool = False
    resume_at: float = 0  # when a pause that the watchdog made ends
    tokens_per_second: float | None = None
    draft_acceptance: float | None = None
    gpu_share: float | None = None  # where it is short of what was planned
    proof: Proof | None = None  # set if the watchdog has asked the gate's question since the gate did
    boot: str = ""  # the ID of the boot in which it was last known to run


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
    earlier: list[float] = field(default_factory=list)  # when it happened before, as far as that is kept

    def repeats(self, other: "Incident") -> bool:
        """Returns whether it is the same failure of the same generation, whatever their logs say."""
        return all(getattr(self, key) == getattr(other, key) for key in ("kind", "build", "generation", "summary"))

    @property
    def summary(self) -> str:
        return f"{self.what} {self.cause}".strip()

    @property
    def evidence(self) -> list[LogLine]:
        lines = self.log.split("\n") if self.log else []
        return [LogLine(at, text) for at, text in zip(self.log_times or [None] * len(lines), lines, strict=False)]


@dataclass(frozen=True)
class Delivery:
    """The state of a host's alert channels."""

    waiting: int = 0  # alerts that the webhook has yet to take
    failures: dict[str, str] = field(default_factory=dict)  # by channel: why its latest use failed

    def problems(self) -> list[str]:
        problems = {channel: f"The {channel} fails: {cause}." for channel, cause in self.failures.items()}
        if "webhook" in problems and self.waiting:
            problems["webhook"] += f" Alerts that wait to be sent: {self.waiting}."
        return list(problems.values())
