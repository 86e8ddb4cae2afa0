"""What the controller asks a detached job to do, and what the job reports."""

import dataclasses
import typing
from dataclasses import dataclass, field
from typing import Any, Literal

from llamarig.common import wire
from llamarig.protocol.foreign import ForeignLaunch, Replacement
from llamarig.protocol.measurements import Benchmark, Contest, Measured
from llamarig.protocol.pins import EnginePin, ModelPin, Pins
from llamarig.protocol.spec import Spec
from llamarig.protocol.state import Figures, Pause, Source

ACTIVATION = "activation"  # the job of a controller that changes what serves
REVERT = "revert"  # the watchdog's, for an update that keeps failing
RESUME = "resume"  # the watchdog's, at the set end of a pause
BY_HAND = "by-hand"  # that of llamarig-host
BISECT_TRIAL = "bisect-trial"  # that of a bisection, for one commit
ACTIVATIONS = (ACTIVATION, REVERT, RESUME, BY_HAND, BISECT_TRIAL)
SERVING = "serving"  # the phase of a tryout that has passed its gate
UPDATES = ("rebuild", "refresh")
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
class Activation:
    by: str
    reason: str
    start: list[Spec] = field(default_factory=list)
    park: list[Spec] = field(default_factory=list)  # recorded as stopped, to be gated when they start
    check: list[str] = field(default_factory=list)  # of those, the alternatives that meet the gate now, in turn
    stop: list[str] = field(default_factory=list)
    remove: list[str] = field(default_factory=list)
    after: dict[str, int] = field(default_factory=dict)  # the lock file's generations, which a wiped host must pass
    back_to: dict[str, int] = field(default_factory=dict)  # rollback: the generation that each spec is from
    held_inputs: dict[str, str] = field(default_factory=dict)  # of those on hold: what the inventory says now
    expected: dict[str, int] = field(default_factory=dict)  # the generations that it was planned from
    sources: dict[str, Source] = field(default_factory=dict)
    renamed: dict[str, str] = field(default_factory=dict)  # each with the name whose history it takes over
    pause_for: float | None = None  # seconds; 0 for no set end
    suspend: list[str] = field(default_factory=list)  # what that pause takes down
    resume: Pause | None = None  # the pause that it ends
    defer: list[Spec] = field(default_factory=list)  # recorded during a pause, to be gated when that ends
    load: list[str] = field(default_factory=list)  # of those that load on demand, the ones to stay loaded
    replace: list[Replacement] = field(default_factory=list)  # foreign servers that make way for good
    compare: bool = False  # it is no update, and is to meet the gate for updates all the same
    force: bool = False  # an update may go without a comparison of speeds
    accept: bool = False  # an update may compute other numbers
    only_tries: bool = False  # the old generations come back whatever the gate says, and nothing is remembered
    within: float | None = None  # seconds from its start, after which it is too late to stop anything

    def with_spec(self, new: Spec) -> "Activation":
        """With that spec in place of the one of the same name."""
        start, park = ([new if each.name == new.name else each for each in specs] for specs in (self.start, self.park))
        return dataclasses.replace(self, start=start, park=park)

    @property
    def names(self) -> list[str]:
        recorded = [spec.name for spec in (*self.start, *self.defer)]
        return [*self.remove, *self.stop, *self.suspend, *self.check, *recorded]

    @property
    def checked(self) -> list[Spec]:
        return [spec for spec in self.park if spec.name in self.check]

    @property
    def replaced(self) -> list[ForeignLaunch]:
        return [each.old for each in self.replace]

    @property
    def is_update(self) -> bool:
        return self.reason in UPDATES

    @property
    def compares(self) -> bool:
        """Whether each new generation must be as good as the one before it."""
        return self.is_update or self.compare


@dataclass(frozen=True)
class Tryout:
    """A server that is no service: it runs for as long as its job does."""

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
        """`work` crosses the link as plain JSON."""
        kind = next((each for each in typing.get_args(Work) if each.__name__ == self.kind), None)
        if not kind:
            raise TypeError(f"there is no job of the kind {self.kind}")
        return typing.cast(Work, wire.decode(kind, self.work))

    @staticmethod
    def create(work: Work, title: str, produces: object, pins: Pins | None = None) -> "Job":
        """Named by what it produces, so that two requests for one thing share a job."""
        kind = type(work).__name__
        name = ACTIVATION if isinstance(work, Activation | Contest) else f"{kind.lower()}-{wire.digest(produces)}"
        by = work.by if isinstance(work, Activation) else ""
        return Job(id=name, title=title, kind=kind, work=work, pins=pins or Pins(), by=by)


@dataclass(frozen=True)
class HubAccess:
    """Travels on a job's standard input, and is never stored."""

    endpoint: str = ""
    token: str = field(default="", repr=False)
    stall_seconds: float = 30
    patience_seconds: float = 15 * 60  # without a byte; the Hub's rate limits last five minutes


@dataclass(frozen=True)
class Loan:
    """Where another host offers a model to one download. It travels as HubAccess does."""

    lender: str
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
        old = self.old.shown() if self.old else {}
        new = self.new.shown() if self.new else {}
        checks = {name: "" for each in (self.old, self.new) if each for name in each.checks}
        return [(label, old.get(label, "-"), new.get(label, "-")) for label in checks | new | old]


@dataclass(frozen=True)
class Awaited:
    """A file that the controller must send."""

    name: str
    part: str  # the path on the host where it grows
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
    awaited: list[Awaited] = field(default_factory=list)
    seconds_left: float | None = None  # of this phase, where that can be told
    fills_disk: bool = False  # what is left of `total` is bytes that it has yet to write
    has_report: bool = False  # a bisection has written one for the fork's tracker


@dataclass(frozen=True)
class Leftover:
    """Something that llamarig made, and that `prune` removes unless it is kept for something."""

    name: str
    frees: int  # bytes; none for a link to a file that was adopted
    has_served: bool = False
    kept_for: str = ""
    history_of: str = ""  # the service that was removed, where it is that one's history and logs
