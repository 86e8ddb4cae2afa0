"""One controller changes a host at a time. The claim ends with its session, or with its controller's silence."""

import contextlib
import os
import time

from llamarig.agent.store.rig import Rig
from llamarig.agent.store.run_files import RunFile
from llamarig.agent.system.processes import Process
from llamarig.common import files
from llamarig.common.errors import RigError

SILENT_SECONDS = 8


class Claim:
    def __init__(self, rig: Rig) -> None:
        self._lock = rig.run_file(RunFile.CONTROLLER_LOCK)
        self._holder = rig.run_file(RunFile.CONTROLLER_TASK)
        self._pid = rig.run_file(RunFile.CONTROLLER_PID)
        self._descriptor: int | None = None
        self.renewed = time.monotonic()

    def renew(self) -> None:
        self.renewed = time.monotonic()
        if self._descriptor is not None:
            with contextlib.suppress(OSError):
                os.utime(self._descriptor)

    def take(self, holder: str) -> None:
        if self._descriptor is not None:
            return
        self._descriptor = files.take_lock(self._lock) or self._take_from_the_dead()
        files.write_note(self._holder, f"{holder}, since {time.strftime('%H:%M:%S')}")
        if process := Process.find(os.getpid()):
            process.record(self._pid)

    def holder(self) -> str:
        """The task that took it last, if that still runs. It may have let go of it for a long wait."""
        return files.read(self._holder) if Process.recorded(self._pid) else ""

    def release(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    def _take_from_the_dead(self) -> int:
        last_renewal = self._lock.stat().st_mtime_ns
        deadline = time.monotonic() + SILENT_SECONDS
        while self._lock.stat().st_mtime_ns == last_renewal and time.monotonic() < deadline + 2:
            if time.monotonic() > deadline and (session := Process.recorded(self._pid)):
                session.end(grace=1, family=False)  # its jobs go on
            if descriptor := files.take_lock(self._lock):
                return descriptor
            time.sleep(0.1)
        raise RigError(f"The host is busy: {files.read(self._holder)}.", "Wait for that, or run `cancel`.")
