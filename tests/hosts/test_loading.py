"""Loading on demand and pausing under systemd and Compose, across hosts and through reboots."""

import os
import signal

from harness import images
from harness.project import answers, eventually, http
from llamarig.protocol.names import HOST_COMMAND, Names

ON_DEMAND = {"load": "on_demand", "share": "gpu"}


def servers(box):
    return box.processes(r"^\S*llama-server ")


def wait_for_states(project, host="box", **states):
    eventually(lambda: project.run(f"status --host {host}", None).status == 0 and project.states(host) == states, 60)


def test_under_systemd_through_reboots(project, machine, remote_tiny):
    project.hosts["box"]["rig_gateway"] = {"port": 8000}
    project.services().update(one=remote_tiny(8080, **ON_DEMAND), two=remote_tiny(8080, **ON_DEMAND))
    project.services()["always"] = remote_tiny(8081) | {"port": None}
    project.deploy()
    url, key = f"http://{machine.address}:8000", project.run("key add laptop").out.strip()
    assert answers(url, key, "one") and answers(url, key, "two") and project.status("always")["url"].endswith(":18100")

    machine.reboot()
    wait_for_states(project, one="idle", two="idle", always="healthy")
    assert answers(url, key, "one")
    machine.sh(f"{machine.rig_root}/{HOST_COMMAND} pause", "rig")

    machine.reboot()
    wait_for_states(project, one="paused", two="paused", always="paused")
    refused = http("POST", f"{url}/v1/completions", key, json={"model": "one"})
    assert "paused until it is started again" in refused.text and not servers(machine)
    project.run("pause --for 1s")
    wait_for_states(project, one="idle", two="idle", always="healthy")
    assert answers(url, key, "two") and answers(url, key, "always")

    machine.sh(f"XDG_RUNTIME_DIR=/run/user/$(id -u) systemctl --user stop {Names(machine.rig_root).unit('two')}", "rig")
    eventually(lambda: answers(url, key, "two"), 10)
    assert not any(project.incidents(name) for name in project.services())


def test_under_compose_through_a_reboot_a_move_and_a_new_key(project, machine, remote_tiny):
    images.start_docker(machine)
    machine.sh("systemctl enable docker")
    images.push(machine, 1)
    project.hosts["box"]["rig_gateway"] = {"port": 8000}
    for name in ("one", "two"):
        project.services()[name] = remote_tiny(
            8080, engine={"image": images.IMAGE}, args={"ubatch-size": 16}, **ON_DEMAND
        )
    project.services()["one"]["keep_cache"] = True
    assert "keep_cache" not in project.deploy().err
    url, key = f"http://{machine.address}:8000", project.run("key add laptop").out.strip()
    assert not servers(machine) and answers(url, key, "one") and answers(url, key, "two")
    assert machine.sh(f"ls {machine.rig_root}/cache/prompts/one")

    machine.reboot()  # Docker brings back the one that was loaded
    wait_for_states(project, one="idle", two="healthy")
    assert answers(url, key, "one") and len(servers(machine)) == 1
    os.kill(servers(machine)[0], signal.SIGKILL)
    wait_for_states(project, one="idle", two="idle")
    eventually(lambda: not servers(machine), 10)
    assert answers(url, key, "one")

    old, direct = machine.api_key(), f"http://{machine.address}:8080"
    project.hosts["box"]["rig_root"] = "/home/rig/moved"
    project.deploy()
    assert not machine.exists(machine.rig_root) and answers(url, key, "one")
    project.run("key replace --direct")
    project.run("rollback --service one")
    assert answers(url, key, "one") and not answers(direct, old)
    assert answers(direct, machine.sh("cat /home/rig/moved/api-key")) and len(servers(machine)) == 1


def test_replicas_on_two_hosts(project, boot, remote_tiny):
    boxes = {"a": boot(), "b": boot()}
    for name, box in boxes.items():
        project.hosts[name] = box.variables(rig_services={"chat": remote_tiny(8080, load="on_demand")})
    project.hosts["a"]["rig_gateway"] = {"port": 8000}
    project.run("deploy --host b")
    assert "no gateway hears from this host" in project.run("status --host b", 1).out
    project.run("deploy --host a")
    url, key = f"http://{boxes['a'].address}:8000", project.run("key add laptop").out.strip()

    def loaded():
        return [name for name, box in boxes.items() if servers(box)]

    project.run("start --host b --service chat")
    assert answers(url, key, "chat") and loaded() == ["b"]
    project.run("pause --host b")
    assert answers(url, key, "chat") and loaded() == ["a"]
    project.run("start --host b")
    project.run("pause --host a")
    assert answers(url, key, "chat") and loaded() == ["b"]
    project.run("status")
