"""A detached process. The watchdog starts it again, and nothing does after a reboot."""

import os
import subprocess
from pathlib import Path

from llamarig.agent.runtimes.base import EXIT_NOTICE_SECONDS, Presence, Runtime
from llamarig.agent.system import processes
from llamarig.agent.system.processes import Process
from llamarig.protocol.names import slug

# Nothing else is inherited: a stray LLAMA_ARG_* in someone's shell would change the server.
INHERITED = ("PATH", "HOME", "USER", "LANG")


def inherited() -> dict[str, str]:
    return {name: os.environ[name] for name in INHERITED if name in os.environ}


class Detached(Runtime):
    _child: subprocess.Popen[bytes] | None = None  # where this object started the server

    @property
    def pid_file(self) -> Path:
        return self.rig.run_file(f"{slug(self.spec.name)}.service-pid")

    def _start(self) -> None:
        if self.presence().process:
            return
        self.stop()  # a wrapper script that died may have left its server
        env = inherited() | self.spec.launch.env | self.secrets()
        self._child = processes.detach(self.spec.launch.argv, self.log_file, env, self.rig.root, self.pid_file)

    def stop(self) -> None:
        if leader := self._leader():
            processes.end([*leader.members(), *self._orphans(leader)], self.grace)

    def presence(self) -> Presence:
        leader = self._leader()
        return Presence("running", leader) if leader and leader.alive else Presence("absent")

    def exit_status(self, cursor: int) -> int | None:
        """Only a process's parent is told."""
        try:
            return self._child.wait(EXIT_NOTICE_SECONDS) if self._child else None
        except subprocess.TimeoutExpired:
            return None

    def _leader(self) -> Process | None:
        """The process that was started last. Where nothing says which that was, it is known by its log."""
        if recorded := Process.once_recorded(self.pid_file):
            return recorded
        return leaders().get(str(self.log_file))

    def _orphans(self, leader: Process) -> list[Process]:
        """They stay in its session. Its number may since have gone to another, whose processes work elsewhere."""
        return [
            each
            for each in processes.mine()
            if each.session == leader.pid and (each.output == str(self.log_file) or each.folder == str(self.rig.root))
        ]


def leaders() -> dict[str, Process]:
    """The processes that lead a session, by where their output goes."""
    return {each.output: each for each in processes.mine() if each.session == each.pid}
