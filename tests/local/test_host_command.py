"""llamarig-host, with no checkout and no environment."""

import os
import signal
import subprocess

import pytest

from harness.project import answers, eventually, finish, url


@pytest.mark.smoke
def test_it_looks_after_the_host_by_itself(local, tiny, tmp_path):
    def host(line, status=0):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        done = finish(subprocess.Popen([link, *line.split()], env={"PATH": "/usr/bin:/bin"}, cwd="/", **pipes))
        assert done.status == status, done.text
        return done

    services = local.services()
    services.update(chat=tiny(share="one"), spare=tiny(share="one"))
    local.deploy()
    (link := tmp_path / "llamarig-host").symlink_to(local.rig_root / "bin/llamarig-host")

    assert host("status").out == "chat   healthy\nspare  stopped\n" and "switch" in host("").out
    assert "model loaded" in host("logs chat -n 1000").out
    assert "Did you mean 'chat'" in host("stop chta", 2).err and "switch --to spare" in host("start spare", 2).err
    assert host("switch --to spare").out == "switch from chat to spare\n" and answers(url(services["spare"]))
    assert "is paused until 20" in host("pause --for 1h").out and "paused" in host("status spare").out
    assert not answers(url(services["spare"])) and "changed=0" in local.deploy().out

    os.kill(local.watchdog(), signal.SIGKILL)
    eventually(lambda: local.report("status", None)["watchdog"] is False)
    assert "watchdog is not running" in host("status", 1).out
    assert host("start").out == "end the pause\nstart spare\n" and answers(url(services["spare"]))
    assert host("stop --service spare").out == "stop spare\n" and not local.status("spare")["wanted"]

    local.run("destroy --yes --models --keys")
    assert not local.rig_root.exists()
