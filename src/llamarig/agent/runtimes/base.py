"""The base class of the runtimes. Each method is safe to call twice."""

import abc
import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from llamarig.agent.runtimes.api import Api, api_for
from llamarig.agent.store import logs, manifest
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import unified_memory
from llamarig.agent.system.processes import Process
from llamarig.common import commands, files, gguf
from llamarig.common.errors import RigError
from llamarig.protocol import unitfile
from llamarig.protocol.logs import LogChunk
from llamarig.protocol.names import Names
from llamarig.protocol.spec import STOP_GRACE_SECONDS, Spec

CHECK_SECONDS = 120
EXIT_NOTICE_SECONDS = 1  # we may see that a process is gone before its parent does


@dataclass(frozen=True)
class Presence:
    """Whether a service's server is running, as its runtime sees it."""

    # restarting: the runtime will bring it back. halted: someone stopped it. absent: nobody will start it.
    status: Literal["running", "restarting", "halted", "absent"]
    process: Process | None = None
    restarts: int = 0  # by the runtime itself; they reveal crashes too quick to be seen


class Runtime(abc.ABC):
    grace = STOP_GRACE_SECONDS

    def __init__(self, rig: Rig, spec: Spec) -> None:
        self.rig = rig
        self.spec = spec
        # It may have been started under an earlier rig_root.
        self.names = Names(unitfile.working_directory(spec.launch.definition) or str(rig.root))
        self.log_file = Path(self.names.log(spec.name))

    @property
    def handle(self) -> str:
        """Identifies the unit, container or process. A generation with the same handle replaces this one by itself."""
        return self.spec.launch.runtime

    def start(self) -> None:
        self.write_inputs()
        self.release_page_cache()
        self._start()

    def release_page_cache(self) -> None:
        """Frees the page cache of the host's models, on unified memory. Call it before and after a load."""
        if self.spec.backend != "cuda":
            return
        specs = [self.spec]
        with contextlib.suppress(RigError):  # a state that cannot be read must not keep it from starting
            specs += [record.current.spec for record in self.rig.state().services.values()]
        words = [word for spec in specs for word in spec.launch.argv if word.endswith(".gguf")]
        unified_memory.release_page_cache({part for word in words for part in gguf.parts_of(word)})

    @abc.abstractmethod
    def _start(self) -> None: ...

    def start_beside(self) -> None:
        """Starts a second gateway beside the running one. The new one takes over by itself once it listens."""
        raise NotImplementedError

    @abc.abstractmethod
    def stop(self) -> None:
        """Stops the server with TERM, and with KILL after the grace period."""

    @abc.abstractmethod
    def presence(self) -> Presence: ...

    @abc.abstractmethod
    def exit_status(self, cursor: int) -> int | None:
        """Returns the exit status of the server that has just ended, and whose log begins at the cursor.

        It is negative for a signal, and None if the runtime does not know it.
        """

    def try_arguments(self, argv: list[str]) -> commands.Result:
        """Runs the engine as the service would, without touching the service."""
        return commands.run(argv, CHECK_SECONDS, self.spec.launch.env | self.spec.launch.secret_env)

    def install(self) -> None:
        """Writes what `start` needs. An always-loaded service is also set to start at boot, if the runtime can."""
        self.write_inputs()

    def write_inputs(self) -> None:
        """Creates the files that the command line names. A shipped file's path follows from its text."""
        self.rig.make_folders()
        with contextlib.suppress(OSError):  # a full disk must not keep it from starting
            manifest.change(self.rig, add=[manifest.service_folder(self.spec.name), *self.spec.launch.files])
        if self.spec.keyed:
            self.rig.key_file.ensure()
        if self.spec.prompt_folder:
            Path(self.spec.prompt_folder).mkdir(parents=True, exist_ok=True, mode=0o700)
        for path, text in self.spec.launch.files.items():
            if files.read(self.rig.root / path) != text:
                files.write_atomic(self.rig.root / path, text, 0o644)

    def uninstall(self) -> None:
        """Stops the service for good, so that a reboot does not bring it back."""
        self.stop()

    def definition(self) -> str:
        """Returns the unit or the Compose file as it is on disk, or ""."""
        return ""

    def latest_lines(self, count: int, since: float = 0) -> LogChunk:
        """Returns the log's last lines for people to read: with their times, and without those from our polling."""
        return logs.latest(self.rig, self.log_file, count, since)

    def following_lines(self, cursor: int) -> LogChunk:
        return logs.lines_after(self.log_file, cursor)

    def log_end(self) -> int:
        """Returns a cursor for `log_since` that points at the end of the log."""
        return self.log_file.stat().st_size if files.exists(self.log_file) else 0

    def log_since(self, cursor: int) -> tuple[str, int]:
        """Returns the text that was logged after the cursor, and the next cursor."""
        text, start = logs.read_since(self.log_file, cursor)
        return text.decode(errors="replace"), start + len(text)

    def api(self) -> Api:
        return api_for(self.spec, self.rig.key_file.first() if self.spec.keyed else "")

    def secrets(self) -> dict[str, str]:
        launch = self.spec.launch
        secrets = dict(launch.secret_env)
        if launch.key_env:
            secrets[launch.key_env] = self.rig.key_file.first()
        return secrets

    def own_file(self, name: str) -> Path:
        return Path(self.names.service_file(self.spec.name, name))
