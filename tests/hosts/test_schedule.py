"""A test host that is its own controller, with llamarig in a venv that is on no PATH."""

import json
import shlex
import shutil

import pytest

from harness import machines, parts, web
from harness.project import QUICK, eventually, service

FOLDER = "/home/rig/my 100% lab"


@pytest.mark.parametrize("timer", ["systemd", "cron"])
def test_the_timer_rebuilds_and_tells(boot, network, served_fork, timer):
    dependencies, box = parts.dependencies(), boot()
    for name in ("src", "roles", "inventory", "compose"):
        shutil.copytree(parts.REPO / name, box.root / "opt/llamarig" / name)
    box.sh("python3 -m venv --without-pip venv", "rig")
    places = f"/opt/llamarig/src\n{machines.inside(dependencies)}\n"
    box.sh("cat > venv/lib/python3.11/site-packages/places.pth", "rig", stdin=places)
    gate = {"kind": "health"}
    chat = service("", machines.inside(parts.model()), 8080, engine=served_fork.engine(), gate=gate)
    chat["health"] = QUICK | {"interval": 0.2}
    hooks = {"webhook": "{{ lookup('env', 'LAB_HOOK') }}"}
    host = {
        "ansible_connection": "local",
        "rig_runtime": "process",
        "rig_alerts": hooks,
        "rig_services": {"chat": chat},
    }
    inventory = json.dumps({"all": {"hosts": {"local": host}}})
    box.sh(f"mkdir -p '{FOLDER}/inventory' && cat > '{FOLDER}/inventory/hosts.yml'", "rig", stdin=inventory)
    if timer == "cron":
        box.sh("apt-get install --yes cron")
        box.sh("echo '0 0 1 1 * mine' | crontab -", "rig")
    else:
        box.linger("rig")
        eventually(lambda: box.sh("systemctl --user is-system-running", "rig", check=False) == "running")

    with web.inbox(network.address) as (url, received):

        def llamarig(words):
            return box.sh(f"cd {shlex.quote(FOLDER)} && LAB_HOOK={url} ~/venv/bin/python -m llamarig {words}", "rig")

        llamarig("deploy")
        newest = served_fork.commit("Quicker kernels")
        at = box.sh("date -d '80 seconds' +%H:%M")
        assert f"Every day at {at}, under {timer}" in llamarig(f"schedule --at {at}")
        eventually(lambda: received, 150)
        assert "The rebuild is done" in received[0][1] and newest[:10] in received[0][1]
        eventually(lambda: "failed=0" in llamarig("schedule --show"), every=1)
        assert "healthy" in llamarig("status") and len(received) == 1
        assert "No rebuild is scheduled" in llamarig("schedule --remove")
    assert not box.sh("find . -name 'llamarig-rebuild-*'", "rig")
    assert timer != "cron" or box.sh("crontab -l", "rig") == "0 0 1 1 * mine"
