"""What a message says to run ends the matter, and a rollback holds until it is lifted."""

import json
import shlex
import signal

import pytest

from harness import parts
from harness.project import answers, finish, url

HEALTH = {"kind": "health"}


@pytest.fixture
def chat(local, tiny, fork):
    local.services()["chat"] = entry = tiny(engine=fork.engine(), gate=HEALTH)
    return entry


def commit_of(project, name="chat"):
    return project.lock()[name]["pins"]["engine"]["version"]


def command_in(text, task):
    return shlex.split(next(part for part in text.split("`")[1::2] if part.startswith(task)))


@pytest.mark.parametrize("lifting", ["--force", "--ref main"])
def test_a_rollback_holds_against_the_next_commit(local, fork, chat, lifting):
    local.deploy()
    fork.commit("Answers that the owner does not like")
    local.run("rebuild")
    local.run("rollback")
    badge = fork.commit("A badge for the README")
    held = local.run("rebuild").out
    assert "is held at" in held and commit_of(local) == fork.first and "changed=0" in local.deploy().out
    assert "held after a rollback" in local.run("outdated").out
    local.run([*command_in(held, "rebuild"), *lifting.split()])
    assert commit_of(local) == badge and not local.status("chat")["drift"]


@pytest.mark.xdist_group("try")
def test_a_model_that_needs_a_newer_engine(local, fork, chat, tiny, tmp_path):
    (modern := tmp_path / "modern.gguf").symlink_to(parts.model())
    fork.commit("Last week's", f'DOES_NOT_KNOW "{modern}"')
    local.deploy()
    old, newest = commit_of(local), fork.commit("This week's")
    (local.root / "roles/engines").mkdir(parents=True)
    (local.root / "roles/engines/ours.yml").write_text(json.dumps(fork.engine()))
    trying = ["try", modern, "--engine", "ours", "--args=-c 512 -t 1"]
    assert "`try --ref latest`" in local.run(trying, 1).err
    task = local.start([*trying, "--ref", "latest"])
    assert any("answers at" in line for line in task.stdout)
    task.send_signal(signal.SIGINT)
    assert finish(task).status == 0

    local.services()["modern"] = entry = tiny(engine=fork.engine()) | {"model": modern}
    assert "`rebuild --service NAME`" in local.deploy(status=1).err
    assert "modern is left out" in local.run("rebuild modern --alert").err  # nobody deploys a half-edited file by night
    local.run("rebuild --service modern")
    assert answers(url(entry)) and commit_of(local, "modern") == newest and commit_of(local) == old

    chat["model"] = modern
    assert "`rebuild --service NAME`" in local.deploy(status=1).err
    assert "model smollm2 -> modern" in local.run("rebuild --service chat").out
    assert commit_of(local) == newest and "changed=0" in local.deploy().out


@pytest.mark.parametrize("has_the_same_bytes", [True, False])
def test_a_locked_revision_that_the_hub_has_dropped(local, hub, tiny, tmp_path, has_the_same_bytes):
    hub.publish("lab/tiny", {"before-Q8_0.gguf": parts.model()})
    local.services()["chat"] = entry = tiny() | {"model": "lab/tiny:Q8_0"}
    local.deploy()
    local.run("destroy --yes --models")
    (other := tmp_path / "other.gguf").write_bytes(parts.model().read_bytes() + bytes(32))
    hub.repos.clear()
    revision = hub.publish("lab/tiny", {"after-Q8_0.gguf": parts.model() if has_the_same_bytes else other})
    if has_the_same_bytes:
        assert "The same bytes are taken from" in local.deploy().err
    else:
        assert "`refresh --service NAME`" in local.deploy(status=1).err
        local.run("refresh --service chat")
    assert answers(url(entry)) and local.lock()["chat"]["pins"]["models"]["model"]["revision"] == revision
    assert "changed=0" in local.deploy().out


def test_outdated_goes_on_after_a_deleted_quant_and_lists_an_engine_once(local, hub, fork, tiny):
    hub.publish("lab/tiny", {"t-Q4_K_M.gguf": parts.model(), "t-Q8_0.gguf": parts.model()})
    for name, quant in {"a": "Q4_K_M", "b": "Q8_0"}.items():
        local.services()[name] = tiny(engine=fork.engine(), gate=HEALTH) | {"model": f"lab/tiny:{quant}"}
    local.deploy()
    hub.publish("lab/tiny", {"t-Q8_0.gguf": parts.model()})
    shown = local.run("outdated").out
    assert "a: its model is gone from the Hub" in shown and "b: up to date" in shown and "Next" not in shown

    newest, day = fork.commit("Quicker kernels"), fork.git("log", "-1", "--format=%cs")
    shown = local.run("outdated").out
    assert shown.count("Quicker kernels") == 1 and f"-> {newest[:10]} ({day}), 1 new commit" in shown
    assert "for local a, local b" in shown and command_in(shown, "rebuild") == ["rebuild", "--host", "local"]

    local.services()["a"]["model"] = "lab/tiny:Q8_0"
    assert "start a: model t Q4_K_M -> Q8_0" in local.run("plan").out


def test_a_plain_rebuild_deploys_only_what_has_never_run(local, chat, tiny, fork):
    local.deploy()
    local.hosts["local"]["rig_services"] = {"renamed": chat, "new": tiny(engine=fork.engine(), gate=HEALTH)}
    assert "renamed is left out" in local.run("rebuild").err
    assert local.states() == {"chat": "healthy", "renamed": "stopped", "new": "healthy"}
    local.run("destroy --yes")
    assert local.run("rebuild").err.count("is left out") == 2
