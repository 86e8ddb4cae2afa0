"""One change to what a host serves, as a controller or the host itself asks for it."""

import dataclasses
from dataclasses import dataclass, field
from typing import Literal

from llamarig.protocol.foreign import ForeignLaunch, Replacement
from llamarig.protocol.spec import Spec
from llamarig.protocol.state import Pause, Source

UpdateReason = Literal["rebuild", "refresh"]
UPDATES = ("rebuild", "refresh")

# What an activation is for. Its `reason` is stored with each generation that it makes, and is shown to users.


@dataclass(frozen=True)
class Deploy:
    """Brings services to what the inventory says."""

    reason: Literal["deploy"] = "deploy"
    sources: dict[str, Source] = field(default_factory=dict)
    renamed: dict[str, str] = field(default_factory=dict)  # each new name with the old one, whose history it takes over
    replace: list[Replacement] = field(default_factory=list)  # foreign servers that are stopped and disabled
    compare: bool = False  # changed services must pass the gate for updates


@dataclass(frozen=True)
class Update:
    """Moves a service to newer versions, which must be as good as those before."""

    reason: UpdateReason
    sources: dict[str, Source] = field(default_factory=dict)
    force: bool = False  # skips the comparison of speeds
    accept: bool = False  # accepts outputs that differ from the old build's
    only_tries: bool = False  # the old generation comes back whatever the gate says, and nothing is remembered
    within: float | None = None  # seconds from its start, after which it is too late to stop anything


@dataclass(frozen=True)
class Rollback:
    """Brings back earlier generations. A revert is the watchdog's own."""

    reason: Literal["rollback", "revert"]
    back_to: dict[str, int] = field(default_factory=dict)  # the generation that each spec is from


@dataclass(frozen=True)
class Start:
    """Starts or restarts services. `key` is for new API keys, and `upgrade` for a new kind of gateway."""

    reason: Literal["start", "restart", "switch", "restore", "key", "upgrade"]
    load: list[str] = field(default_factory=list)  # the on-demand services that are to stay loaded


@dataclass(frozen=True)
class Stop:
    reason: Literal["stop", "destroy"]


@dataclass(frozen=True)
class BeginPause:
    seconds: float  # 0 for no set end
    suspend: list[str]  # the services that it takes down
    reason: Literal["pause"] = "pause"


Purpose = Deploy | Update | Rollback | Start | Stop | BeginPause


@dataclass(frozen=True)
class Activation:
    by: str
    purpose: Purpose
    start: list[Spec] = field(default_factory=list)
    park: list[Spec] = field(default_factory=list)  # recorded as stopped, to be gated when they start
    check: list[str] = field(default_factory=list)  # of those, the alternatives that meet the gate now, in turn
    defer: list[Spec] = field(default_factory=list)  # recorded during a pause, to be gated when that ends
    stop: list[str] = field(default_factory=list)
    remove: list[str] = field(default_factory=list)
    resume: Pause | None = None  # the pause that it ends
    held_inputs: dict[str, str] = field(default_factory=dict)  # for services on hold: the digest of the inventory now
    expected: dict[str, int] = field(default_factory=dict)  # the generations that it was planned from
    locked: dict[str, int] = field(default_factory=dict)  # the lock file's generations, which a wiped host must pass

    def with_spec(self, new: Spec) -> "Activation":
        """Returns a copy with that spec in place of the one of the same name."""
        start, park = ([new if spec.name == new.name else spec for spec in specs] for specs in (self.start, self.park))
        return dataclasses.replace(self, start=start, park=park)

    @property
    def names(self) -> list[str]:
        """The services whose servers it may stop or start."""
        recorded = [spec.name for spec in (*self.start, *self.defer)]
        return [*self.remove, *self.stop, *self.suspend, *self.check, *recorded]

    @property
    def checked(self) -> list[Spec]:
        return [spec for spec in self.park if spec.name in self.check]

    @property
    def compares(self) -> bool:
        """Returns whether each new generation must be as good as the one before it."""
        return bool(self.update) or self.deploy.compare

    # Shortcuts to the fields of `purpose`. Each is empty if the purpose is of another type.

    @property
    def deploy(self) -> Deploy:
        return self.purpose if isinstance(self.purpose, Deploy) else Deploy()

    @property
    def update(self) -> Update | None:
        return self.purpose if isinstance(self.purpose, Update) else None

    @property
    def back_to(self) -> dict[str, int]:
        return self.purpose.back_to if isinstance(self.purpose, Rollback) else {}

    @property
    def suspend(self) -> list[str]:
        return self.purpose.suspend if isinstance(self.purpose, BeginPause) else []

    @property
    def replaced(self) -> list[ForeignLaunch]:
        return [replacement.old for replacement in self.deploy.replace]
