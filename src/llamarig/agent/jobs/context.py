"""What a running job works with: its progress report, its log, and a way to run commands."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from llamarig.agent.jobs.eta import Pace
from llamarig.agent.store.rig import Rig
from llamarig.common import files, signatures, wire
from llamarig.common.errors import RigError
from llamarig.protocol.jobs import HubAccess, JobStatus, PeerOffer, Unit

REPORT_SECONDS = 0.1
SHOWN_LINES = 25


@dataclass
class Context:
    rig: Rig
    home: Path | None = None  # the job's folder; None if nobody follows the work
    hub: HubAccess = field(default_factory=HubAccess)
    libraries: list[str] = field(default_factory=list)  # the controller's import paths, on a local host
    peer_offer: PeerOffer | None = None
    status: JobStatus = field(default_factory=JobStatus)
    _reported: float = 0
    _pace: Pace = field(default_factory=Pace)

    def phase(self, phase: str, total: int = 0, unit: Unit = "steps", fills_disk: bool = False) -> None:
        """Starts a new phase, and resets the progress."""
        self.status.done = 0
        self.status.total = total
        self.status.unit = unit
        self.status.fills_disk = fills_disk
        self.rename_phase(phase)

    def rename_phase(self, phase: str) -> None:
        """Changes the name of the phase, and keeps the progress."""
        self.status.phase = phase
        self.status.seconds_left = None
        self.status.remark = ""
        self._pace = Pace()
        self.report()

    def advance(self, done: int, total: int | None = None) -> None:
        """Records how much is done. If the unit is bytes, also estimates the time that is left."""
        status = self.status
        status.done = done
        if total:
            status.total = total
        if status.unit == "bytes" and status.total:
            status.seconds_left = self._pace.seconds_left(time.monotonic(), done / status.total)
        if time.monotonic() - self._reported > REPORT_SECONDS:
            self.report()

    def report(self) -> None:
        self._reported = time.monotonic()
        if self.home:
            files.write_note(self.home / "status.json", wire.dumps(self.status))

    def run(
        self,
        argv: Sequence[str],
        failure: str,
        env: Mapping[str, str] | None = None,
        on_line: Callable[[str], None] | None = None,
        keep_open: Sequence[int] = (),
    ) -> None:
        """Runs a command, with its output going to the job's log. If it fails, raises RigError with an excerpt."""
        recent: list[str] = []
        with subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**os.environ, "LC_ALL": "C.UTF-8", **(env or {})},
            pass_fds=keep_open,
            text=True,
            errors="replace",
        ) as child:
            for line in child.stdout or ():
                print(line, end="", flush=True)
                recent = [*recent[-400:], line[:400]]
                if on_line:
                    on_line(line)
        if child.returncode:
            remedy = f"The whole log is {self.home}/log on the host." if self.home else ""
            raise error_from_log(failure, "".join(recent), remedy)


def ignore_cancellation() -> None:
    """Makes the job ignore SIGTERM from now on. Uses a handler, since servers that it starts would inherit SIG_IGN."""
    signal.signal(signal.SIGTERM, lambda *_: None)


def error_from_log(failure: str, log: str, remedy: str) -> RigError:
    """Returns the error for a failed command, with an excerpt of its log, and the cause if a log signature matches."""
    lines = log.splitlines()
    # In a parallel build, the error is seldom at the end of the output.
    failed = [index for index, line in enumerate(lines) if line.startswith("FAILED:")]
    excerpt = lines[failed[0] :][:SHOWN_LINES] if failed else lines[-SHOWN_LINES:]
    detail = "\n".join(excerpt)
    if signature := signatures.match(log):
        return RigError(f"{failure} {signature.cause}", signature.remedy, detail)
    return RigError(failure, remedy, detail)
