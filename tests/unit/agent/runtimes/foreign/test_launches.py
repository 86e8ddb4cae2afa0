"""Reading how a foreign server was started."""

import os

from llamarig.agent.runtimes.foreign import discovery, launches, supervisors
from llamarig.agent.system.processes import Process
from llamarig.protocol.foreign import ForeignServer


def test_a_server_may_exit_while_it_is_read(monkeypatch):
    argv = ["/nonexistent/llama-server", "--api-key", "secret"]
    readings = iter([argv])
    monkeypatch.setattr(Process, "argv", property(lambda _: next(readings, [])))
    monkeypatch.setattr(Process, "environment", [])
    monkeypatch.setattr(supervisors, "container_of", lambda _: {})
    monkeypatch.setattr(discovery, "find_all", lambda: [ForeignServer(pids=[os.getpid()])])
    (launch,) = launches.read_all()
    assert (launch.argv, launch.lost_files, launch.keys) == (argv, argv[:1], ["secret"])
