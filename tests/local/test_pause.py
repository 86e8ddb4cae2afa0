"""A pause, on real servers. hosts/test_loading.py has it under systemd, through a reboot and behind a gateway."""

import pytest

from harness.project import answers, eventually, url


@pytest.mark.smoke
def test_it_outlasts_a_deploy_and_gives_back_what_ran(local, tiny):
    services = local.services()
    services.update(chat=tiny(), spare=tiny())
    local.deploy()
    local.run("stop spare")
    assert "1h30m" in local.run("pause --for 3", 2).err
    assert local.report("pause local --for 3h")["changed"] == ["pause chat"]
    assert local.states() == {"chat": "paused", "spare": "stopped"} and not answers(url(services["chat"]))
    assert "paused until 20" in local.run("restart", 1).err and "left out" in local.run("rebuild").out
    assert "until it is started again" in local.run("pause").out and "changed=0" in local.run("pause").out

    services["chat"]["args"]["rope-freq-base"] = 1  # it talks nonsense
    assert "make chat ready, to start when the pause ends" in local.deploy().out
    assert "changed=0" in local.deploy().out and local.states()["chat"] == "paused"
    assert "The host stays paused" in local.run("start", 1).err and local.states()["chat"] == "paused"
    local.run("rollback chat")
    assert local.report("start")["changed"] == ["end the pause", "start chat"]
    assert local.states() == {"chat": "healthy", "spare": "stopped"} and answers(url(services["chat"]))


def test_at_its_set_end_a_change_that_fails_its_gate_is_taken_back(local, tiny, alerts):
    local.services()["chat"] = chat = tiny()
    local.deploy()
    local.run("pause")
    chat["args"]["rope-freq-base"] = 1
    local.deploy()
    local.run("pause --for 1s")
    eventually(lambda: any("during the pause is taken back" in each for each in alerts()))
    eventually(lambda: local.status("chat")["state"] == "healthy")
    assert answers(url(chat)) and "stays on its rolled-back version" in local.deploy().err
