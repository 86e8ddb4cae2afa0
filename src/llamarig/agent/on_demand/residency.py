"""Records which of the models that load on demand have room in memory now.

The scheduler and activations decide, and each model's monitor starts or stops its server to match:

    not loaded --admit--> loading --mark_ready--> ready --ask_to_unload--> unloading --release--> not loaded

The record holds for one boot, so its times are by the monotonic clock.
"""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from llamarig.agent.store.rig import Rig
from llamarig.agent.store.run_files import RunFile
from llamarig.agent.system import processes
from llamarig.common import files, wire
from llamarig.protocol.service_state import ServiceState
from llamarig.protocol.state import Proof

SETTLE_SECONDS = 5  # that a driver may take to give back the memory of a process that has ended
BLOCKED_SECONDS = 10  # until a model that its host could not load is tried again
UnloadReason = Literal["idle", "room", "fault", "asked"]


@dataclass(frozen=True)
class LoadedModel:
    """A model from when it is given room until its server has ended."""

    admitted_at: float = field(metadata=wire.stored_as("since"))
    used_at: float = field(metadata=wire.stored_as("used"))
    ready_at: float = field(default=0, metadata=wire.stored_as("ready"))  # 0 while it loads
    proof: Proof | None = None  # the process that serves, and its files as they were then
    # Once this is set, it takes no new requests.
    unload_reason: Literal["", UnloadReason] = field(default="", metadata=wire.stored_as("leaving"))
    is_put_back: bool = False  # it was admitted after a trial, and not for a request


@dataclass(frozen=True)
class LoadFailure:
    """Why a model did not load. Until its time is up, requests are refused with this cause, and no load is tried."""

    until: float
    cause: str
    remedy: str = ""
    obstacle: str = ""  # the kind of incident, where the host was at fault and not the server

    @property
    def state(self) -> ServiceState:
        return "blocked" if self.obstacle else "failing"


@dataclass(frozen=True)
class Need:
    """The port and the memory that one service takes."""

    name: str
    port: int
    share: str = ""
    mib: dict[str, int] = field(default_factory=dict)  # by device
    spare_mib: dict[str, int] = field(default_factory=dict)  # what should stay free beside that
    certain_mib: dict[str, int] = field(default_factory=dict)  # what it cannot load without
    gpu: Literal["none", "known", "unknown"] = "none"  # whether it uses a GPU, and if so, whether the amount is known


@dataclass
class Stored:
    """The contents of residency.json."""

    boot: str = ""
    loaded: dict[str, LoadedModel] = field(default_factory=dict, metadata=wire.stored_as("stays"))
    failures: dict[str, LoadFailure] = field(default_factory=dict, metadata=wire.stored_as("unable"))
    candidate: Need | None = field(default=None, metadata=wire.stored_as("guest"))
    evicted: dict[str, float] = field(default_factory=dict, metadata=wire.stored_as("displaced"))
    freed_at: float = field(default=0, metadata=wire.stored_as("freed"))
    due_mib: dict[str, int] = field(default_factory=dict)


class Residency:
    """The record at one moment. Only its methods change it, and they ignore a model that is not in it."""

    def __init__(self, stored: Stored, clock: Callable[[], float] = time.monotonic) -> None:
        self._stored = stored
        self._clock = clock

    @property
    def now(self) -> float:
        return self._clock()

    @property
    def loaded(self) -> Mapping[str, LoadedModel]:
        return self._stored.loaded

    @property
    def failures(self) -> Mapping[str, LoadFailure]:
        """Each model's latest failure, until it has loaded again."""
        return self._stored.failures

    @property
    def candidate(self) -> Need | None:
        """The need of the server that a trial is about to start, or is checking."""
        return self._stored.candidate

    @property
    def evicted(self) -> Mapping[str, float]:
        """The models that a trial unloaded and that are to be put back, each with when it was last used."""
        return self._stored.evicted

    @property
    def due_mib(self) -> Mapping[str, int]:
        """By device, the memory that will be usable once the models that make room have gone."""
        return self._stored.due_mib

    @property
    def is_settling(self) -> bool:
        """True if a server has just ended, so that its memory may not show as free yet."""
        return bool(self._stored.freed_at) and self.now - self._stored.freed_at < SETTLE_SECONDS

    def eviction_order(self) -> list[str]:
        """Returns the loaded models: first those that are unloading anyway, and then the least recently used."""
        return sorted(self.loaded, key=lambda name: (not self.loaded[name].unload_reason, self.loaded[name].used_at))

    def recent_failure(self, name: str) -> LoadFailure | None:
        """Returns the failure for which the model is not to be loaded now, if there is one."""
        failure = self.failures.get(name)
        return failure if failure and self.now < failure.until else None

    # Loading.

    def admit(self, name: str, is_put_back: bool = False) -> None:
        """Gives a model its room, upon which its monitor starts the server."""
        last_used = self._stored.evicted.pop(name, self.now)
        self._stored.loaded[name] = LoadedModel(
            self.now, last_used if is_put_back else self.now, is_put_back=is_put_back
        )
        self._stored.freed_at, self._stored.due_mib = 0, {}

    def adopt(self, name: str) -> None:
        """Gives room to a server that runs without any, as Docker's do after a reboot."""
        self._stored.loaded.setdefault(name, LoadedModel(self.now, self.now))

    def mark_ready(self, name: str, proof: Proof | None) -> None:
        """Lets the gateways send requests to the process that `proof` names."""
        self._stored.failures.pop(name, None)
        self._update(name, ready_at=self.now, proof=proof)

    def mark_loading(self, name: str) -> None:
        """Undoes `mark_ready`, for a server that its runtime has restarted."""
        self._stored.failures.pop(name, None)
        self._update(name, ready_at=0, proof=None)

    def mark_used(self, name: str, at: float) -> None:
        if model := self.loaded.get(name):
            self._update(name, used_at=max(model.used_at, at))

    def refuse(self, name: str, seconds: float, cause: str, remedy: str, obstacle: str = "") -> None:
        """Records a failure, so that requests for the model are refused for that many seconds."""
        self._stored.failures[name] = LoadFailure(self.now + seconds, cause, remedy, obstacle)

    # Unloading.

    def ask_to_unload(self, name: str, reason: UnloadReason) -> None:
        """Marks a model to be unloaded once its requests are done. The most pressing of several reasons is kept."""
        if model := self.loaded.get(name):
            ranks = {"": 0, "idle": 1, "asked": 1, "room": 2, "fault": 3}
            if ranks[reason] > ranks[model.unload_reason]:
                self._update(name, unload_reason=reason)

    def make_room(self, names: Collection[str], due_mib: dict[str, int]) -> None:
        """Marks those models to be unloaded for another. `due_mib` counts only while all still hold their memory."""
        if any(self.loaded[name].unload_reason != "room" for name in names):
            self._stored.due_mib = due_mib
        for name in names:
            self.ask_to_unload(name, "room")

    def cancel_unload(self, name: str) -> None:
        """Keeps a model that was to be unloaded, unless that was for a fault."""
        if (model := self.loaded.get(name)) and model.unload_reason != "fault":
            self._update(name, unload_reason="")

    def release(self, name: str) -> None:
        """Frees the room of a model whose server has ended."""
        if self._stored.loaded.pop(name, None):
            self._stored.freed_at = self.now

    # Trials.

    def begin_trial(self, names: Collection[str]) -> None:
        """Hands those services to a trial, which stops and starts them itself. Any that is loaded counts as evicted."""
        self._stored.candidate = None
        for name in names:
            self._stored.failures.pop(name, None)
            if model := self._stored.loaded.pop(name, None):
                self._stored.evicted[name] = model.used_at

    def reserve_for_candidate(self, need: Need) -> None:
        self._stored.candidate = need

    def evict_for_candidate(self, names: Collection[str]) -> None:
        """Marks those models to be unloaded, and put back after the trial unless they were unloading anyway."""
        for name in names:
            if (model := self.loaded.get(name)) and not model.unload_reason:
                self._stored.evicted[name] = model.used_at
                self.ask_to_unload(name, "room")

    def release_candidate(self) -> None:
        self._stored.candidate, self._stored.freed_at = None, self.now

    def drop_evicted(self, names: Collection[str]) -> None:
        """Gives up on putting those models back."""
        self._stored.evicted = {name: used_at for name, used_at in self.evicted.items() if name not in names}

    # Housekeeping.

    def keep_only(self, names: Collection[str]) -> None:
        """Forgets the room of all other services, which no longer load on demand."""
        self._stored.loaded = {name: model for name, model in self.loaded.items() if name in names}
        self.drop_evicted(self.evicted.keys() - set(names))

    def expire_obstacles(self) -> None:
        """Forgets what kept models from loading, once its time is up. A server's own failure stays until it loads."""
        failures = self.failures.items()
        self._stored.failures = {name: old for name, old in failures if not old.obstacle or self.now < old.until}

    def _update(self, name: str, **changes: Any) -> None:
        if model := self.loaded.get(name):
            self._stored.loaded[name] = dataclasses.replace(model, **changes)


def read(rig: Rig) -> Residency:
    """Returns a copy, whose changes are not stored."""
    return Residency(_read(rig))


@contextlib.contextmanager
def changing(rig: Rig) -> Iterator[Residency]:
    """Yields the record under its lock, and stores it afterwards if it has changed."""
    file = rig.run_file(RunFile.RESIDENCY)
    with files.locked(rig.run_file(RunFile.RESIDENCY_LOCK)):
        stored = _read(rig)
        yield Residency(stored)
        if (text := wire.dumps(stored)) != files.read(file):
            files.write_note(file, text)


def _read(rig: Rig) -> Stored:
    with contextlib.suppress(ValueError, TypeError):
        stored = wire.loads(Stored, files.read(rig.run_file(RunFile.RESIDENCY)))
        if stored.boot == processes.boot_id():
            return stored
    return Stored(processes.boot_id())
