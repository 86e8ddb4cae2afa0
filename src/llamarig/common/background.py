"""Work on another thread. concurrent.futures would do, but it imports logging, which every task would wait for."""

import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Background(Generic[T]):
    """A function call on a daemon thread, which starts at once."""

    def __init__(self, function: Callable[..., T], *args: Any) -> None:
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._run, args=(function, args), daemon=True)
        self._thread.start()

    def ends_within(self, seconds: float) -> bool:
        self._thread.join(seconds)
        return not self._thread.is_alive()

    def result(self) -> T:
        """Waits for the call, and returns its result or raises its exception."""
        self._thread.join()
        if self._error:
            raise self._error
        return self._value

    def _run(self, function: Callable[..., T], args: tuple[Any, ...]) -> None:
        try:
            self._value = function(*args)
        except Exception as error:
            self._error = error
