"""The controller's memory, a download's memory, and the time to read a large header."""

import os
import tempfile
from pathlib import Path

from common import say, side_by_side
from harness import ggufs, parts, web
from harness.project import Project, free_port, service
from llamarig.agent.system import processes
from llamarig.common import commands, files, gguf


def peaks(project, line):
    """MiB of the controller, and of the largest download job."""
    child, controller, download = project.start(line), 0, 0
    while child.poll() is None:
        controller = max(controller, processes.memory_mib("VmHWM", f"/proc/{child.pid}/status"))
        for pid in filter(None, map(processes.Process.recorded, (project.root / "rig").glob("jobs/download-*/pid"))):
            download = max(download, processes.memory_mib("VmHWM", f"/proc/{pid.pid}/status"))
        commands.wait_until(lambda: child.poll() is not None, 0.02)
    assert child.returncode == 0, child.communicate()
    return controller, download


with tempfile.TemporaryDirectory() as temporary:
    folder = Path(temporary)
    header = ggufs.write(folder / "header.gguf", "llama", {"block_count": 1}, {"output.weight": 8}, tokens=250_000)
    say("a header of 250,000 tokens, s", side_by_side({"read": lambda: gguf.read_file(header)}, 5)["read"])

    project = Project(folder / "project")
    project.hosts["local"] = {"ansible_connection": "local", "rig_runtime": "process", "rig_root": project.root / "rig"}
    try:
        project.services()["chat"] = {"role": "smollm2-135m", "port": free_port()}
        say("controller in the first deploy of `local`, MiB", peaks(project, "deploy --host local")[0])
        say("controller with nothing to do, MiB", peaks(project, "deploy --host local")[0])
        with web.serving(hub := web.Hub()) as project.env["HF_ENDPOINT"]:
            for mib in (150, 3000):
                (padded := folder / f"{mib}.gguf").write_bytes(parts.model().read_bytes())
                os.truncate(padded, mib << 20)
                hub.publish(f"lab/{mib}", {"tiny-Q8_0.gguf": padded})
                project.services()["chat"] = service(parts.server(), f"lab/{mib}:Q8_0")
                say(f"controller and download job for {mib} MiB, MiB", peaks(project, "deploy --host local"))
                files.remove(padded)
    finally:
        project.run("destroy --host local --yes --models")
