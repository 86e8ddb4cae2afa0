"""A systemd unit, which the controller rendered."""

import time

from llamarig.agent.runtimes.base import Presence, Runtime
from llamarig.agent.system import systemctl
from llamarig.agent.system.processes import Process
from llamarig.common import files
from llamarig.protocol import unitfile
from llamarig.protocol.names import SECRETS


class Systemd(Runtime):
    @property
    def handle(self) -> str:
        return self.names.unit(self.spec.name)

    def install(self) -> None:
        super().install()
        if secrets := self.secrets():
            files.write_atomic(self.own_file(SECRETS), unitfile.environment_file(secrets))
        else:
            self.own_file(SECRETS).unlink(missing_ok=True)
        systemctl.install(self.handle, self.spec.launch.definition, at_boot=not self.spec.demand)

    def uninstall(self) -> None:
        systemctl.uninstall(self.handle)
        self.own_file(SECRETS).unlink(missing_ok=True)

    def _start(self) -> None:
        with files.locked(self.rig.start_lock(self.spec.name)):
            systemctl.run("start", self.handle)

    def start_beside(self) -> None:
        systemctl.run("reload", self.handle)

    def stop(self) -> None:
        systemctl.stop(self.handle)

    def definition(self) -> str:
        return files.read(systemctl.unit_file(self.handle))

    def presence(self) -> Presence:
        for _ in range(20):  # whether an exit was a stop or a crash shows once systemd has cleaned up
            unit = systemctl.show(self.handle, "ActiveState", "MainPID", "NRestarts", "Job")
            process = Process.find(int(unit["MainPID"]))
            if process or unit["ActiveState"] != "deactivating":
                break
            time.sleep(0.05)
        # With Restart=always, only a stop or a dependency that failed leads here. At boot, its job may be waiting.
        if unit["ActiveState"] in ("inactive", "failed") and not unit.get("Job"):
            return Presence("halted" if self.definition() else "absent")
        return Presence("running" if process else "restarting", process, int(unit["NRestarts"]))

    def exit_status(self, cursor: int) -> int | None:
        return systemctl.exit_status(self.handle)
