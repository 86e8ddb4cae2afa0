"""A container under Docker Compose, from a file that the controller rendered."""

import os
import re
import time
from pathlib import Path

from llamarig.agent.runtimes.base import CHECK_SECONDS, Presence, Runtime
from llamarig.agent.system import docker
from llamarig.agent.system.processes import Process
from llamarig.common import commands, files
from llamarig.protocol.names import NOBODY, PRIVATE_COMPOSE

NANOSECONDS = 10**9


class Compose(Runtime):
    @property
    def handle(self) -> str:
        """The container's name. Its file says under which rig_root it was started."""
        named = re.search(r'container_name: "?(llamarig-[\w-]+)', self.spec.launch.definition)
        return named[1] if named else self.rig.names.service(self.spec.name)

    @property
    def _file(self) -> Path:
        return self.own_file("compose.yml")

    def _compose(self, project: str, file: Path) -> list[str]:
        private = self.rig.root / PRIVATE_COMPOSE / "bin/docker-compose"
        program = [str(private)] if private.exists() else ["docker", "compose"]
        return [*program, "--project-name", project, "--file", str(file)]

    def write_inputs(self) -> None:
        super().write_inputs()
        if self.spec.keyed and os.getuid() == 0:
            os.chown(self.rig.names.key_file, NOBODY, NOBODY)  # the container's user; rig_root stays root's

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
        if self.definition() != self.spec.launch.definition:
            files.write_atomic(self._file, self.spec.launch.definition)

    def uninstall(self) -> None:
        self.stop()
        docker.request(f"/containers/{self.handle}?force=true", "DELETE")
        docker.request(f"/networks/{self.handle}_default", "DELETE")
        self._file.unlink(missing_ok=True)

    def _start(self) -> None:
        compose = self._compose(self.handle, self._file)
        commands.must([*compose, "up", "--detach", "--pull", "never"], env=docker.environment() | self.secrets())

    def stop(self) -> None:
        docker.request(f"/containers/{self.handle}/stop?t={self.grace}", "POST", timeout=120)

    def definition(self) -> str:
        return files.read(self._file)

    def presence(self) -> Presence:
        container = docker.get(f"/containers/{self.handle}/json") or {}
        state = container.get("State")
        if not state or state["Status"] in ("created", "dead") or (state["Error"] and not state["Running"]):
            return Presence("absent")  # Docker does not retry a start that failed, as one before the driver does
        if state["Status"] in ("exited", "paused", "removing"):
            return Presence("halted")
        process = Process.find(state["Pid"])
        return Presence("running" if process else "restarting", process, container["RestartCount"])

    def inside(self, *argv: str) -> str:
        return commands.run(["docker", "exec", self.handle, *argv], 30, docker.environment()).output

    def log_tail(self, lines: int) -> str:
        return self._log(f"tail={lines}").rstrip("\n")

    def log_end(self) -> int:
        return time.time_ns()

    def log_since(self, cursor: int) -> tuple[str, int]:
        now = self.log_end()
        since, until = (f"{moment // NANOSECONDS}.{moment % NANOSECONDS:09d}" for moment in (cursor + 1, now))
        return self._log(f"tail=2000&since={since}&until={until}"), now

    def _log(self, query: str) -> str:
        stream = docker.request(f"/containers/{self.handle}/logs?stdout=1&stderr=1&{query}") or b""
        parts, at = [], 0
        while at < len(stream):  # frames: an 8-byte header that ends with the length
            end = at + 8 + int.from_bytes(stream[at + 4 : at + 8], "big")
            parts.append(stream[at + 8 : end])
            at = end
        return b"".join(parts).decode(errors="replace")
