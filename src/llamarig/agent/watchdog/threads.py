"""Runs the watchdog's duties so that the failure of one is reported, is tried again, and stops no other."""

import abc
import threading
import traceback
from collections.abc import Callable

from llamarig.agent.store import health_records
from llamarig.protocol import failures

FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS = 0.5, 60


class Duty:
    """A piece of work that the watchdog repeats. Of several failures in a row, the first is logged and alerted."""

    def __init__(self, action: str, alert: Callable[[str], None]) -> None:
        self._action = action  # worded to follow "cannot"
        self._alert = alert
        self.failures = 0  # in a row

    def attempt(self, work: Callable[[], object]) -> bool:
        """Does the work, and returns whether that succeeded."""
        try:
            work()
        except Exception as error:
            self.failures += 1
            if self.failures == 1:
                health_records.log(traceback.format_exc())
                failure = failures.describe(error)
                self._alert(f"The watchdog cannot {self._action}. {failure.cause} {failure.remedy}".strip())
            return False
        self.failures = 0
        return True


class SupervisedThread(abc.ABC):
    """A thread for a duty that may take long. It calls `step` until it is stopped."""

    def __init__(self, action: str, alert: Callable[[str], None]) -> None:
        self.duty = Duty(action, alert)
        self.is_stopped = False
        self._wake = threading.Event()
        self._starting = threading.Lock()
        self._thread: threading.Thread | None = None

    @abc.abstractmethod
    def step(self) -> None:
        """Does one round of the work."""

    @abc.abstractmethod
    def interval(self) -> float:
        """Returns the seconds until the next step, unless it is woken before."""

    def retry_interval(self) -> float:
        """Returns the seconds until the next step, after one that failed."""
        return backoff(FIRST_RETRY_SECONDS, self.duty.failures, MAX_RETRY_SECONDS)

    def close(self) -> None:  # noqa: B027 (most hold nothing)
        """Frees what it holds, after its last step."""

    def ensure_running(self) -> None:
        """Starts the thread, unless it runs."""
        with self._starting:
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=self._run, daemon=True)
                self._thread.start()

    def wake(self) -> None:
        self._wake.set()

    def stop(self) -> None:
        """Lets the thread end after its present step."""
        self.is_stopped = True
        self.wake()

    def _run(self) -> None:
        while not self.is_stopped:
            self._wake.clear()
            has_succeeded = self.duty.attempt(self.step)
            if not self.is_stopped:
                self._wake.wait(self.interval() if has_succeeded else self.retry_interval())
        self.close()


def backoff(first: float, failures: int, longest: float) -> float:
    """Returns the pause after that many failures in a row. It doubles with each."""
    return min(first * 2.0 ** min(failures - 1, 20), longest)
