"""What becomes of a duty that fails."""

from harness.project import eventually
from llamarig.agent.watchdog import threads
from llamarig.common.errors import RigError


class Flaky(threads.SupervisedThread):
    def __init__(self, outcomes):
        self.alerts, self.outcomes, self.is_closed = [], outcomes, False
        super().__init__("do its work", self.alerts.append)

    def step(self):
        if not self.outcomes:
            self.stop()
        elif not self.outcomes.pop(0):
            raise RigError("The disk is gone.", "Mount it.")

    def interval(self):
        return 0

    def close(self):
        self.is_closed = True


def test_it_is_tried_again_and_each_run_of_failures_is_alerted_once(monkeypatch):
    monkeypatch.setattr(threads, "FIRST_RETRY_SECONDS", 0.001)
    (thread := Flaky([False, False, False, True, False])).ensure_running()
    eventually(lambda: thread.is_closed, every=0.01)
    assert thread.alerts == ["The watchdog cannot do its work. The disk is gone. Mount it."] * 2


def test_the_pause_doubles_up_to_its_limit():
    assert [threads.backoff(2, failures, 10) for failures in (1, 2, 3, 4, 10**6)] == [2, 4, 8, 10, 10]
