"""doctor --report."""

import json
from pathlib import Path

import pytest

from harness import card, hollow
from harness.project import QUICK, free_port


def report(local, status=0):
    text = Path(local.report("doctor --host local --report", status)["report"]).read_text()
    return text, json.loads(text)


def test_it_sets_the_prediction_beside_what_the_card_holds(local, cards):
    build = card.conda_build(12)
    local.services()["big"] = {
        "engine": {"path": build.server},
        "model": hollow.model(hollow.qwen3(moe=True)),
        "port": free_port(),
        "args": "-c 16384 -ngl 99 -fa on --no-warmup --no-direct-io --mmap",
        "env": cards.env(build),
        "health": dict(QUICK, hang_after=60),
        "gate": {"kind": "health"},
    }
    local.deploy()
    _, found = report(local)
    on_the_card = found["memory"]["big"]["GPU 0"]
    assert on_the_card["now"] == on_the_card["at_gate"] == sum(found["services"]["big"]["gate"]["gpu_mib"].values())
    assert on_the_card["predicted"] != on_the_card["now"] == pytest.approx(on_the_card["predicted"], rel=0.05)
    assert found["probe"]["nvidia"]["gpus"][0]["capability"] == 86 and found["plan"]["steps"] == []


def test_it_holds_no_secret_and_is_written_for_a_host_that_cannot_be_planned(local, tiny):
    local.env["FROM_OUTSIDE"] = "sesame-1"
    local.hosts["local"] |= {"rig_api_key": True, "rig_alerts": {"webhook": "http://127.0.0.1:9/sesame-2"}}
    env = {"MY_TOKEN": 'sesame-3 "x"', "PLAIN": "{{ lookup('env', 'FROM_OUTSIDE') }}", "SHOWN": "in the open"}
    entry = local.services()["chat"] = tiny(env=env, args={"reasoning-budget-message": "http://sesame-4@h/?k=sesame"})
    local.deploy()
    entry["env"]["MY_TOKEN"] = "sesame-5"
    entry["args"]["--judge-webhook"] = "sesame-6" + "x" * 80
    text, found = report(local, None)
    assert "sesame" not in text and (local.rig_root / "api-key").read_text().strip() not in text

    del entry["args"]["--judge-webhook"]
    text, found = report(local, 1)  # for its webhook
    assert "sesame" not in text and found["plan"]["services"]["chat"]["env"] == {"SHOWN": "in the open"}

    entry["backend"] = "cuda"
    text, found = report(local, 1)
    assert "sesame" not in text and "no nvidia-smi" in found["plan"]["error"]["cause"]
    assert found["services"]["chat"]["gate"]["checks"]
