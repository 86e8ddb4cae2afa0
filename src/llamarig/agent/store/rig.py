"""One rig_root: its folders, its state file and its API key."""

import contextlib
import copy
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from llamarig.agent.store.apikey import KeyFile
from llamarig.agent.store.run_files import RunFile
from llamarig.common import files
from llamarig.common.errors import RigError
from llamarig.common.store import Store
from llamarig.protocol import migrations
from llamarig.protocol.names import FOLDERS, Names, slug
from llamarig.protocol.state import FORMAT, State

MARKER = ".llamarig"

# Not a virtual environment's link: units must outlive the checkout that deployed them.
PYTHON = sys.executable if sys.prefix == sys.base_prefix else os.path.realpath(sys.executable)


class Rig:
    def __init__(self, root: str, agent_digest: str) -> None:
        self.root = Path(root)
        self.names = Names(root)
        self.agent_digest = agent_digest  # the digest of the code that is running
        self.store = Store(
            self.root / "state.json",
            self.run_file(RunFile.STATE_COPY),
            State,
            FORMAT,
            required_key="services",
            migrate=migrations.state,
        )
        self.key_file = KeyFile(Path(self.names.key_file), self.root / "run")
        self.fallback: State | None = None  # for when the state file and its copy are both lost
        self._cached: tuple[str, State] | None = None

    def create(self) -> None:
        if not (self.root / MARKER).exists():
            reserved = (*FOLDERS, "state.json", "api-key")
            if taken := [name for name in reserved if (self.root / name).exists()]:
                raise RigError(
                    f"{self.root} already has '{taken[0]}', which llamarig did not make.",
                    "Give rig_root a folder of its own, and list existing models under rig_model_dirs.",
                )
            self.root.mkdir(parents=True, exist_ok=True, mode=0o700)
            (self.root / MARKER).touch()
        self.make_folders()

    def make_folders(self) -> None:
        for folder in FOLDERS:
            (self.root / folder).mkdir(exist_ok=True, mode=0o700)

    def command(self, *args: str) -> list[str]:
        """Returns the command that runs another entry point of this same agent."""
        return [PYTHON, "-I", str(self.root / "agent" / self.agent_digest), *args]

    def run_file(self, file: RunFile, key: str = "") -> Path:
        return self.root / "run" / file.name_for(key)

    def service_lock(self, name: str) -> Path:
        """Returns the lock for starting or stopping the service, which keeps activations and the watchdog apart."""
        return self.run_file(RunFile.SERVICE_LOCK, slug(name))

    def start_lock(self, name: str) -> Path:
        """Returns the lock held while the service's unit starts. `service_lock` is also held for mere checks."""
        return self.run_file(RunFile.START_LOCK, slug(name))

    @property
    def activation_lock(self) -> Path:
        return self.run_file(RunFile.ACTIVATION_LOCK)

    def state(self) -> State:
        reading = self.store.read()
        if state := reading.value or copy.deepcopy(self.fallback):
            return state
        if reading.is_missing:
            return State()
        raise RigError(f"{self.store.file} {reading.fault}.", "Run `deploy`, which mends it.")

    def cached_state(self) -> State:
        """Returns the same object for as long as the file's text is unchanged. The caller must not change it."""
        text, cached = files.read(self.store.file), self._cached
        if not cached or cached[0] != text:
            cached = self._cached = text, self.state()
        return cached[1]

    @contextlib.contextmanager
    def changing_state(self) -> Iterator[State]:
        with files.locked(self.run_file(RunFile.STATE_LOCK)):
            state = self.state()
            yield state
            self.store.write(state)

    def repair_state(self) -> None:
        """Rewrites the state file or its copy from the other."""
        with self.changing_state():
            pass

    def artefacts(self) -> list[str]:
        """Returns the finished engines, toolkits and models. Work in progress has a name that begins with a dot."""
        paths = [*self.root.glob("engines/*"), *self.root.glob("toolkits/*")]
        paths += [path for path in self.root.glob("models/**/*") if path.is_file()]
        return sorted(str(path.relative_to(self.root)) for path in paths if not path.name.startswith("."))
