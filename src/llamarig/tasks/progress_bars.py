"""Progress bars for a terminal."""

from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from llamarig.common import times
from llamarig.protocol.jobs import JobStatus


class Bars:
    def __init__(self) -> None:
        title, phase = (TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[phase]}"))
        self._progress = Progress(title, BarColumn(20), TimeElapsedColumn(), phase, transient=True)
        self._bars: dict[str, TaskID] = {}

    def show(self, title: str, status: JobStatus) -> None:
        if title not in self._bars:
            self._bars[title] = self._progress.add_task(title, total=None, phase="")
            self._progress.start()
        self._progress.update(
            self._bars[title], total=status.total or None, completed=status.done, phase=_phase(status)
        )
        if status.finished:
            self._progress.remove_task(self._bars.pop(title))
        if not self._bars:
            self.stop()

    def stop(self) -> None:
        self._progress.stop()


def _phase(status: JobStatus) -> str:
    if not status.total:
        return status.phase
    left = "" if status.seconds_left is None else f", about {times.format_duration(status.seconds_left)} left"
    left += f"; {status.remark}" if status.remark else ""
    if status.unit == "bytes":
        return f"{status.phase} {status.done >> 20:,}/{status.total >> 20:,} MiB{left}"
    if status.unit == "percent":
        return f"{status.phase}, {status.done}%{left}"
    return f"{status.phase} {status.done:,}/{status.total:,}{left}"
