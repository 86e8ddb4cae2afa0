"""A deploy with nothing to do, beside Ansible and pyinfra doing the same job on the same host."""

import json
import shlex
from pathlib import Path

from common import entry, lab, say, side_by_side, tool
from harness import machines, parts, web
from harness.project import BIN

RIVALS = Path(__file__).with_name("rivals")

with lab(1) as (project, (box,), network), web.serving(hub := web.Hub(), network.address) as hub_url:
    hub.publish("lab/tiny", {"tiny-Q8_0.gguf": parts.model()})
    project.env |= {"HF_ENDPOINT": hub_url, "ANSIBLE_PIPELINING": "1", "LC_ALL": "C.UTF-8"}
    project.hosts["h0"]["rig_packages"] = ["tree", "git"]
    project.services().update(
        {name: entry(port, model="lab/tiny:Q8_0") for name, port in (("one", 8080), ("two", 8081))}
    )
    project.run("deploy --host h0")

    sha256 = project.lock()["one"]["pins"]["models"]["model"]["files"][0]["sha256"]
    job = {
        "url": f"{hub_url}/lab/tiny/resolve/main/tiny-Q8_0.gguf",
        "sha256": sha256,
        "server": machines.inside(parts.server()),
    }
    data = job | {
        "ssh_user": "rig",
        "ssh_key": machines.key(),
        "ssh_known_hosts_file": box.known_hosts,
        "ssh_config_file": "/dev/null",
    }
    commands = {
        "ssh true": [
            "ssh",
            *shlex.split(box.variables()["ansible_ssh_common_args"]),
            "-i",
            machines.key(),
            f"rig@{box.address}",
            "true",
        ],
        "ansible": [
            BIN / "ansible-playbook",
            "-i",
            project.root / "inventory/hosts.yml",
            "-e",
            json.dumps(job),
            "playbook.yml",
        ],
        "pyinfra": [
            tool("pyinfra"),
            "-m",
            "pyinfra",
            "-y",
            "--sudo",
            *(f"--data={key}={value}" for key, value in data.items()),
            box.address,
            "deploy.py",
        ],
    }
    actions = {
        name: lambda argv=argv: parts.run(*argv, cwd=RIVALS, env=project.env, input="")
        for name, argv in commands.items()
    }
    seconds = side_by_side(actions | {"llamarig": lambda: project.run("deploy --host h0")}, rounds=11)
    for name, value in seconds.items():
        say(f"{name}, s", value)
    for name in ("ansible", "pyinfra"):
        say(f"times faster than {name}", seconds[name] / seconds["llamarig"])

    def commands_run():
        return int(box.sh("journalctl --sync; journalctl -t sshd | grep -c 'Starting session'"))

    before, asked = commands_run(), len(hub.requests)
    project.run("deploy --host h0")
    say("remote commands", commands_run() - before)
    say("Hub requests", len(hub.requests) - asked)
