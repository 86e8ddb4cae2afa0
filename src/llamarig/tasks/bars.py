"""Progress bars for a terminal."""

from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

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
        scale, unit = (2**20, " MiB") if status.unit == "bytes" else (1, "")
        amount = f" {status.done // scale:,}/{status.total // scale:,}{unit}" * bool(status.total)
        self._progress.update(
            self._bars[title], total=status.total or None, completed=status.done, phase=status.phase + amount
        )
        if status.finished:
            self._progress.remove_task(self._bars.pop(title))
        if not self._bars:
            self.stop()

    def stop(self) -> None:
        self._progress.stop()
