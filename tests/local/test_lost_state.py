"""A host whose state file is damaged or gone."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness import parts
from harness.project import Project, answers, eventually, url
from llamarig.agent.store.rig import Rig
from llamarig.agent.store.run_files import RunFile
from llamarig.agent.system.processes import Process
from llamarig.agent.watchdog import supervision
from llamarig.common import files


@pytest.fixture
def chat(local, tiny):
    local.services()["lab/chat:1"] = entry = tiny(env={"MY_TOKEN": "hunter2"})
    return entry


def lose_everything(project):
    """The file, its copy, and the watchdog that has it in mind."""
    os.kill(project.watchdog(), signal.SIGKILL)
    (project.rig_root / "run/state.copy").unlink()
    (project.rig_root / "state.json").write_text('{"format": 1, "serv')


def test_a_crash_is_mended_and_announced_while_the_state_is_truncated(local, chat, alerts):
    local.deploy()
    state = local.rig_root / "state.json"
    whole = state.read_text()
    for lost in ([], [local.rig_root / "run/state.copy"]):
        pid = local.status("lab/chat:1")["pid"]
        state.write_text(whole[:100])
        for file in lost:
            file.unlink()
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: files.read(state) == whole)  # it is missing while the damaged one is put aside
        local.replaced(pid, "lab/chat:1")
    assert any("lab/chat:1 failed" in each for each in alerts()) and any("is damaged" in each for each in alerts())
    assert (local.rig_root / "state.json.damaged").read_text() == whole[:100]


def test_the_copy_stands_in_for_a_state_that_was_moved_away(local, chat):
    local.deploy()
    pid = local.status("lab/chat:1")["pid"]
    os.kill(local.watchdog(), signal.SIGKILL)
    (local.rig_root / "state.json").unlink()
    assert "last good copy" in local.deploy().err and local.status("lab/chat:1")["pid"] == pid


def test_without_a_copy_the_servers_are_recognised_by_themselves(local, chat):
    local.deploy()
    pid = local.status("lab/chat:1")["pid"]
    lose_everything(local)
    assert "has no copy" in local.run("status", 1).err and local.status("lab/chat:1")["pid"] == pid
    assert "hunter2" not in local.deploy().text and answers(url(chat)) and "changed=0" in local.deploy().out
    for task in ("stop --host local", "destroy --host local --yes"):
        local.run("start --host local")
        lose_everything(local)
        local.run(task)
        assert not answers(url(chat))


@pytest.mark.parametrize("moved_by_hand", [False, True])
def test_the_services_follow_a_change_of_rig_root(local, chat, tmp_path, moved_by_hand):
    local.hosts["local"]["rig_api_key"] = True
    local.deploy()
    key, watchdog = (local.rig_root / "api-key").read_text().strip(), Process.find(local.watchdog())
    if moved_by_hand:
        local.rig_root.rename(tmp_path / "new")
    local.rig_root = local.hosts["local"]["rig_root"] = tmp_path / "new"
    if not moved_by_hand:
        assert "earlier rig_root" in local.run("status").err and local.report("plan")["warnings"] == []
    local.deploy()
    assert answers(url(chat), key) and local.status("lab/chat:1")["generation"] == 2 and not watchdog.alive
    assert "changed=0" in local.deploy().out
    local.crash("lab/chat:1")

    local.rig_root = local.hosts["local"]["rig_root"] = tmp_path / "third"
    local.run("destroy --host local --yes")
    assert not answers(url(chat), key) and not local.rig_root.exists()


def test_a_watchdog_whose_root_was_moved_does_not_count_while_it_ends(tmp_path):
    old, new = (Rig(str(tmp_path / name), "") for name in ("old", "new"))
    old.create()
    files.write_atomic(agent := Path(old.names.current_agent), "import time; print(flush=True); time.sleep(60)")
    with parts.running(sys.executable, agent, "watchdog", "process", stdout=subprocess.PIPE) as watchdog:
        with watchdog.stdout as output:
            output.readline()
        supervision.record_start(old, "process")
        Process.find(watchdog.pid).record(old.run_file(RunFile.WATCHDOG_PID))
        assert supervision.running_version(old)
        old.root.rename(new.root)
        assert not supervision.running_version(new)


def test_another_projects_server_on_the_port_is_named(local, chat, tmp_path):
    local.deploy()
    other = Project(tmp_path / "other")
    other.hosts["local"] = local.hosts["local"] | {"rig_root": tmp_path / "theirs"}
    said = other.deploy(status=1).err
    assert f"held by lab/chat:1, which llamarig runs under the rig_root {local.rig_root}" in said
    assert answers(url(chat))
