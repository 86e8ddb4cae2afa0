"""Lets one controller change a host at a time. Its claim ends with its session, or when it stops renewing it."""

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
        self._descriptor = files.take_lock(self._lock) or self._take_over_stale()
        files.write_note(self._holder, f"{holder}, since {time.strftime('%H:%M:%S')}")
        if process := Process.find(os.getpid()):
            process.record(self._pid)

    def holder(self) -> str:
        """Returns the task that last took the claim, if it still runs. It may have released it for a long wait."""
        return files.read(self._holder) if Process.recorded(self._pid) else ""

    def release(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    def _take_over_stale(self) -> int:
        """Ends a holder that no longer renews the lock, and takes it. Raises RigError if the holder is alive."""
        last_renewal = self._lock.stat().st_mtime_ns
        deadline = time.monotonic() + SILENT_SECONDS
        while self._lock.stat().st_mtime_ns == last_renewal and time.monotonic() < deadline + 2:
            if time.monotonic() > deadline and (session := Process.recorded(self._pid)):
                session.end(grace=1, family=False)  # its jobs keep running
            if descriptor := files.take_lock(self._lock):
                return descriptor
            time.sleep(0.1)
        raise RigError(f"The host is busy: {files.read(self._holder)}.", "Wait for that, or run `cancel`.")
