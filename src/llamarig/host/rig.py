"""One rig_root: its folders, its state file and its API key."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from llamarig.errors import RigError
from llamarig.host import files
from llamarig.host.records import wire
from llamarig.host.records.names import FOLDERS, Names, slug
from llamarig.host.records.state import FORMAT, State

MARKER = ".llamarig"
NOBODY = 65534

# Not a virtual environment's link: units must outlive the checkout that deployed them.
PYTHON = sys.executable if sys.prefix == sys.base_prefix else os.path.realpath(sys.executable)


class Rig:
    def __init__(self, root: str, host_layer: str) -> None:
        self.root = Path(root)
        self.names = Names(root)
        self.host_layer = host_layer  # the digest of the code that is running
        self.state_file = self.root / "state.json"

    def create(self) -> None:
        if not (self.root / MARKER).exists():
            ours = (*FOLDERS, "state.json", "api-key")
            if taken := [name for name in ours if (self.root / name).exists()]:
                raise RigError(
                    f"{self.root} already has '{taken[0]}', which llamarig did not make.",
                    "Give rig_root a folder of its own, and list existing models under rig_model_dirs.",
                )
            self.root.mkdir(parents=True, exist_ok=True, mode=0o700)
            (self.root / MARKER).touch()
        for folder in FOLDERS:
            (self.root / folder).mkdir(exist_ok=True, mode=0o700)

    def command(self, *args: str) -> list[str]:
        """Runs another entry point of this same host layer."""
        return [PYTHON, "-I", str(self.root / "agent" / self.host_layer), *args]

    def run_file(self, name: str) -> Path:
        return self.root / "run" / name

    def service_lock(self, name: str) -> Path:
        """Held by whoever starts or stops the service, so that activation and watchdog never fight."""
        return self.run_file(f"{slug(name)}.service-lock")

    @property
    def activation_lock(self) -> Path:
        return self.run_file("activation.lock")

    def state(self) -> State:
        try:
            data = json.loads(self.state_file.read_bytes())
            if data["format"] > FORMAT:
                raise RigError(
                    f"{self.state_file} has format {data['format']}, and this llamarig reads up to {FORMAT}.",
                    "Upgrade llamarig.",
                )
            return wire.decode(State, data)
        except FileNotFoundError:
            return State()
        except (ValueError, KeyError, TypeError) as error:
            raise RigError(
                f"{self.state_file} is damaged ({error}).", "Restore it from a backup, or move it away and deploy."
            ) from error

    @contextlib.contextmanager
    def changing_state(self) -> Iterator[State]:
        with files.locked(self.run_file("state.lock")):
            state = self.state()
            yield state
            files.write_atomic(self.state_file, wire.dumps(state))

    def artefacts(self) -> list[str]:
        """What is finished. Work in progress has a name that begins with a dot."""
        found = [*self.root.glob("engines/*"), *self.root.glob("toolkits/*")]
        found += [path for path in self.root.glob("models/**/*") if path.is_file()]
        return sorted(str(path.relative_to(self.root)) for path in found if not path.name.startswith("."))

    def api_key(self) -> str:
        return files.read(self.names.key_file).strip()

    def ensure_api_key(self) -> None:
        if not self.api_key():  # an empty file would turn authentication off
            files.write_atomic(Path(self.names.key_file), f"rig-{os.urandom(24).hex()}\n")
