"""Ctrl-C ends the controller on the spot, which hosts must survive in any case.

A KeyboardInterrupt would not do: it can land in an import or a finaliser, and print a traceback there,
and an orderly exit would wait for a host's thread that is asking a question.
"""

import contextlib
import os
import signal
import termios
import threading
from collections.abc import Callable, Iterator
from typing import Any

STDIN, STDOUT, STDERR = range(3)
SHOW_CURSOR = b"\x1b[?25h"
WORK_GOES_ON = "Work that had begun on a host goes on there. Run again to attach, or run `cancel`."


@contextlib.contextmanager
def ending(message: str = "", status: int = 0) -> Iterator[None]:
    """Inside it, Ctrl-C prints the message and exits with the status."""
    is_ignored = signal.getsignal(signal.SIGINT) is signal.SIG_IGN
    is_ours = not is_ignored and threading.current_thread() is threading.main_thread()
    if not is_ours or os.environ.get("LLAMARIG_TRACEBACK"):
        yield
        return
    modes = _terminal_modes()

    def end() -> None:
        with contextlib.suppress(OSError, termios.error):
            if _terminal_modes() != modes:  # a question for a password has turned the echo off
                termios.tcsetattr(STDIN, termios.TCSANOW, modes)
            if os.isatty(STDOUT):
                os.write(STDOUT, SHOW_CURSOR + b"\n")
            if message:
                os.write(STDERR, f"{message}\n".encode())
        os._exit(status)

    with _at_ctrl_c(end):
        yield


@contextlib.contextmanager
def _at_ctrl_c(end: Callable[[], None]) -> Iterator[None]:
    """A thread calls it. Handlers run in the main thread, which sleeps through a signal that comes as a wait begins."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)

    def listen() -> None:
        while numbers := os.read(reading, 64):
            if signal.SIGINT in numbers:
                end()

    listener = threading.Thread(target=listen, daemon=True)
    listener.start()
    pipe_before = signal.set_wakeup_fd(writing)  # Python writes each signal's number there as it comes
    handler_before = signal.signal(signal.SIGINT, lambda *_: listener.join())  # the main thread goes no further
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler_before)
        signal.set_wakeup_fd(pipe_before)
        os.close(writing)
        listener.join()
        os.close(reading)


def _terminal_modes() -> list[Any]:
    return termios.tcgetattr(STDIN) if os.isatty(STDIN) else []
