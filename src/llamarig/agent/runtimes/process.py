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
START_SECONDS = 30  # for a keeper to start its server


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
        self.pid_file.unlink(missing_ok=True)  # so that it is looked for by its log, if this is cut off
        self.start_beside()
        if process := Process.find(self._pid):
            process.record(self.pid_file)

    def start_beside(self) -> None:
        env = inherited() | self.spec.launch.env | self.secrets()
        self._pid = exit_logger.start(self.spec.launch.argv, self.log_file, env, self.rig.root, self._start_lock)

    def stop(self) -> None:
        by_their_log = [each for each in logging_to(self.log_file) if each.session == each.pid]
        for leader in filter(None, {self._leader(), *by_their_log}):
            processes.end([*leader.members(), *self._orphans(leader)], self.grace)

    def presence(self) -> Presence:
        leader = self._leader()
        if not (leader and leader.alive):
            return Presence("absent")
        self._pid = leader.pid
        return Presence("running", leader)

    def exit_status(self, cursor: int) -> int | None:
        def noted() -> int | None:
            return exit_logger.exit_status(self.log_since(cursor)[0], self._pid)

        commands.wait_until(lambda: noted() is not None, EXIT_NOTICE_SECONDS)
        return noted()

    def _leader(self) -> Process | None:
        """The process that was started last. Where nothing says which that was, it is known by its log."""
        if recorded := Process.last_recorded(self.pid_file):
            return recorded
        commands.wait_until(lambda: not files.is_locked(self._start_lock), START_SECONDS)
        return leaders().get(str(self.log_file))

    def _orphans(self, leader: Process) -> list[Process]:
        """They stay in its session. Its number may since have gone to another, whose processes work elsewhere."""
        return [
            each
            for each in processes.of_this_user()
            if each.session == leader.pid and (each.output == str(self.log_file) or each.folder == str(self.rig.root))
        ]


def leaders() -> dict[str, Process]:
    """The processes that lead a session, by where their output goes."""
    return {each.output: each for each in processes.of_this_user() if each.session == each.pid}


def logging_to(log: Path | str) -> list[Process]:
    return [each for each in processes.of_this_user() if each.output == str(log)]
