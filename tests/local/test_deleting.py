"""prune and destroy delete only what llamarig made."""

import shutil

import pytest

from harness import faults, parts
from harness.project import answers, eventually, url
from llamarig.protocol.names import FOLDERS

THEIRS = [
    *(f"{folder}/{name}" for folder in FOLDERS for name in ("notes.txt", "my-fork/build/llama-server")),
    *("logs/mine.log", "run/mine.lock", "services/mine/compose.yml", "services/chat/notes.txt", "models/lab/a/x.gguf"),
    "bin/my-script",
]


@pytest.fixture
def chat(local, hub, tiny):
    local.revisions = {name: hub.publish(f"lab/{name}", {f"{name}-Q8_0.gguf": parts.model()}) for name in "ab"}
    local.services()["chat"] = entry = tiny() | {"model": "lab/a:Q8_0"}
    return entry


def downloads(project):
    return sorted(path.name for path in project.rig_root.glob("models/lab/*/*/*") if "Q8_0" in path.name)


def test_the_users_files_outlast_prune_and_destroy(local, chat, fork, tmp_path):
    chat["engine"], local.hosts["local"]["rig_api_key"] = fork.engine(), True
    local.run("provision --host local")
    disk = tmp_path / "disk"
    disk.mkdir()
    (local.rig_root / "models").rmdir()
    (local.rig_root / "models").symlink_to(disk)
    for name in [*THEIRS, f"models/lab/a/{local.revisions['a']}/README"]:
        (local.rig_root / name).parent.mkdir(parents=True, exist_ok=True)
        (local.rig_root / name).write_text("mine")

    def files():
        return {path for top in (local.rig_root, disk) for path in top.rglob("*") if path.is_file()}

    theirs = files() - set(local.rig_root.glob("agent/[0-9a-f]*/**/*")) - set(local.rig_root.glob("run/claim.*"))
    theirs -= {local.rig_root / "run/reserve", local.rig_root / "bin/llamarig-host"}
    local.deploy()
    key = (local.rig_root / "api-key").read_text()

    before = files()
    for preview in (local.run("destroy --host local --dry"), local.run("destroy --host local", 2)):
        assert "the service chat" in preview.out and "engines/" in preview.out and "my-fork" not in preview.out
        assert "a-Q8_0" not in preview.out
    assert "a-Q8_0" in local.run("destroy --host local --models --dry").out and before <= files() | gone_by_itself(
        before
    )

    local.run("destroy --host local --yes")
    assert theirs <= files() and downloads(local) == ["a-Q8_0.gguf"]
    local.deploy()
    assert (local.rig_root / "api-key").read_text() == key
    local.services().clear()
    local.deploy()
    assert "my-fork" not in local.run("prune --host local --yes").out
    assert theirs <= files() and downloads(local) == [] and len(list(local.rig_root.glob("engines/*"))) == 2
    local.run("destroy --host local --yes --models --keys")
    assert files() == theirs


def gone_by_itself(paths):
    """The temporary files of the watchdog's notes."""
    return {path for path in paths if path.parent.name == "run" and path.name.startswith(".")}


def test_a_download_that_is_served_by_its_path_is_kept(local, chat, tiny):
    local.deploy()
    file = next(local.rig_root.glob("models/**/*.gguf"))
    local.hosts["local"]["rig_services"] = {"other": (other := tiny() | {"model": file})}
    local.deploy()
    assert "free 0 MiB" in local.run("prune --host local --yes").out and file.exists()
    local.crash("other")
    assert answers(url(other))


def test_downloads_that_the_inventory_still_wants_are_kept(local, hub, chat):
    hub.faults, local.env["HF_HUB_DOWNLOAD_TIMEOUT"] = ["stall"], "60"
    deploy = local.start("deploy --host local")
    assert hub.stalled.wait(60)
    eventually(lambda: next(local.rig_root.glob("models/**/.*.part")).stat().st_size)
    assert "`cancel`" in local.run("prune --host local --dry", 1).err
    faults.kill_job(local.rig_root, "download-*")
    deploy.communicate(timeout=60)
    shutil.rmtree(local.rig_root / "jobs")  # as after a week
    local.run("prune --host local --yes")
    assert downloads(local) == [".a-Q8_0.gguf.part", ".a-Q8_0.gguf.spans"]

    chat["args"]["rope-freq-base"] = 1
    assert "failed its gate" in local.deploy(status=1).err
    local.run("prune --host local --yes")
    assert downloads(local) == ["a-Q8_0.gguf"]
    chat["model"] = "lab/b:Q8_0"
    local.run("prune --host local --yes")
    assert downloads(local) == []
