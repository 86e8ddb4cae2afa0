"""A container under Docker Compose, from a file that the controller rendered."""

import os
import re
import time
from pathlib import Path

from llamarig.agent.runtimes.base import CHECK_SECONDS, EXIT_NOTICE_SECONDS, Presence, Runtime
from llamarig.agent.store import images
from llamarig.agent.system import docker, nvidia
from llamarig.agent.system.processes import Process
from llamarig.common import commands, files
from llamarig.common.signatures import NOISE
from llamarig.protocol.logs import MAX_LINES, LogChunk
from llamarig.protocol.names import NOBODY, PRIVATE_COMPOSE, UVM_NODE

# How many lines our polling may have logged after the wanted ones: usually, and in a whole night.
NOISE_LINES, NIGHTS_NOISE_LINES = 1000, 200_000


class Compose(Runtime):
    @property
    def handle(self) -> str:
        """The container's name. Its file says under which rig_root it was started."""
        match = re.search(r'container_name: "?(llamarig-[\w-]+)', self.spec.launch.definition)
        return match[1] if match else self.rig.names.service(self.spec.name)

    @property
    def _file(self) -> Path:
        return self.own_file("compose.yml")

    def _compose(self, project: str, file: Path) -> list[str]:
        return docker.compose_command(project, file, self.rig.root / PRIVATE_COMPOSE / "bin/docker-compose")

    def write_inputs(self) -> None:
        super().write_inputs()
        if UVM_NODE in self.spec.launch.definition:
            nvidia.make_device_nodes()
        if self.spec.keyed and os.getuid() == 0:
            os.chown(self.rig.names.key_file, NOBODY, NOBODY)  # the container's user; rig_root stays root's
        if self.spec.prompt_folder and os.getuid() == 0:
            os.chown(self.spec.prompt_folder, NOBODY, NOBODY)

    def try_arguments(self, argv: list[str]) -> commands.Result:
        self.write_inputs()  # they are mounted
        file = self.own_file("check.yml")
        files.write_atomic(file, self.spec.launch.definition)
        compose = self._compose(f"{self.handle}--check", file)
        env = docker.environment() | self.secrets()
        try:
            return commands.run([*compose, "run", "--rm", "-T", "server", *argv[1:]], CHECK_SECONDS, env)
        finally:
            commands.run([*compose, "down", "--remove-orphans", "--timeout", "0"], env=env)
            file.unlink()

    def install(self) -> None:
        super().install()
        images.tag_for_rollback(self.rig, self.spec.launch.image)
        if self.definition() != self.spec.launch.definition:
            files.write_atomic(self._file, self.spec.launch.definition)

    def uninstall(self) -> None:
        self.stop()
        docker.remove_container(self.handle)
        docker.remove_network(f"{self.handle}_default")
        self._file.unlink(missing_ok=True)

    def _start(self) -> None:
        compose = self._compose(self.handle, self._file)
        commands.check_output(
            [*compose, "up", "--detach", "--pull", "never"], env=docker.environment() | self.secrets()
        )

    def stop(self) -> None:
        docker.stop_container(self.handle, self.grace)

    def definition(self) -> str:
        return files.read(self._file)

    def presence(self) -> Presence:
        container = docker.container(self.handle)
        state = container.get("State")
        if not state or state["Status"] in ("created", "dead") or (state["Error"] and not state["Running"]):
            return Presence("absent")  # Docker does not retry a start that failed, as one before the driver does
        if state["Status"] in ("exited", "paused", "removing"):
            return Presence("halted")
        process = Process.find(state["Pid"])
        return Presence("running" if process else "restarting", process, container["RestartCount"])

    def exit_status(self, cursor: int) -> int | None:
        commands.wait_until(lambda: docker.exit_status(self.handle, cursor) is not None, EXIT_NOTICE_SECONDS, 0.1)
        return docker.exit_status(self.handle, cursor)

    def run_inside(self, *argv: str) -> str:
        """Runs a command in the container, and returns its output."""
        return docker.run_inside(self.handle, list(argv)).output

    def latest_lines(self, count: int, since: float = 0) -> LogChunk:
        return self._lines_after(int(since * docker.NANOSECONDS), count)

    def following_lines(self, cursor: int) -> LogChunk:
        return self._lines_after(cursor + 1, MAX_LINES)

    def _lines_after(self, start_ns: int, count: int) -> LogChunk:
        now = self.log_end()
        for limit in (count + NOISE_LINES, MAX_LINES + NIGHTS_NOISE_LINES):
            written = docker.log_lines(self.handle, start_ns, now, limit)
            lines = [line for line in written if not NOISE.search(line.text)]
            if len(lines) >= count or len(written) < limit:
                break
        return LogChunk(lines[-count:] if count else [], now)

    def log_end(self) -> int:
        return time.time_ns()

    def log_since(self, cursor: int) -> tuple[str, int]:
        now = self.log_end()
        return docker.log_between(self.handle, cursor + 1, now), now
