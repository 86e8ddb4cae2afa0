"""The host's log of generations: the one record of what serves."""

import dataclasses
import enum
import time
from dataclasses import dataclass, field

from llamarig.common import wire
from llamarig.protocol import shortcomings
from llamarig.protocol.foreign import ForeignLaunch
from llamarig.protocol.gateway import SharedContext, Uplink
from llamarig.protocol.spec import Kind, Spec, WatchdogSettings

FORMAT = 2
KEPT_GENERATIONS = 20
GENERATING = "tokens/s"  # the speed of a short answer to a short prompt


@dataclass
class Figures:
    """What the gate measured. A figure is None if it was not measured."""

    load_seconds: float | None = None
    checks: dict[str, bool] = field(default_factory=dict)
    tokens_per_second: float | None = None
    draft_acceptance: float | None = None
    slots: int | None = None
    slot_context: int | None = None
    gpu_mib: dict[str, int] = field(default_factory=dict)  # by the card's UUID
    first_use_mib: dict[str, int] = field(default_factory=dict)  # of that, what its first batch and large image added
    ram_mib: int | None = None
    # These are measured only in a comparison.
    speeds: dict[str, float] = field(default_factory=dict)  # the others besides tokens_per_second, by name
    depth: int | None = None  # the longest prompt, in tokens
    divergence: dict[str, float] = field(default_factory=dict)  # from the old build, by how the text was read
    used_mib: dict[str, int] = field(default_factory=dict)  # by device, after those measurements
    remarks: dict[str, str] = field(default_factory=dict)  # by what they are about

    def add_first_use(self, mib: dict[str, int]) -> None:
        """Adds the memory that first use took, by the card's UUID, to what the server holds."""
        self.first_use_mib = {card: size for card, size in mib.items() if card in self.gpu_mib}
        self.gpu_mib |= {card: self.gpu_mib[card] + size for card, size in self.first_use_mib.items()}

    def speed(self, name: str) -> float | None:
        return self.tokens_per_second if name == GENERATING else self.speeds.get(name)

    def set_speed(self, name: str, value: float | None) -> None:
        if name == GENERATING:
            self.tokens_per_second = value
        elif value:
            self.speeds[name] = value

    @property
    def refuses_late_system(self) -> bool:
        return not self.checks.get(shortcomings.LATE_SYSTEM, True)

    def shown(self) -> dict[str, str]:
        """Returns the checks and the measured figures as text, by label."""
        numbers = {
            **{f"divergence {method}": (value, ".4f") for method, value in self.divergence.items()},
            "depth in tokens": (self.depth, ",d"),
            GENERATING: (self.tokens_per_second, ".1f"),
            **{name: (value, ".1f") for name, value in self.speeds.items()},
            "draft acceptance": (self.draft_acceptance, ".0%"),
            "context per slot": (self.slot_context, "d"),
            **{f"MiB of {device}": (mib, ",d") for device, mib in self.used_mib.items()},
            "MiB on the GPU": (None if self.used_mib else sum(self.gpu_mib.values()) or None, ",d"),
            "seconds to load": (self.load_seconds, ".1f"),
        }
        texts = {name: "passed" if passed else "failed" for name, passed in self.checks.items()} | self.remarks
        return texts | {name: format(value, style) for name, (value, style) in numbers.items() if value is not None}


@dataclass
class Generation:
    number: int
    at: float
    by: str
    reason: str  # deploy, rebuild, refresh, rollback or revert
    spec: Spec
    figures: Figures = field(default_factory=Figures)
    replaces: int = 0  # the generation that a rollback from this one goes to; 0 for none

    @property
    def is_gated(self) -> bool:
        """Returns whether it has met the gate. One that was deployed while stopped or paused has not yet."""
        return bool(self.figures.checks)

    @property
    def context(self) -> int | None:
        """Returns the context of a slot that clients are promised. What is free on a GPU differs from load to load."""
        measured = self.figures.slot_context
        varies = measured and self.spec.demand and self.spec.chooses_its_context
        return int(measured * shortcomings.MIN_CONTEXT_SHARE) if measured and varies else measured

    @property
    def shared_context(self) -> SharedContext | None:
        """Returns the context that its slots share, if they do."""
        slots = self.figures.slots or 0
        if not (self.context and slots > 1 and self.spec.shares_context):
            return None
        numbers = {flag: int(value) for flag, value in self.spec.flags.items() if value.isdecimal() and int(value)}
        if "--kv-unified-per-slot" in numbers:  # no slot can outgrow its own context
            return SharedContext(numbers.get("--ctx-size", slots * self.context), self.context)
        # Whoever sets both `parallel` and `kv-unified` wants that many answers at once, whatever their length.
        share = self.context // slots if "--parallel" in numbers else None
        return SharedContext(self.context, numbers.get("--n-predict", share))

    @property
    def takes_images(self) -> bool:
        """Returns whether it reads images. Until a gate has tried, any projector counts, even one for audio."""
        checks = self.figures.checks
        if shortcomings.LATE_SYSTEM in checks:
            return checks.get(shortcomings.IMAGE, False)
        return "--mmproj" in self.spec.launch.argv


@dataclass(frozen=True)
class Proof:
    """The process and the files that gave the gate's right answer. If either changes, it must be asked again."""

    process: str = ""
    files: dict[str, str] = field(default_factory=dict)  # path -> size and time


@dataclass(frozen=True)
class Source:
    """The inventory that a service was last deployed from."""

    digest: str = field(metadata=wire.stored_as("said"))  # of all that it says about the service and its host
    checkout: str  # user@machine:folder
    host: str  # what it calls this host
    salt: str = field(default="", repr=False)  # it never leaves the host's own records

    @property
    def salted(self) -> str:
        """Returns `digest` as the lock file has it, against which no secret can be guessed."""
        return wire.digest(self.digest, self.salt) if self.salt else self.digest


@dataclass
class Record:
    generations: list[Generation]  # oldest first; the last one serves
    stopped: bool = False
    activated: float = 0  # when an activation last touched it, so that the watchdog sees no crash in that
    held_inputs: str = ""  # after a rollback: the inputs that `deploy` must not bring back
    rejected: dict[str, str] = field(default_factory=dict)  # version -> why
    source: Source | None = None  # None where that is not known
    proof: Proof | None = None  # from its gate; None where that is not known
    miscomputing: list[str] = field(default_factory=list)  # of those rejected, the engines that failed for their output
    to_revert: int = 0  # a generation that has failed its probation
    keys: str = ""  # the digest of the API keys that it had at its gate

    @property
    def current(self) -> Generation:
        return self.generations[-1]

    @property
    def kind(self) -> Kind:
        return self.current.spec.kind

    @property
    def rollback_target(self) -> Generation | None:
        return self.generation(self.current.replaces)

    def generation(self, number: int) -> Generation | None:
        return next((generation for generation in self.generations if generation.number == number), None)

    def archived(self) -> "Record":
        """Returns the record as it is kept while its service is not deployed."""
        return dataclasses.replace(self, held_inputs="", proof=None, keys="", to_revert=0)


@dataclass
class Trial:
    """An activation under way. If its job dies, this record is enough to undo it."""

    names: list[str]
    candidates: list[Spec]
    replaced: list[ForeignLaunch] = field(default_factory=list)


@dataclass(frozen=True)
class Change:
    """What one activation did."""

    reason: str
    replaced: list[str] = field(default_factory=list)  # each got a generation that follows another
    started: list[str] = field(default_factory=list)  # these did not run before
    stopped: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    took_over: list[str] = field(default_factory=list)  # from these foreign servers


@dataclass(frozen=True)
class Pause:
    """A time in which the host runs nothing but its gateway."""

    until: float = 0  # 0 for no set end

    @property
    def end(self) -> str:
        """The pause's end, worded to follow "paused"."""
        if not self.until:
            return "until it is started again"
        return time.strftime("until %Y-%m-%d %H:%M:%S %Z", time.localtime(self.until))


@dataclass(frozen=True)
class ScheduledUpdate:
    """A controller's timer, as the host knows of it. The times are by the host's clock."""

    when: str  # as in "every day at 04:17"
    checkout: str  # user@machine:folder
    due: float  # when the next run counts as missed
    last_run: float = 0
    outcome: str = ""  # of the last run

    @property
    def missed(self) -> str:
        return (
            f"A scheduled update was missed. It should run {self.when} from {self.checkout}. "
            "See `schedule --show` there. If it is no longer wanted, run `schedule --remove` in any checkout."
        )


class Wanted(enum.Enum):
    RUNNING = enum.auto()
    ON_DEMAND = enum.auto()
    STOPPED = enum.auto()
    PAUSED = enum.auto()


@dataclass
class State:
    format: int = FORMAT
    services: dict[str, Record] = field(default_factory=dict)
    trial: Trial | None = None
    watchdog: WatchdogSettings = field(default_factory=WatchdogSettings)
    restored: dict[str, Record] = field(default_factory=dict)  # removed, or from a backup; a deploy goes on with them
    latest: Change | None = None  # of the activations that did more than restart something
    uplinks: dict[str, Uplink] = field(default_factory=dict)  # by the gateway's host
    pause: Pause | None = None
    schedule: ScheduledUpdate | None = None
    former_roots: list[str] = field(default_factory=list)  # from which it has moved, until nothing runs there

    def wanted(self, name: str) -> Wanted:
        """Returns what is wanted of a service. It is derived, so that the end of a pause restores what was before."""
        record = self.services[name]
        if record.stopped:
            return Wanted.STOPPED
        if self.pause and record.kind is not Kind.GATEWAY:
            return Wanted.PAUSED
        return Wanted.ON_DEMAND if record.current.spec.demand else Wanted.RUNNING

    def names(self, *wanted: Wanted) -> list[str]:
        return [name for name in self.services if self.wanted(name) in wanted]

    def serving(self, name: str) -> Spec | None:
        record = self.services.get(name)
        return record.current.spec if record else None

    def mark_processes(self, root: str) -> None:
        """Notes in each bare process's spec under which rig_root it runs. A unit says so by itself."""
        for current in (record.current for record in self.services.values()):
            if current.spec.launch.runtime == "process" and not current.spec.launch.definition:
                launch = dataclasses.replace(current.spec.launch, definition=f"WorkingDirectory={root}")
                current.spec = dataclasses.replace(current.spec, launch=launch)

    def movable_engines(self) -> set[str]:
        """Returns the engines that work in any folder. One that is from conda, or links to it, holds its own path."""
        records = (self.restored | self.services).values()
        specs = [generation.spec for record in records for generation in record.generations]
        fixed = [spec for spec in specs if spec.pins.engine and spec.pins.engine.packages]
        fixed += [spec for spec in specs if any(path.startswith("toolkits/") for path in spec.artefacts)]
        return {path for spec in specs if spec not in fixed for path in spec.artefacts if path.startswith("engines/")}

    def share_of(self, name: str) -> list[str]:
        """Returns the service and its alternatives, or none if it has no share or loads on demand."""
        spec = self.services[name].current.spec
        share = "" if spec.demand else spec.share
        return [other for other, record in self.services.items() if share and record.current.spec.share == share]

    def running_in_place_of(self, name: str) -> str:
        """Returns the alternative that runs in place of a stopped service, or ""."""
        running = [other for other in self.share_of(name) if not self.services[other].stopped]
        return running[0] if running and name not in running else ""
