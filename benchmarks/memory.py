"""The controller's memory, and the time to read a large header."""

import tempfile
from pathlib import Path

from common import say, side_by_side
from harness import ggufs, parts, web
from harness.project import Project, free_port, service
from llamarig.agent.system import processes
from llamarig.common import commands, gguf


def peak(project, line):
    """In MiB."""
    child, most = project.start(line), 0
    while child.poll() is None:
        most = max(most, processes.memory_mib("VmHWM", f"/proc/{child.pid}/status"))
        commands.wait_until(lambda: child.poll() is not None, 0.02)
    assert child.returncode == 0, child.communicate()
    return most


with tempfile.TemporaryDirectory() as temporary:
    folder = Path(temporary)
    header = ggufs.write(folder / "header.gguf", "llama", {"block_count": 1}, {"output.weight": 8}, tokens=250_000)
    say("a header of 250,000 tokens, s", side_by_side({"read": lambda: gguf.read_file(header)}, 5)["read"])

    project = Project(folder / "project")
    project.hosts["local"] = {"ansible_connection": "local", "rig_runtime": "process", "rig_root": project.root / "rig"}
    try:
        project.services()["chat"] = {"role": "smollm2-135m", "port": free_port()}
        say("controller in the first deploy of `local`, MiB", peak(project, "deploy --host local"))
        say("controller with nothing to do, MiB", peak(project, "deploy --host local"))
        with web.serving(hub := web.Hub()) as project.env["HF_ENDPOINT"]:
            hub.publish("lab/tiny", {"tiny-Q8_0.gguf": parts.model()})
            project.services()["chat"] = service(parts.server(), "lab/tiny:Q8_0")
            say("controller during a download, MiB", peak(project, "deploy --host local"))
    finally:
        project.run("destroy --host local --yes --models")
