"""A year of unattended updates: the disk, the hours, and what is told."""

import datetime
import json
import os
import signal

import pytest

from harness import parts
from harness.project import answers, eventually, finish, url
from llamarig.common import files


@pytest.fixture
def chat(local, tiny, fork):
    local.services()["chat"] = entry = tiny(engine=fork.engine(), gate={"kind": "health"})
    return entry


def engines(project):
    return {path.name for path in project.rig_root.glob("engines/*")}


def between(start, end):
    """In hours from now."""
    return "-".join(f"{datetime.datetime.now() + datetime.timedelta(hours=each):%H:%M}" for each in (start, end))


def test_updates_keep_three_engines_and_prune_says_what_it_keeps(local, fork, chat):
    local.deploy()
    (local.rig_root / "engines/my-fork").mkdir()
    for night in range(6):
        is_bad = night in (3, 4)
        fork.commit(f"Night {night}", *['LACKS "--ctx-size"'] * is_bad)
        local.run("rebuild", int(is_bad))
        assert len(engines(local) - {"my-fork"}) <= 3 + is_bad
    assert len(engines(local)) == 4

    gone = local.run("rollback --service chat --to 1", 1).err
    kept = {why for _, _, why in local.report("prune")["tables"][-1]["rows"]}
    assert {"chat uses it", "a rollback of chat needs it; --rollbacks frees it"} <= kept
    local.run("prune --yes")
    assert len(engines(local)) == 3
    local.run("prune --rollbacks --yes")
    assert len(engines(local)) == 2 and "my-fork" in engines(local) and answers(url(chat))
    local.run(gone.split("`")[1])
    assert fork.first[:10] in local.status("chat")["build"]


def test_a_low_disk_is_alerted(local, tiny, alerts):
    local.hosts["local"]["rig_min_free_disk_mib"] = 10**9
    local.services()["chat"] = tiny()
    local.deploy()
    eventually(lambda: any("MiB is free on the disk" in each for each in alerts()))


def test_a_build_checks_for_room_before_it_compiles(local, fork, chat):
    """10 MiB of source ask for 200 MiB."""
    if os.getuid():
        parts.unavailable("A small disk needs root.")
    local.rig_root.mkdir()
    parts.run("mount", "-t", "tmpfs", "-o", "size=200m", "tmpfs", local.rig_root)
    try:
        local.deploy()
        (fork.folder / "large.cpp").write_bytes(bytes(10 << 20))
        fork.commit("Far larger")
        refused = local.run("rebuild", 1)
        assert "not enough disk space for a build" in refused.err and "compiling" not in refused.out
        assert answers(url(chat)) and not local.report("history")["services"]["chat"]["rejected"]
    finally:
        local.run("destroy --yes", None)
        parts.run("umount", "--lazy", local.rig_root)


def test_nothing_is_restarted_outside_the_window(local, fork, chat):
    chat["health"]["interval"] = 0.2
    local.deploy()
    pid, newest = local.status("chat")["pid"], fork.commit("Quicker kernels")
    assert "put off to the next run: it is not between" in local.run(f"rebuild --between {between(2, 3)} --wait 1h").err
    assert local.status("chat")["pid"] == pid
    local.run(f"rebuild --between {between(-1, 1)} --wait 1h")
    assert newest[:10] in local.status("chat")["build"]
    assert "is not between" in local.run("schedule --between 02:00-06:00 --at 07:00", 2).err


def test_any_checkout_sees_a_running_task_the_last_run_and_one_that_was_missed(local, fork, chat, alerts, tmp_path):
    (go_on := tmp_path / "go-on").touch()
    chat["engine"] = fork.engine(cmake={"WAIT_FOR": go_on})
    local.deploy()
    other, newest = local.clone(tmp_path / "other"), fork.commit("Quicker kernels")
    go_on.unlink()
    night = local.start(["rebuild", "--alert", "--scheduled=04:17"])
    assert any("compiling" in line for line in night.stdout)
    shown = " ".join(other.run("status").out.split())
    assert (
        "is running `rebuild`, since" in shown and f"Under way: build git ({newest[:10]}) for cpu, started by" in shown
    )
    go_on.touch()
    assert finish(night).status == 0

    report = other.report("status")
    assert (report["task"], report["jobs"], report["schedule"]["missed"]) == (None, [], False)
    assert report["schedule"]["when"] == "every day at 04:17" and newest[:10] in report["schedule"]["outcome"]

    state = json.loads((local.rig_root / "state.json").read_text())
    state["schedule"]["due"] -= 2 * 86400
    files.write_atomic(local.rig_root / "state.json", json.dumps(state))
    eventually(lambda: any("A scheduled update was missed" in each for each in alerts()))
    assert "was missed" in other.run("status").out
    other.run("schedule --remove")
    assert local.report("status")["schedule"] is None


def test_a_revert_that_fails_is_alerted_and_tried_again(local, fork, chat, alerts, tmp_path):
    local.deploy()
    (old,) = local.rig_root.glob("engines/*")
    fork.commit("Passes, and then crashes")
    local.run("rebuild")
    old.rename(tmp_path / "away")
    killed = [None]
    for _ in range(3):
        killed.append(eventually(lambda: (pid := local.status("chat")["pid"]) not in (None, *killed) and pid))
        os.kill(killed[-1], signal.SIGKILL)
    eventually(lambda: any("could not take chat back" in each and "is gone" in each for each in alerts()))
    (tmp_path / "away").rename(old)
    eventually(lambda: any("has now been able to take chat back" in each for each in alerts()), 120)
    assert fork.first[:10] in local.status("chat")["build"] and answers(url(chat))
