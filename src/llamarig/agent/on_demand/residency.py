"""Which of the models that load on demand have their room now.

The scheduler and activations write down what is to be, and each model's monitor carries it out. It holds for one boot,
so its times are by the monotonic clock.
"""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from llamarig.agent.store.rig import Rig
from llamarig.agent.store.run_files import RunFile
from llamarig.agent.system import processes
from llamarig.common import files, wire
from llamarig.protocol.state import Proof

SETTLE_SECONDS = 5  # that a driver may take to give back the memory of a process that has ended


@dataclass
class Stay:
    """One model's time in memory: from when it is given room until its server has ended."""

    since: float
    used: float
    ready: float = 0  # when it began to serve
    proof: Proof | None = None  # the process that serves, and its files as they were then
    leaving: Literal["", "idle", "room", "fault", "asked"] = ""  # why it takes no new requests
    is_put_back: bool = False  # after a trial, and not for a request


@dataclass(frozen=True)
class Inability:
    """Why a model did not load. Until its time is up, requests are told so, and nothing is tried."""

    until: float
    cause: str
    remedy: str = ""
    obstacle: str = ""  # the kind of incident, where the host was at fault and the server was never started


@dataclass(frozen=True)
class Need:
    """What one service takes for itself."""

    name: str
    port: int
    share: str = ""
    mib: dict[str, int] = field(default_factory=dict)  # by device
    spare_mib: dict[str, int] = field(default_factory=dict)  # what should stay free beside that
    certain_mib: dict[str, int] = field(default_factory=dict)  # what it cannot load without
    gpu: Literal["none", "known", "unknown"] = "none"  # its use of one


@dataclass
class Residency:
    boot: str = ""
    stays: dict[str, Stay] = field(default_factory=dict)
    unable: dict[str, Inability] = field(default_factory=dict)
    guest: Need | None = None  # of the server that a trial is about to start, or is checking
    displaced: dict[str, float] = field(default_factory=dict)  # by a trial; each with when it was last used
    freed: float = 0  # when a server last ended, if none has been given room since
    due_mib: dict[str, int] = field(default_factory=dict)  # by device: usable once those leaving have gone

    def admit(self, name: str, stay: Stay) -> None:
        self.stays[name] = stay
        self.displaced.pop(name, None)
        self.freed, self.due_mib = 0, {}

    def release(self, name: str) -> None:
        if self.stays.pop(name, None):
            self.freed = time.monotonic()

    def first_to_go(self) -> list[str]:
        """Those that are leaving anyway, and then the least recently used."""
        return sorted(self.stays, key=lambda name: (not self.stays[name].leaving, self.stays[name].used))

    def refusing(self, name: str, now: float) -> Inability | None:
        unable = self.unable.get(name)
        return unable if unable and now < unable.until else None


def read(rig: Rig) -> Residency:
    with contextlib.suppress(ValueError, TypeError):
        found = wire.loads(Residency, files.read(rig.run_file(RunFile.RESIDENCY)))
        if found.boot == processes.boot_id():
            return found
    return Residency(processes.boot_id())


@contextlib.contextmanager
def changing(rig: Rig) -> Iterator[Residency]:
    file = rig.run_file(RunFile.RESIDENCY)
    with files.locked(rig.run_file(RunFile.RESIDENCY_LOCK)):
        residency = read(rig)
        yield residency
        if (text := wire.dumps(residency)) != files.read(file):
            files.write_note(file, text)
