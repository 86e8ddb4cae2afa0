"""The watchdog's guard of the host's memory."""

import os
import shutil
from types import SimpleNamespace

from harness import gpus, parts
from llamarig.agent.system.processes import Process
from llamarig.agent.watchdog.memory import MemoryGuard
from llamarig.protocol.health import Watch


def test_a_spark_whose_driver_came_late_has_its_gpu_memory_counted(tmp_path, monkeypatch):
    spark = gpus.Gpus(tmp_path / "gpu", 121)
    monkeypatch.setenv("PATH", f"{spark.folder}:{os.environ['PATH']}")
    spark.fail(gpus.NOT_LOADED)
    guard, faults = MemoryGuard(SimpleNamespace(send=lambda _: None)), []
    spark.fail("")
    with parts.running(shutil.copy(shutil.which("sleep"), tmp_path / "llama-server"), 30) as server:
        monitor = SimpleNamespace(
            process=Process.find(server.pid), watch=Watch(state="healthy"), restart_for=faults.append
        )
        spark.hold_no_process()
        guard.check([monitor], floor=1)
        (spark.folder / "unused").unlink()
        guard.check([monitor], floor=1 << 30)
    assert [fault.cause[:18] for fault in faults] == ["It grew by 300 MiB"]
