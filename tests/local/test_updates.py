"""Updates from a real git remote whose commits are good and bad in turn."""

import contextlib
import json
import os
import shutil
import signal
import threading
import time

import pytest

from harness import ggufs, parts
from harness.project import ENDLESS, LENIENT, Project, answers, eventually, finish, http, url


@pytest.fixture
def chat(local, tiny, fork):
    local.services()["chat"] = entry = tiny(
        engine=fork.engine(), args={"top-k": 20}, gate=dict(LENIENT), env={"MY_TOKEN": "hunter2"}
    )
    local.url = f"http://127.0.0.1:{entry['port']}"
    return entry


def commit_of(project, host="local"):
    return project.lock(host)["chat"]["pins"]["engine"]["version"]


def test_a_good_commit_is_promoted_and_rolled_back_after_its_fork_is_gone(local, fork, chat):
    del chat["gate"]["kind"]
    local.run("deploy --host local")
    fork.commit("Quicker kernels")
    newest = fork.commit("Fix a leak")
    fork.git("tag", "v2")
    news = local.report("outdated")["services"]["chat"]["engine"]
    assert (news["commits"], news["subjects"], news["tags"]) == (2, ["Fix a leak", "Quicker kernels"], ["v2"])
    assert "changed=0" in local.run("deploy --host local").out and commit_of(local) == fork.first

    shown = local.run("rebuild --host local").out
    assert all(
        row in shown
        for row in ("old", "known answer", "several in a row", "long recall", "tokens/s", "context per slot")
    )
    assert commit_of(local) == newest and "up to date" in local.run("rebuild --host local").out

    chat["args"]["top-k"] = 7
    local.run("deploy --host local")
    shutil.rmtree(fork.folder)
    local.env["PATH"] = "/nonexistent"  # no git, and no compiler
    local.run("rollback --host local")
    assert "stays on its rolled-back version" in local.run("deploy --host local").err
    local.run("rollback --host local")
    assert commit_of(local) == fork.first and answers(local.url)
    history = local.report("history")["services"]["chat"]["generations"]
    assert [each["reason"] for each in history] == ["rollback", "rollback", "deploy", "rebuild", "deploy"]
    assert history[2]["changes"] == ["--top-k 20 -> 7"] and history[3]["figures"]["tokens_per_second"] > 0

    assert (
        "Nothing was deleted" in local.run("prune --host local").out
        and len(list(local.rig_root.glob("engines/*"))) == 2
    )
    local.run("prune --host local --yes")
    assert len(list(local.rig_root.glob("engines/*"))) == 1
    assert "--top-k 20 -> 7" in local.run("deploy --host local --force").out and commit_of(local) == fork.first


def test_bad_commits_are_rejected_remembered_and_reported(local, fork, chat):
    local.run("deploy --host local")
    for fault, said, restarts in [
        ("#error half merged", "does not compile", False),
        ('LACKS "--top-k"', "does not take `--top-k 20`", False),
        ("CRASHES_AT 3", "it exited with status 139 while answering", True),
        ("GARBAGE", "failed its gate", True),
    ]:
        pid, bad = local.status("chat")["pid"], fork.commit("Trouble", fault)
        result = local.run("rebuild --host local", 1)
        assert said in result.err and commit_of(local) == fork.first and answers(local.url)
        assert (local.status("chat")["pid"] != pid) == restarts
        report = open(result.out.partition("tracker is in ")[2].splitlines()[0]).read()  # noqa: SIM115
        assert all(text in report for text in (bad, fork.first, "--top-k 20", "cores")) and "hunter2" not in report
        assert "rejected before" in local.run("rebuild --host local").out

    fork.git("reset", "--hard", fork.first)
    rewritten = fork.commit("First, reworded", amend=True)
    assert local.report("outdated")["services"]["chat"]["engine"]["rewritten"]
    local.run("rebuild --host local")
    assert commit_of(local) == rewritten


@pytest.mark.alone
def test_a_slower_commit_is_rejected(local, fork, chat):
    chat["gate"] |= {"max_slowdown": 0.3, "budget": 120}
    local.run("deploy --host local")
    fork.commit("Four times slower", "SLOW")
    # While anything else keeps the machine busy, the measurement is unclear.
    eventually(lambda: "is not rejected" not in local.run("rebuild --host local", 1).err, 600)
    assert "% slower" in next(iter(local.report("history")["services"]["chat"]["rejected"].values()))


@contextlib.contextmanager
def kept_busy(entry):
    ended = threading.Event()

    def ask():
        for _ in range(5000):
            if not ended.is_set():
                http("POST", f"{url(entry)}/v1/completions", json={"prompt": "Once", "max_tokens": 40, **ENDLESS})

    asking = threading.Thread(target=ask)
    asking.start()
    try:
        yield
    finally:
        ended.set()
        asking.join()


def test_an_update_beside_a_busy_model_is_unclear_and_tried_again(local, fork, chat, tiny):
    chat["gate"] |= {"max_slowdown": 0.3, "budget": 120}
    local.services()["other"] = other = tiny()
    local.deploy()
    pid, newest = local.status("chat")["pid"], fork.commit("As good")
    with kept_busy(other):
        assert "could not be measured before its update, as other had work" in local.run("rebuild chat", 1).err
    assert local.status("chat")["pid"] == pid

    fork.commit("As slow as beside a neighbour that takes the GPU", "SLOW")
    rebuild = local.start("rebuild chat")
    assert any("loading chat" in line for line in rebuild.stdout)
    with kept_busy(other):
        assert "but other had work meanwhile" in finish(rebuild).err
    assert commit_of(local) == fork.first and not local.report("history")["services"]["chat"]["rejected"]

    fork.git("reset", "--hard", newest)
    with kept_busy(other):
        assert "speed was not compared" in local.run("rebuild chat --force").err and commit_of(local) == newest


def test_an_unattended_rebuild_takes_a_commit_of_age_waits_for_idle_and_tells(local, fork, chat, alerts, monkeypatch):
    chat["health"]["interval"], chat["gate"] = 0.2, {"kind": "health"}
    local.deploy()
    fork.commit("Too young")
    assert "younger than --min-age" in local.run("rebuild --min-age 1d").out and commit_of(local) == fork.first
    monkeypatch.setenv("GIT_COMMITTER_DATE", f"{time.time() - 3 * 86400:.0f} +0000")
    aged = fork.commit("Three days old")
    monkeypatch.delenv("GIT_COMMITTER_DATE")
    fork.commit("Too young", "GARBAGE")
    with kept_busy(chat):
        assert "put off to the next run: chat still had work" in local.run("rebuild --min-age 2d --wait 1s --alert").err
    assert commit_of(local) == fork.first
    local.run("rebuild --min-age 2d --wait 1m --alert")
    assert commit_of(local) == aged and "up to date" in local.run("rebuild --min-age 1w").out
    local.run("rebuild --min-age 1w --alert")
    local.run("rebuild --min-age 1w --alert-unchanged")
    eventually(lambda: "up to date" in alerts()[-1])
    assert len(alerts()) == 3 and "put off" in alerts()[0] and aged[:10] in alerts()[1]


def test_a_missed_promotion_is_picked_up_and_a_crash_loop_on_probation_reverted(local, fork, chat):
    local.run("deploy --host local")
    newest, rebuild = fork.commit("Passes, and then crashes"), local.start("rebuild --host local")
    assert any("measuring chat" in line for line in rebuild.stdout)
    rebuild.kill()
    rebuild.communicate()
    assert commit_of(local) == fork.first
    assert "llamarig.lock follows chat" in local.run("deploy --host local").out and commit_of(local) == newest

    killed = [None]
    for _ in range(3):
        killed.append(eventually(lambda: (pid := local.status("chat")["pid"]) not in (None, *killed) and pid))
        os.kill(killed[-1], signal.SIGKILL)
    eventually(lambda: (now := local.status("chat"))["generation"] == 3 and now["state"] == "healthy")
    local.run("deploy --host local")
    assert commit_of(local) == fork.first and "where a revert put it" in local.run("rebuild --host local").out
    assert "probation" in local.run("outdated").out


def test_one_host_goes_first_and_a_wiped_one_gets_the_same_versions(local, fork, chat, tiny, tmp_path):
    local.hosts["next"] = local.hosts["local"] | {
        "rig_root": tmp_path / "next",
        "rig_services": {"chat": tiny(engine=fork.engine(), gate=LENIENT)},
    }
    try:
        local.run("deploy --host all")
        fork.commit("Trouble", "#error no")
        assert "did not pass on local" in local.run("rebuild --host all", 1).err
        assert "did not pass on local" in local.run("rebuild --host all").err
        assert not local.report("history --host next")["services"]["chat"]["rejected"]
        local.run("destroy --host next --yes --models")
        local.run("deploy --host next")
        assert commit_of(local, "next") == fork.first
    finally:
        local.run("destroy --host next --yes")


def test_refs_and_a_stale_checkout(local, fork, chat, tmp_path):
    tagged = fork.commit("Tagged")
    fork.git("tag", "-a", "0.10", "-m", "Release")
    pulled = fork.commit("A pull request")
    fork.git("branch", "0.10")
    fork.git("update-ref", "refs/pull/7/head", pulled)
    fork.git("reset", "--hard", fork.first)
    for ref, commit in {"0.10": tagged, "pull/7/head": pulled, tagged[:9]: tagged, "main": fork.first}.items():
        chat["engine"]["ref"] = ref
        assert local.report("plan")["services"]["chat"]["version"] == commit
    local.run("deploy --host local")
    stale = Project(shutil.copytree(local.root, tmp_path / "stale"))
    local.run("rebuild --host local --ref pull/7/head --clean")
    assert "follows chat" in stale.run("deploy --host local").out and commit_of(stale) == commit_of(local) == pulled
    assert "no branch, tag or commit 'mian'" in local.run("rebuild --host local --ref mian", 2).err


def test_refresh_moves_a_model_only_when_its_bytes_change(local, hub, tiny, tmp_path):
    first = hub.publish("lab/tiny", {"tiny-Q8_0.gguf": parts.model()})
    local.services()["chat"] = tiny(gate=LENIENT) | {"model": "lab/tiny:Q8_0"}
    local.run("deploy --host local")
    hub.publish("lab/tiny", {"tiny-Q8_0.gguf": parts.model(), "README.md": parts.REPO / "README.md"})
    assert "up to date" in local.run("refresh --host local").out
    second = hub.publish("lab/tiny", {piece.name: piece for piece in ggufs.split(parts.model(), tmp_path, "tiny-Q8_0")})
    assert local.report("outdated")["services"]["chat"]["models"]["model"]["latest"] == second
    local.run("refresh --host local")
    assert local.lock()["chat"]["pins"]["models"]["model"]["revision"] == second
    hub.repos.clear()
    assert "model tiny Q8_0 from lab/tiny at " in local.run("rollback --host local").out
    assert local.lock()["chat"]["pins"]["models"]["model"]["revision"] == first
    assert "is held at" in local.run("refresh --host local").out


def test_the_binary_outranks_the_catalogue(local, tiny, fork):
    """The catalogue knows no n-gram speculation in this engine, and its second commit has it."""
    (local.root / "roles/engines").mkdir(parents=True)
    (local.root / "roles/engines/plain.yml").write_text(json.dumps(fork.engine(features={})))
    local.services()["chat"] = tiny(engine="plain", args={"spec-type": "ngram-mod"}, gate={"kind": "health"})
    fork.commit("Without", 'LACKS "ngram-mod"')
    assert "does not take `--spec-type ngram-mod`" in local.run("deploy --host local", 1).err
    fork.commit("With")
    assert "its binary will be asked" in local.run("deploy --host local").err


def test_a_waiting_alternative_is_updated_and_rolled_back_through_the_gate(local, tiny, fork, chat):
    chat["share"] = "gpu"
    local.hosts["local"]["rig_services"] = {"first": (first := tiny(share="gpu")), "chat": chat}
    local.deploy()
    newest = fork.commit("Quicker kernels")
    assert "tokens/s" in local.run("rebuild --host local").out and commit_of(local) == newest
    fork.commit("Trouble", "GARBAGE")
    assert "chat failed its gate" in local.run("rebuild --host local", 1).err and commit_of(local) == newest
    assert "rejected before" in local.run("rebuild --host local").out

    local.run("rollback --host local --service chat")
    latest = local.report("history")["services"]["chat"]["generations"][0]
    assert commit_of(local) == fork.first and latest["figures"]["checks"]["known answer"]
    assert answers(f"http://127.0.0.1:{first['port']}") and local.status("chat")["state"] == "stopped"
