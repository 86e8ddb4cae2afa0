"""A GGUF on the controller as a service's model."""

import shutil

from harness import faults, ggufs, parts
from harness.project import LENIENT, answers, eventually, url


def steps(project, more=""):
    return [step.split()[0] for step in project.report(f"deploy {more}")["changed"]]


def test_it_is_sent_once_continued_after_a_kill_and_sent_again_when_it_changes(local, tiny, tmp_path):
    (local.root / "my models").mkdir()
    (local.root / "roles").mkdir()
    mine = shutil.copy(parts.model(), local.root / "my models/tuned.gguf")
    (local.root / "roles/tuned.yml").write_text("model: ../my models/tuned.gguf")
    local.services()["chat"] = chat = tiny(role="tuned")
    del chat["model"]
    assert local.report("plan --offline")["steps"][0] == "send ./my models/tuned.gguf (0.1 GiB)"

    first = local.start("deploy")
    eventually(lambda: [part for part in local.rig_root.glob("models/*/*/.*.part") if part.stat().st_size], every=0.005)
    first.kill()
    first.communicate()
    local.run("prune --yes")
    assert "continued tuned.gguf from" in local.deploy().out and answers(url(chat))
    assert "hashing" not in (again := local.deploy().out) and "changed=0" in again

    elsewhere = local.clone(tmp_path / "elsewhere")
    shutil.rmtree(elsewhere.root / "my models")
    assert not steps(elsewhere)

    faults.damage(mine)
    refused = local.deploy(status=1)
    assert "send ./my models" in refused.out and "failed its gate" in refused.err and answers(url(chat))


def test_a_split_one_from_anywhere_and_what_is_no_model(local, tiny, tmp_path):
    (tmp_path / "notes.gguf").write_text("Not a model")
    local.services()["chat"] = chat = tiny()
    for model, said in {
        "./gone.gguf": f"There is no {local.root}/gone.gguf on this machine",
        f"file:{tmp_path}/notes.gguf": "is not a usable GGUF file",
        "models/x.gguf": "or ./file.gguf on this machine",
    }.items():
        chat["model"] = model
        assert said in local.deploy(status=2).err

    chat["model"] = f"file://{ggufs.split(parts.model(), tmp_path, 'tiny')[0]}"
    assert steps(local) == ["send", "run", "start"] and answers(url(chat))
    local.run("destroy --yes --models")
    assert not local.rig_root.exists() and len(list(tmp_path.glob("tiny-*.gguf"))) > 1


def test_refresh_takes_a_changed_one_through_the_gate_and_a_rollback_holds(local, tiny):
    mine = shutil.copy(parts.model(), local.root / "tuned.gguf")
    local.services()["chat"] = tiny(gate=dict(LENIENT)) | {"model": "./tuned.gguf"}
    local.deploy()
    with open(mine, "ab") as file:
        file.write(bytes(32))
    assert local.report("outdated")["services"]["chat"]["outdated"]
    assert "tokens/s" in local.run("refresh").out and not steps(local)
    local.run("rollback --yes")
    assert "stays on its rolled-back version" in local.deploy().err
