"""Ctrl-C at the moments that chance seldom finds."""

import subprocess
import sys

import pytest

PRELUDE = """
import os, signal, threading
from llamarig.tasks.interrupts import exit_on_ctrl_c

signal.signal(signal.SIGINT, signal.SIG_DFL)

def wait_through_ctrl_c():
    '''The signal does not break this wait. Neither does one that comes just as a wait begins.'''
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    threading.Event().wait()
"""


def outcome(program):
    ran = subprocess.run([sys.executable, "-c", PRELUDE + program], capture_output=True, text=True, timeout=20)
    return ran.returncode, ran.stdout, ran.stderr


@pytest.mark.parametrize(
    ("body", "status", "said"),
    [
        ("wait_through_ctrl_c()", 1, "outer\n"),
        ("with exit_on_ctrl_c('inner', 3): wait_through_ctrl_c()", 3, "inner\n"),
        ("with exit_on_ctrl_c('inner', 3): pass\n    wait_through_ctrl_c()", 1, "outer\n"),
        ("signal.raise_signal(signal.SIGINT); print('went on', flush=True)", 1, "outer\n"),
    ],
    ids=["in a wait", "in an inner block", "after an inner block", "at work"],
)
def test_ctrl_c_ends_the_controller_at_once_with_one_message(body, status, said):
    assert outcome(f"with exit_on_ctrl_c('outer', 1):\n    {body}") == (status, "", said)


def test_another_signal_ends_nothing_and_nothing_is_left_behind():
    program = """
signal.signal(signal.SIGWINCH, lambda *_: print("resized"))
descriptors = os.listdir("/proc/self/fd")
with exit_on_ctrl_c("interrupted", 1):
    signal.raise_signal(signal.SIGWINCH)
print(threading.active_count(), os.listdir("/proc/self/fd") == descriptors, signal.set_wakeup_fd(-1))
"""
    assert outcome(program) == (0, "resized\n1 True -1\n", "")
