"""What the controller asks a detached job to do, and what the job reports."""

import typing
from dataclasses import dataclass, field
from typing import Any, Literal

from llamarig.common import wire
from llamarig.protocol.activation import Activation
from llamarig.protocol.measurements import Benchmark, Contest, Measured
from llamarig.protocol.pins import EnginePin, ModelPin, Pins
from llamarig.protocol.spec import Spec
from llamarig.protocol.state import Figures

ACTIVATION = "activation"  # the job of a controller that changes what serves
REVERT = "revert"  # the watchdog's, for an update that keeps failing
RESUME = "resume"  # the watchdog's, at the set end of a pause
BY_HAND = "by-hand"  # that of llamarig-host
BISECT_TRIAL = "bisect-trial"  # that of a bisection, for one commit
ACTIVATIONS = (ACTIVATION, REVERT, RESUME, BY_HAND, BISECT_TRIAL)
SERVING = "serving"  # the phase of a `try` job whose server has passed its gate
# The generations whose files are kept: the one that serves; also the one that a rollback goes to; also the latest few.
Retention = Literal["current", "rollback", "recent"]
Unit = Literal["bytes", "steps", "percent"]  # of a job's progress
# CMake's options for the flash-attention kernels of further pairs of cache types. Older trees have only the first.
ALL_KERNELS = "GGML_CUDA_FA_ALL_QUANTS"
CHOSEN_KERNELS = "GGML_CUDA_FA_QUANTS"


@dataclass(frozen=True)
class CondaEnvironment:
    artefact: str
    specs: list[str]


@dataclass(frozen=True)
class Build:
    artefact: str
    url: str
    pin: EnginePin
    cmake: list[str]
    toolkit: CondaEnvironment | None = None  # a private CUDA toolkit to install first
    env: dict[str, str] = field(default_factory=dict)
    extra_targets: list[str] = field(default_factory=list)  # built where the tree has them
    cache_pairs: list[str] = field(default_factory=list)  # K-V, whose kernels are added to those that the tree chooses


@dataclass(frozen=True)
class Archive:
    artefact: str
    url: str
    sha256: str
    cudart_sha256: str | None = None  # of a second archive, with CUDA's libraries


@dataclass(frozen=True)
class Pull:
    image: str


@dataclass(frozen=True)
class Download:
    pin: ModelPin
    search: list[str] = field(default_factory=list)  # folders that may hold the files already
    verify: bool = False  # hash the files that are there, and fetch again those that are wrong


@dataclass(frozen=True)
class Move:
    former_root: str


@dataclass(frozen=True)
class Tryout:
    """Serves a model for `try`. The server is not a service, and runs only as long as its job."""

    spec: Spec


@dataclass(frozen=True)
class Candidate:
    """A service at one commit of its engine."""

    subject: str
    specs: list[Spec]  # which differ in how their flags are spelt
    build: Build | None  # None where the host has it

    @property
    def commit(self) -> str:
        engine = self.specs[0].pins.engine
        return engine.version if engine else ""

    def __str__(self) -> str:
        return f"{self.commit[:10]} ({self.subject})"


@dataclass(frozen=True)
class Bisection:
    service: str
    candidates: list[Candidate]  # oldest first
    activation: Activation  # of the newest


def bisection_id(service: str) -> str:
    return f"bisection-{wire.digest(service)}"


def is_bisection(job_id: str) -> bool:
    return job_id.startswith("bisection-")


Preparation = CondaEnvironment | Build | Archive | Pull | Download | Move
Work = Preparation | Activation | Benchmark | Contest | Tryout | Bisection


@dataclass(frozen=True)
class Job:
    id: str
    title: str
    kind: str
    work: Any
    pins: Pins = field(default_factory=Pins)  # so that a rerun attaches even if a branch has moved
    by: str = ""  # who started it

    def typed_work(self) -> Work:
        """Returns `work` as a record. It crosses the link as plain JSON."""
        kind = next((member for member in typing.get_args(Work) if member.__name__ == self.kind), None)
        if not kind:
            raise TypeError(f"there is no job of the kind {self.kind}")
        return typing.cast(Work, wire.decode(kind, self.work))

    @staticmethod
    def create(work: Work, title: str, produces: object, pins: Pins | None = None) -> "Job":
        """Creates a job that is named by what it produces, so that two requests for one thing share a job."""
        kind = type(work).__name__
        name = ACTIVATION if isinstance(work, Activation | Contest) else f"{kind.lower()}-{wire.digest(produces)}"
        by = work.by if isinstance(work, Activation) else ""
        return Job(id=name, title=title, kind=kind, work=work, pins=pins or Pins(), by=by)


@dataclass(frozen=True)
class HubAccess:
    """How a job reaches the Hub. It is passed on the job's standard input, and never stored."""

    endpoint: str = ""
    token: str = field(default="", repr=False)
    stall_seconds: float = 30
    retry_seconds: float = 15 * 60  # how long to retry without a byte; the Hub's rate limits last five minutes


@dataclass(frozen=True)
class PeerOffer:
    """Another host's offer of a model to one download. It is passed like HubAccess, and never stored."""

    peer: str
    address: str
    port: int
    token: str = field(repr=False)


@dataclass(frozen=True)
class Failure:
    cause: str
    remedy: str = ""
    detail: str = ""
    kind: str = "RigError"


@dataclass
class Comparison:
    old: Figures | None = None
    new: Figures | None = None

    def rows(self) -> list[tuple[str, str, str]]:
        """Returns the label, the old value and the new value of each figure."""
        old = self.old.shown() if self.old else {}
        new = self.new.shown() if self.new else {}
        checks = {name: "" for figures in (self.old, self.new) if figures for name in figures.checks}
        return [(label, old.get(label, "-"), new.get(label, "-")) for label in checks | new | old]


@dataclass(frozen=True)
class PendingUpload:
    """A file that a job is waiting for the controller to upload."""

    name: str
    part: str  # the path of the partial file on the host
    offset: int
    size: int


@dataclass
class JobStatus:
    phase: str = "starting"
    done: int = 0
    total: int = 0
    unit: Unit = "steps"
    remark: str = ""  # on the progress
    finished: bool = False
    changed: bool = True  # false where it found nothing to do
    failure: Failure | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    gates: dict[str, Comparison] = field(default_factory=dict)
    measured: Measured | None = None
    awaited: list[PendingUpload] = field(default_factory=list)
    seconds_left: float | None = None  # of this phase, if that can be estimated
    fills_disk: bool = False  # what is left of `total` is bytes that it has yet to write
    has_report: bool = False  # a bisection has written one for the fork's tracker


@dataclass(frozen=True)
class StoredItem:
    """Something that llamarig made, and that `prune` removes unless it is kept for something."""

    name: str
    frees: int  # bytes; none for a link to a file that was adopted
    has_served: bool = False
    kept_for: str = ""  # why it is kept; empty if it is not
    history_of: str = ""  # the removed service whose history and logs these are, if they are
