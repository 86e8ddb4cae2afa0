"""What the agent reads about real processes."""

import os
import signal

from harness import parts
from harness.project import eventually
from llamarig.agent.runtimes import exit_logger
from llamarig.agent.system.processes import Process


def test_a_process_is_dying_once_it_or_its_child_was_killed():
    """The parent never collects its child, which so stays as a large server does while its memory is freed."""
    with parts.running("sh", "-c", "sleep 30 & exec sleep 30") as parent:
        process = Process.find(parent.pid)
        eventually(lambda: process.argv == ["sleep", "30"])
        assert not process.dying
        os.kill(process.family()[1], signal.SIGKILL)
        assert process.dying and process.alive
    assert process.dying and not process.alive


def test_an_exit_status_is_read_from_the_note_about_that_very_process():
    log = "llamarig: process 71 was killed by signal 9\nloading\nllamarig: process 7 exited with status 0\n"
    assert [exit_logger.exit_status(log, pid) for pid in (71, 7, 1)] == [-9, 0, None]
