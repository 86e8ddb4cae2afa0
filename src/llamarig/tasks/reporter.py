"""Prints a workflow's messages about one host, and records them in that host's report."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from llamarig.common import times
from llamarig.common.errors import RigError
from llamarig.protocol.reports.changes import Changes, Table
from llamarig.tasks import terminal

if TYPE_CHECKING:
    from llamarig.protocol.jobs import JobStatus

PLAIN_PROGRESS_SECONDS = 10


class HostReporter:
    """The Reporter of one host. With `stderr` it prints only there, which leaves standard output to the JSON."""

    def __init__(self, host: str, stderr: bool) -> None:
        self._host = host
        self._stderr = stderr
        self._progress_shown: dict[str, tuple[str, float]] = {}  # by title: the last phase printed, and when
        self.changes = Changes()

    def ok(self, step: str) -> None:
        self.changes.ok.append(step)
        terminal.line(step, self._label("ok"), "green", self._stderr)

    def changed(self, step: str) -> None:
        self.changes.changed.append(step)
        terminal.line(step, self._label("changed"), "yellow", self._stderr)

    def failed(self, error: RigError) -> None:
        self.changes.failed.append(str(error))
        terminal.error(self._label("failed"), error)

    def note(self, text: str) -> None:
        self.changes.notes.append(text)
        terminal.line(text, self._label(""), "dim", self._stderr)

    def warn(self, text: str) -> None:
        if text not in self.changes.warnings:
            self.changes.warnings.append(text)
            terminal.line(text, self._label("warning"), "cyan", stderr=True)

    def table(self, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        self.changes.tables.append(Table(list(header), [list(row) for row in rows]))
        terminal.table(header, rows, self._stderr)

    def progress(self, title: str, status: "JobStatus") -> None:
        if terminal.can_draw() and not self._stderr:
            terminal.bar(f"{self._host}  {title}", status)
        elif not status.finished:
            self._progress_line(title, status)

    def confirm(self, question: str) -> bool:
        return terminal.confirm(f"{self._host}  {question}")

    def secret(self, question: str) -> str | None:
        return terminal.secret(f"{self._host}  {question}")

    def _progress_line(self, title: str, status: "JobStatus") -> None:
        """Prints progress as plain text: at each new phase, and now and then during a long one."""
        phase, shown_at = self._progress_shown.get(title, ("starting", 0))
        is_due = status.total and time.monotonic() - shown_at > PLAIN_PROGRESS_SECONDS
        if status.phase == phase and not is_due:
            return
        self._progress_shown[title] = (status.phase, time.monotonic())
        text = f"{title}: {status.phase}"
        if status.done and status.total:
            text += f", {status.done / status.total:.0%}"
        if status.seconds_left is not None:
            text += f", about {times.format_duration(status.seconds_left)} left"
        if status.remark:
            text += f"; {status.remark}"
        terminal.line(text, self._label(""), "dim", self._stderr)

    def _label(self, outcome: str) -> str:
        return f"{self._host}  {outcome:<7}  "
