"""A rollback is no surprise."""

import pytest

from harness.project import answers, http, url


def generations(project):
    return {name: each["generation"] for name, each in project.report("status")["services"].items()}


def running(project):
    return [name for name, each in project.report("status")["services"].items() if each["state"] == "healthy"]


def test_a_terminal_is_asked_and_last_undoes_only_the_latest_change(local, tiny):
    services = local.services()
    services |= {"old": tiny(), "new": tiny()}
    for name in (None, "old", "new"):
        if name:
            services[name]["args"]["top-k"] = 5
        local.deploy()
    refused = local.on_a_terminal("rollback --host local", "n\n")
    assert refused.status == 2 and refused.out.count("--top-k 5 -> unset") == 2
    local.run("restart --host local --service old")
    local.run("rollback --host local --last")
    assert generations(local) == {"old": 2, "new": 3}
    assert "itself a rollback" in local.run("rollback --host local --last", 1).err
    assert local.on_a_terminal("rollback --host local", "y\n").status == 0 and generations(local)["old"] == 3


def test_last_undoes_a_switch(local, tiny):
    local.services().update(one=tiny(share="gpu"), two=tiny(share="gpu"))
    local.deploy()
    local.run("switch --host local --to two")
    local.run("rollback --host local --last")
    assert running(local) == ["one"]


@pytest.mark.smoke
def test_the_key_and_the_address_outlast_a_rollback_and_pass_a_hold(local, tiny):
    host = local.hosts["local"]
    local.services()["chat"] = entry = tiny()
    local.deploy()
    entry["args"]["top-k"], host["rig_api_key"], host["rig_bind"] = 5, True, "127.0.0.2"
    local.deploy()
    key, moved = (local.rig_root / "api-key").read_text().strip(), f"http://127.0.0.2:{entry['port']}"
    local.run("rollback --host local")
    assert answers(moved, key) and not answers(moved) and not answers(url(entry), key)
    assert "changed=0" in local.deploy().out

    for keyed in (False, True):
        host["rig_api_key"] = keyed
        assert "stays on its rolled-back version" in local.deploy().err and answers(moved) != keyed
    assert http("GET", f"{moved}/props", key).json()["default_generation_settings"]["params"]["top_k"] == 40
