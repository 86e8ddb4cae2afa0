"""rebuild --bisect. Where only the search is tested, the gate is `health`, and a faulty server does not load."""

import os
import signal

import pytest

from harness.forks import skewed
from harness.project import answers, eventually, finish, url

FAILS, BROKEN = 'LACKS "--ctx-size"', "#error half merged"


@pytest.fixture
def chat(local, tiny, fork):
    local.services()["chat"] = entry = tiny(engine=fork.engine(), gate={"kind": "health"})
    return entry


def serving(project):
    return project.lock()["chat"]["pins"]["engine"]["version"]


def report_in(result):
    with open(result.out.partition("tracker is in ")[2].splitlines()[0]) as file:
        return file.read()


def test_64_commits_with_some_that_do_not_compile(local, fork, chat):
    local.deploy()
    faults = {at: [FAILS] for at in range(41, 64)} | {31: [BROKEN], 32: [BROKEN], 40: [BROKEN]}
    commits = [fork.commit(f"Change {at}", *faults.get(at, [])) for at in range(64)]
    local.run("rebuild", 1)
    assert "`rebuild --host local --service chat --bisect`" in local.run("outdated").out

    result = local.run("rebuild --bisect")
    assert serving(local) == commits[39] and answers(url(chat))
    assert result.out.count(") passes.") + result.out.count(") fails.") <= 7
    report = report_in(result)
    assert f"fails the gate is {commits[41][:10]} (Change 41). The 1 before it, from {commits[40][:10]}" in report
    assert all(text in report for text in (f"at {commits[39]}", f"at {commits[41]}", "--threads 1", "GPUs:"))
    assert len(local.report("history")["services"]["chat"]["generations"]) == 2
    assert "rejected before" in local.run("rebuild").out and len(list(local.rig_root.glob("engines/*"))) <= 3


def test_it_goes_on_without_its_controller_and_finds_a_fault_by_its_numbers(local, fork, chat):
    chat["gate"] = {"kind": "completion", "max_slowdown": 0.9}
    local.deploy()
    good, bad = fork.commit("Harmless"), fork.commit("A new RoPE kernel", skewed(20000))
    bisect = local.start("rebuild --bisect")
    assert any("Bisecting 2 commits" in line for line in bisect.stdout)
    bisect.send_signal(signal.SIGKILL)
    bisect.communicate()
    (job,) = [job for job in local.report("status", None)["jobs"] if job["title"] == "bisect chat"]
    assert "@" in job["by"] and "being bisected" in local.run("rebuild").out
    eventually(lambda: not local.report("status", None)["jobs"], 400, every=2)
    assert good[:10] in local.status("chat")["build"]

    report = report_in(local.run("rebuild --bisect"))
    assert (
        f"fails the gate is {bad[:10]}" in report and "| divergence one by one |" in report and serving(local) == good
    )


def test_it_is_cancelled_and_goes_on_where_it_was(local, fork, chat, tmp_path):
    os.mkfifo(header := tmp_path / "held.h")  # the compiler waits for it
    local.deploy()
    faults = [[], [FAILS, f'#include "{header}"'], [FAILS], [FAILS]]
    commits = [fork.commit(f"Change {at}", *lines) for at, lines in enumerate(faults)]
    bisect = local.start("rebuild --bisect")
    assert any("(Change 1): compiling" in line for line in bisect.stdout)
    assert answers(url(chat))  # between two trials
    assert "cancel: bisect chat" in local.run("cancel").out and finish(bisect).status == 1
    assert serving(local) == fork.first and answers(url(chat))

    header.unlink()
    header.touch()
    said = local.run("rebuild --bisect").out
    assert "(Change 1) fails" in said and "(Change 3) fails" not in said and serving(local) == commits[0]


def test_a_newest_commit_that_passes_or_does_not_compile_and_what_cannot_be_bisected(local, fork, chat):
    local.deploy()
    fork.commit("One")
    newest = fork.commit("Two")
    assert "tracker" not in local.run("rebuild --bisect").out and serving(local) == newest
    good = fork.commit("Three")
    fork.commit("Four", BROKEN)
    assert "No commit fails the gate, but from" in local.run("rebuild --bisect").out and serving(local) == good
    assert "No commits lead from" in local.run(f"rebuild --bisect --ref {fork.first}", 2).err
    assert "goes with none of" in local.run("rebuild --bisect --wait 1h", 2).err
