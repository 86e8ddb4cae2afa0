"""Makes Ctrl-C end the controller at once. Hosts must survive that in any case.

A KeyboardInterrupt is not enough: it can be raised in an import or a finaliser, and print a traceback there, and an
orderly exit would wait for a host's thread that is asking a question.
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
WORK_CONTINUES = "Work that had begun on a host goes on there. Run again to attach, or run `cancel`."


@contextlib.contextmanager
def exit_on_ctrl_c(message: str = "", status: int = 0) -> Iterator[None]:
    """Makes Ctrl-C print the message and exit with the status, for the duration of the block."""
    is_ignored = signal.getsignal(signal.SIGINT) is signal.SIG_IGN
    can_handle = not is_ignored and threading.current_thread() is threading.main_thread()
    if not can_handle or os.environ.get("LLAMARIG_TRACEBACK"):
        yield
        return
    modes = _terminal_modes()

    def end() -> None:
        with contextlib.suppress(OSError, termios.error):
            if _terminal_modes() != modes:  # a password prompt has turned the echo off
                termios.tcsetattr(STDIN, termios.TCSANOW, modes)
            if os.isatty(STDOUT):
                os.write(STDOUT, SHOW_CURSOR + b"\n")
            if message:
                os.write(STDERR, f"{message}\n".encode())
        os._exit(status)

    with _on_ctrl_c(end):
        yield


@contextlib.contextmanager
def _on_ctrl_c(end: Callable[[], None]) -> Iterator[None]:
    """Calls `end` from a thread at Ctrl-C. A handler in the main thread misses a signal that comes as a wait begins."""
    read_fd, write_fd = os.pipe()
    os.set_blocking(write_fd, False)

    def listen() -> None:
        while numbers := os.read(read_fd, 64):
            if signal.SIGINT in numbers:
                end()

    listener = threading.Thread(target=listen, daemon=True)
    listener.start()
    old_fd = signal.set_wakeup_fd(write_fd)  # Python writes each signal's number there as it comes
    old_handler = signal.signal(signal.SIGINT, lambda *_: listener.join())  # this blocks the main thread
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, old_handler)
        signal.set_wakeup_fd(old_fd)
        os.close(write_fd)
        listener.join()
        os.close(read_fd)


def _terminal_modes() -> list[Any]:
    return termios.tcgetattr(STDIN) if os.isatty(STDIN) else []
