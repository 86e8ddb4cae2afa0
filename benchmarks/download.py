"""A model from a Hub on loopback: with each connection capped, without a cap, at two sizes, and for three hosts."""

import os
import shutil
import tempfile
import time
from pathlib import Path

from common import entry, lab, say, side_by_side
from harness import parts, web
from harness.project import BIN, Project, service
from llamarig.agent.system.processes import Process
from llamarig.common import files

CAP = 10_000_000  # bytes a second; at the Hub's 40 to 60 MB/s, eight connections would measure this machine's two cores
NAME = "tiny-Q8_0.gguf"


def published(hub, folder, mib):
    """The real model, followed by zeros."""
    padded = shutil.copy(parts.model(), folder / f"{mib}.gguf")
    os.truncate(padded, mib << 20)
    hub.publish(f"lab/{mib}", {NAME: padded})
    return f"lab/{mib}"


def prepare(folder, url, repo):
    """The whole task, from its start to a checked file. Returns the download's peak MiB."""
    project, root = Project(folder / "project"), folder / "rig"
    project.env |= {"HF_ENDPOINT": url, "HF_HOME": str(folder / "hf")}
    project.hosts["local"] = {"ansible_connection": "local", "rig_runtime": "process", "rig_root": root}
    project.services()["chat"] = service(parts.server(), f"{repo}:Q8_0")
    task, peak, deadline = project.start("deploy --host local --prepare"), 0, time.monotonic() + 1800
    while task.poll() is None and time.monotonic() < deadline:
        for job in filter(None, map(Process.recorded, root.glob("jobs/download-*/pid"))):
            peak = max(peak, job.memory_mib("VmHWM"))
        time.sleep(0.05)
    assert task.returncode == 0, task.communicate(timeout=1)
    files.remove(root)
    return peak


def by_hand(folder, url, repo, checked):
    env = os.environ | {"HF_ENDPOINT": url, "HF_HOME": str(folder / "hf"), "NO_PROXY": "*"}
    parts.run(BIN / "hf", "download", repo, NAME, "--local-dir", folder / "by-hand", env=env)
    if checked:
        parts.run("sha256sum", folder / "by-hand" / NAME)
    files.remove(folder / "by-hand")


def compare(folder, url, repo, checked, rounds):
    ours, theirs = side_by_side(
        {"ours": lambda: prepare(folder, url, repo), "theirs": lambda: by_hand(folder, url, repo, checked)}, rounds
    ).values()
    return f"{ours:.1f} s against {theirs:.1f} s: {theirs / ours:.2f} times as fast"


def on_one_machine(folder):
    with web.serving(hub := web.Hub()) as url:
        repo = published(hub, folder, 2000)
        say("uncapped, against `hf download` and sha256sum", compare(folder, url, repo, checked=True, rounds=3))
        for mib in (150, 12000):
            say(f"the download's peak for {mib} MiB, MiB", prepare(folder, url, published(hub, folder, mib)))
        hub.bytes_per_second = CAP
        repo = published(hub, folder, 1000)
        say("capped, against the one connection of `hf download`", compare(folder, url, repo, checked=False, rounds=1))


def on_three_hosts(folder):
    with lab(3) as (project, _, network), web.serving(hub := web.Hub(), network.address) as project.env["HF_ENDPOINT"]:
        repo, hub.bytes_per_second = published(hub, folder, 1000), CAP // 2
        for host in project.hosts:
            project.services(host)["chat"] = entry(8080, model=f"{repo}:Q8_0")
        project.run("deploy --host all --prepare")
        say("three hosts: bytes from the Hub, over the model's", hub.sent / (1000 << 20))


parts.server(), parts.model()
with tempfile.TemporaryDirectory() as temporary:
    on_one_machine(Path(temporary))
    on_three_hosts(Path(temporary))
