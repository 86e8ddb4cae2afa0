"""The main job, on a real host: from bare Debian to services under systemd."""

import json
import os
import re
import shlex

from harness import machines, parts, web
from harness.project import BIN, answers, eventually, http


def test_from_a_bare_host_to_two_models_and_back(project, boot, network, served_fork, remote_tiny):
    box, hub = boot(machines.bare), web.Hub()
    revision = hub.publish("lab/tiny-GGUF", {"tiny-Q8_0.gguf": parts.model()})
    hub.tokens["lab/tiny-GGUF"] = "hf_sesame"
    project.hosts["box"] = box.variables(rig_packages=["tree"])
    services = project.services()
    services["lab/chat:1.0"] = remote_tiny(8080, engine=served_fork.engine(), model="lab/tiny-GGUF:q8_0")
    services["second"] = remote_tiny(8081, env={"MY_TOKEN": "hunter2"})
    (project.root / "tasks.py").write_text((parts.REPO / "tasks.py").read_text())
    project.program = [BIN / "invoke"]
    first, second = f"http://{box.address}:8080", f"http://{box.address}:8081"

    with web.serving(hub, network.address) as url:
        project.env |= {"HF_ENDPOINT": url, "HF_TOKEN": "hf_sesame"}
        planned = project.run("deploy --host box --dry").out
        assert "install python3, python3-venv" in planned and "+ExecStart=" in planned
        assert not box.exists("/usr/bin/python3") and not box.exists("/home/rig/.local")

        deployed = project.run("deploy --host box")
        key = box.api_key()
        assert answers(first, key) and answers(second, key)
        assert http("POST", f"{first}/v1/completions", json={"prompt": "x"}).status_code == 401
        assert box.sh("command -v tree ccache cmake && ls /var/lib/systemd/linger/rig")
        assert "huggingface_hub==2.8.0" in box.sh(f"{box.rig_root}/cache/python-*/bin/python -m pip freeze", "rig")
        pins = project.lock()["lab/chat:1.0"]["pins"]
        assert (pins["engine"]["version"], pins["models"]["model"]["revision"]) == (served_fork.first, revision)

        with_secrets = box.search(f"grep -rl -e {key} -e hf_sesame -e hunter2 /home/rig")
        assert f"{box.rig_root}/api-key" in with_secrets
        assert not [path for path in with_secrets if path.startswith(("/home/rig/.config", f"{box.rig_root}/logs"))]
        assert not box.sh(f"find {shlex.join(with_secrets)} -perm -o+r")
        assert not re.search(
            f"{key}|hf_sesame|hunter2", box.sh("ps -eww -o args") + deployed.text + json.dumps(project.lock())
        )

        # Nothing to do: one remote command, and no request to the Hub or to git, whose branch has moved.
        served_fork.commit("Later")
        hub.requests.clear()
        commands, before = _remote_commands(box), _pids(project)
        assert "changed=0" in project.run("deploy --host box").out
        assert (_remote_commands(box) - commands, hub.requests) == (2, [])  # and one for _pids

    services["second"]["args"]["top-k"] = 5
    assert "--top-k unset -> 5" in project.run("deploy --host box").out
    after = _pids(project)
    assert after["lab/chat:1.0"] == before["lab/chat:1.0"] and after["second"] != before["second"]

    services["second"]["args"]["rope-freq-base"] = 1
    failed = project.run("deploy --host box", 1).err
    assert "failed its gate" in failed and "is serving again" in failed and "    | " in failed
    assert answers(second, key)
    del services["second"]["args"]["rope-freq-base"]

    project.run("stop --host box --service second")
    box.reboot()
    eventually(lambda: answers(first, key), 60)
    assert box.sh("loginctl list-sessions --no-legend") == "" and not answers(second, key)
    assert project.report("status")["watchdog"] and project.status("second")["state"] == "stopped"

    del services["second"]
    assert "remove second" in project.run("deploy --host box").out
    assert len(box.sh("ls .config/systemd/user/*.service", "rig").split()) == 2  # with the watchdog

    project.run("destroy --host box", 2)
    project.run("destroy --host box --yes")
    assert not box.search("pgrep -u rig llama-server") and not box.search("pgrep -u rig python")
    assert not box.sh("find /home/rig/.config/systemd/user -name '*.service'")
    assert box.sh(f"ls {box.rig_root}", "rig") == "api-key\nmodels" and box.api_key() == key


def test_every_argument_reaches_the_server_byte_for_byte(project, machine, remote_tiny):
    text = "100% $HOME ${X} $$ %h 'a' \"b\" \\n \\ ; `id`\t\u00e9\U0001f600\nnext \\"
    project.hosts["box"] = machine.variables("root", rig_root="/srv/my 100% $rig")
    args = {"reasoning-budget-message": text, "chat-template-kwargs": {"a b": text}, "reverse-prompt": [";", "$X"]}
    project.services()["odd"] = remote_tiny(8080, args=args, env={"NOTE": text, "MY_SECRET": text})
    project.run("deploy --host box")

    pid, planned = project.status("odd")["pid"], project.report("plan")["services"]["odd"]["argv"]
    argv, env = (
        os.fsdecode(bytes.fromhex(machine.sh(f"od -An -v -tx1 /proc/{pid}/{name}"))).split("\0")[:-1]
        for name in ("cmdline", "environ")
    )
    assert argv == planned and text in argv
    assert {f"NOTE={text}", f"MY_SECRET={text}"} <= set(env)
    assert machine.sh("ls /etc/systemd/system/llamarig-*odd.service")  # root has system units


def test_a_build_outlives_a_cut_link_and_a_dead_holder_blocks_nobody(project, machine, served_fork, remote_tiny):
    project.services()["chat"] = remote_tiny(8080, engine=served_fork.engine(cmake={"WAIT_FOR": "/tmp/go"}))
    first = project.start("deploy --host box")
    try:
        assert any("compiling" in line for line in first.stdout)
        assert re.search(r"busy: \S+@\S+ is running `deploy`", project.run("deploy --host box", 1).err)
        machine.set_link(up=False)
    finally:
        first.kill()
        first.communicate()
    builder = machine.sh("pgrep ninja")
    served_fork.commit("The branch moves meanwhile")
    machine.set_link(up=True)

    second = project.start("deploy --host box")
    assert any("attached to a job" in line for line in second.stdout)
    assert machine.sh("pgrep ninja") == builder
    machine.sh("touch /tmp/go")
    assert second.communicate(timeout=120) and second.returncode == 0
    assert project.lock()["chat"]["pins"]["engine"]["version"] == served_fork.first


def _pids(project):
    return {name: each["pid"] for name, each in project.report("status")["services"].items()}


def _remote_commands(box):
    return int(box.sh("journalctl --sync; journalctl -t sshd | grep -c 'Starting session'"))
