"""A detached process. The watchdog starts it again, and nothing does after a reboot."""

import os
from pathlib import Path

from llamarig.agent.runtimes import exit_logger
from llamarig.agent.runtimes.base import EXIT_NOTICE_SECONDS, Presence, Runtime
from llamarig.agent.store.rig import Rig
from llamarig.agent.store.run_files import RunFile
from llamarig.agent.system import processes
from llamarig.agent.system.processes import Process
from llamarig.common import commands, files
from llamarig.protocol.names import slug

# Nothing else is inherited: a stray LLAMA_ARG_* in someone's shell would change the server.
INHERITED = ("PATH", "HOME", "USER", "LANG")
START_SECONDS = 30  # for exit_logger's parent process to start its server


def inherited() -> dict[str, str]:
    return {name: os.environ[name] for name in INHERITED if name in os.environ}


def pid_file(rig: Rig, name: str) -> Path:
    return rig.run_file(RunFile.SERVICE_PID, slug(name))


class Detached(Runtime):
    _pid = 0  # of the latest server that this object started or saw

    @property
    def pid_file(self) -> Path:
        return pid_file(self.rig, self.spec.name)

    @property
    def _start_lock(self) -> Path:
        return self.rig.start_lock(self.spec.name)

    def _start(self) -> None:
        if self.presence().process:
            return
        self.stop()  # a wrapper script that died may have left its server
        self.pid_file.unlink(missing_ok=True)  # if this start is interrupted, the server is then found by its log
        self.start_beside()
        if process := Process.find(self._pid):
            process.record(self.pid_file)

    def start_beside(self) -> None:
        env = inherited() | self.spec.launch.env | self.secrets()
        self._pid = exit_logger.start(self.spec.launch.argv, self.log_file, env, self.rig.root, self._start_lock)

    def stop(self) -> None:
        by_their_log = [process for process in logging_to(self.log_file) if process.session == process.pid]
        for leader in filter(None, {self._leader(), *by_their_log}):
            processes.end([*leader.members(), *self._orphans(leader)], self.grace)

    def presence(self) -> Presence:
        leader = self._leader()
        if not (leader and leader.alive):
            return Presence("absent")
        self._pid = leader.pid
        return Presence("running", leader)

    def exit_status(self, cursor: int) -> int | None:
        def logged_status() -> int | None:
            return exit_logger.exit_status(self.log_since(cursor)[0], self._pid)

        commands.wait_until(lambda: logged_status() is not None, EXIT_NOTICE_SECONDS)
        return logged_status()

    def _leader(self) -> Process | None:
        """Returns the process that was started last. Without a PID file, it is found by its log."""
        if recorded := Process.last_recorded(self.pid_file):
            return recorded
        commands.wait_until(lambda: not files.is_locked(self._start_lock), START_SECONDS)
        return leaders().get(str(self.log_file))

    def _orphans(self, leader: Process) -> list[Process]:
        """Returns the processes left in the leader's session. As its ID may be reused, log or folder must match too."""
        return [
            process
            for process in processes.of_this_user()
            if process.session == leader.pid
            and (process.output == str(self.log_file) or process.folder == str(self.rig.root))
        ]


def leaders() -> dict[str, Process]:
    """Returns this user's session leaders, by the file that their output goes to."""
    return {process.output: process for process in processes.of_this_user() if process.session == process.pid}


def logging_to(log: Path | str) -> list[Process]:
    return [process for process in processes.of_this_user() if process.output == str(log)]
