"""A detached process. The watchdog starts it again, and nothing does after a reboot."""

import os
from pathlib import Path

from llamarig.host import processes
from llamarig.host.processes import Process
from llamarig.host.records.names import slug
from llamarig.host.runtimes.base import Presence, Runtime

# Nothing else is inherited: a stray LLAMA_ARG_* in someone's shell would change the server.
INHERITED = ("PATH", "HOME", "USER", "LANG")


def inherited() -> dict[str, str]:
    return {name: os.environ[name] for name in INHERITED if name in os.environ}


class Detached(Runtime):
    @property
    def _pid_file(self) -> Path:
        return self.rig.run_file(f"{slug(self.spec.name)}.service-pid")

    def start(self) -> None:
        if Process.recorded(self._pid_file):
            return
        env = inherited() | self.spec.launch.env | self.secrets()
        processes.detach(self.spec.launch.argv, self.log_file, env, self.rig.root, self._pid_file)

    def stop(self) -> None:
        if process := Process.recorded(self._pid_file):
            process.end(self.grace)

    def presence(self) -> Presence:
        process = Process.recorded(self._pid_file)
        return Presence("running", process) if process else Presence("absent")
