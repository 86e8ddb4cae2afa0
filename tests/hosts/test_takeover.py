"""deploy --replace, on servers as people set them up by hand."""

import pytest

from harness import faults, hand_made, machines, parts
from harness.hand_made import KEY
from harness.project import LENIENT, answers, eventually, finish

LIKE_THE_OLD = {"args": {"ctx-size": 1024, "parallel": 2}, "gate": dict(LENIENT)}
RULES = "/etc/sudoers.d/zz-llamarig*"


def until(task, phase):
    assert any(phase in line for line in task.stdout), finish(task).text


def test_a_replacement_that_fails_brings_the_old_unit_back_with_the_controller_gone(project, machine, remote_tiny):
    file = hand_made.unit(machine)
    url, written = hand_made.serving(machine), machine.sh(f"stat --format=%y {file}; cat {file}")
    project.hosts["box"] = machine.variables("careful")
    project.services()["chat"] = chat = remote_tiny(8080, **LIKE_THE_OLD)
    assert "has no sudo here" in project.deploy("--replace llm", 1).err

    chat["args"]["parallel"] = 4
    refused = project.with_password("deploy --replace llm", machines.PASSWORD)
    assert "down from 512. To accept that, add --force. llm.service is serving again." in refused.err
    assert answers(url, KEY) and hand_made.state(machine) == "active enabled" and not machine.exists(RULES)

    project.hosts["box"]["ansible_user"] = "rig"
    chat["args"] |= {"parallel": 2, "rope-freq-base": 1}  # it loads, and talks nonsense
    before, task = machine.sh("systemctl show --property=MainPID llm"), project.start("deploy --replace llm.service")
    until(task, "measuring")
    task.kill()
    task.communicate()
    eventually(lambda: machine.sh("systemctl show --property=MainPID llm") not in (before, "MainPID=0"), 60)
    hand_made.serving(machine)
    assert hand_made.state(machine) == "active enabled"
    assert machine.sh(f"stat --format=%y {file}; cat {file}") == written
    assert not machine.search("grep -rls llama-server /home/rig/.config /home/careful/.config")


def test_only_a_llama_server_is_replaced_and_only_if_its_clients_go_on(project, machine, remote_tiny):
    hand_made.unit(machine, user="rig", settings="", flags="-c 1024 -t 1 -np 2 --port 8080")
    eventually(lambda: "ok" in machine.sh("curl -s localhost:8080/health", check=False))
    project.services()["chat"] = remote_tiny(8080, **LIKE_THE_OLD)
    for name, said in {
        "ssh": "No llama-server is seen in the unit ssh.service",
        "llm.servce": "Did you mean 'llm.service'?",
        "llm": "give the host `rig_api_key: false` and `rig_bind: 127.0.0.1`",
    }.items():
        assert said in project.deploy(f"--replace {name}", 2).err

    project.hosts["box"] |= {"rig_api_key": False, "rig_bind": "127.0.0.1"}
    assert project.report("plan --replace llm")["steps"][-1] == "stop and disable the user unit llm.service"
    assert "systemctl --user enable --now llm.service" in project.deploy("--replace llm").out
    assert machine.sh("systemctl --user is-enabled llm", "rig", check=False) == "disabled"
    assert "took over from the user unit llm.service" in project.run("rollback --last", 1).err
    assert "changed=0" in project.deploy("--replace llm").out and project.status("chat")["state"] == "healthy"


@pytest.mark.parametrize("end", ["cancel", "kill", "power cut"])
def test_a_takeover_that_is_cut_off_leaves_the_old_unit_serving(project, machine, remote_tiny, end):
    """With a sudo that wants a password, which the host never has."""
    hand_made.unit(machine)
    url = hand_made.serving(machine)
    slow_to_load = faults.held_up_script(machines.inside(parts.server()), "sleep 6")
    machine.sh("cat > /opt/slow && chmod +x /opt/slow", stdin=slow_to_load)
    project.hosts["box"] = machine.variables("careful", ansible_become_password=machines.PASSWORD)
    project.services()["chat"] = remote_tiny(8080, engine={"path": "/opt/slow"}, **LIKE_THE_OLD)
    task = project.start("deploy --replace llm")
    until(task, "loading chat")
    task.kill()
    task.communicate()
    assert machine.exists(RULES) and not answers(url, KEY)
    if end == "cancel":
        assert "llm.service is serving again" in project.run("cancel").out
    elif end == "kill":
        machine.sh("pkill -KILL -f 'job activatio[n]'")
    else:
        machine.reboot()
    hand_made.serving(machine)
    eventually(lambda: not machine.exists(RULES))
    assert hand_made.state(machine) == "active enabled"
    assert not machine.search("grep -rls /opt/slow /home/careful/.config")

    project.deploy("--replace llm")
    assert answers(url, KEY) and hand_made.state(machine) == "inactive disabled" and not machine.exists(RULES)


def test_a_linked_unit_keeps_its_link_and_a_key_opens_no_more_than_it_did(project, machine, remote_tiny):
    file = hand_made.unit(machine, settings="", flags=f"{hand_made.FLAGS} --api-key {KEY}")
    machine.sh(
        f"systemctl disable --now llm && install -D {file} /opt/dotfiles/systemd/system/llm.service && rm {file}"
    )
    machine.sh("systemctl enable --now /opt/dotfiles/systemd/system/llm.service")
    url = hand_made.serving(machine)
    project.services().update(chat=remote_tiny(8080, **LIKE_THE_OLD), other=remote_tiny(8081))
    assert "it would open other too" in project.deploy("--replace llm", 2).err
    project.services()["chat"]["env"] = {"LLAMA_API_KEY": "{{ lookup('env', 'FAMILY_KEY') }}"}
    project.env["FAMILY_KEY"] = KEY
    project.deploy("--replace llm")
    assert not answers(f"http://{machine.address}:8081", KEY)
    assert answers(url, KEY) and hand_made.state(machine) == "inactive linked"

    project.run("stop chat")
    machine.sh("systemctl enable --now llm.service")  # as the note said
    hand_made.serving(machine)
