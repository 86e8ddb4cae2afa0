"""Real Docker, Compose and a registry, inside a test host."""

import json
from pathlib import Path

import pytest

from harness import faults, gpus, machines, parts
from harness.images import IMAGE, build, push, start_docker
from harness.project import LENIENT, answers, eventually, http


@pytest.mark.xdist_group("oom")  # the kernel has one OOM counter for all tests
def test_an_image_serves_is_watched_updated_and_moved_to_systemd(project, machine, remote_tiny):
    start_docker(machine)
    first = push(machine, 1)
    url = f"http://{machine.address}:8080"
    text = "100% $HOME ${X} 'a' \"b\" \\ \U0001f600"
    services = project.services()
    services["beside"] = remote_tiny(8081)
    project.run("deploy --host box")  # so that the user's manager runs before the docker group is given
    beside = project.status("beside")["pid"]

    services["chat"] = entry = remote_tiny(
        8080,
        engine={"image": IMAGE},
        args={"reasoning-budget-message": text, "ubatch-size": 16},
        env={"MY_TOKEN": "hunter2"},
    )
    entry["gate"] = dict(LENIENT)
    assert "let rig use it" in project.run("deploy --host box").out
    key = machine.api_key()
    assert answers(url, key) and not answers(url) and project.lock()["chat"]["pins"]["engine"]["version"] == first
    container = json.loads(machine.sh("docker inspect $(docker ps -q)"))[0]
    assert text in container["Args"]
    assert container["Config"]["User"] != "0:0"
    assert not any(each["RW"] for each in container["Mounts"])
    assert machine.sh(f"docker exec {container['Id']} {' '.join(container['Config']['Healthcheck']['Test'][1:])}")
    assert not machine.search(f"grep -rl -e {key} -e hunter2 {machine.rig_root}/services")
    assert "changed=0" in project.run("deploy --host box").out
    assert (
        "model loaded" in project.run("logs --service chat --lines 9999").out
    )  # each of the watchdog's looks adds one

    under_sg = machine.processes("agent/current watchdog")
    assert len(under_sg) == 2
    machine.sh("systemctl --user restart 'llamarig-*.watchdog.service'", "rig")
    eventually(lambda: (now := machine.processes("agent/current watchdog")) and not set(now) & set(under_sg))
    eventually(lambda: project.run("status", None).status == 0)

    for fault in ("kill -KILL {}", "timeout 60 python3 - hang {}"):
        pid = project.status("chat")["pid"]
        machine.sh(fault.format(pid), stdin=Path(faults.__file__).read_text())
        eventually(lambda: (now := project.status("chat"))["state"] == "healthy" and now["pid"] != pid)  # noqa: B023
    hang, crash = project.incidents("chat")
    assert (hang["kind"], crash["kind"]) == ("hang", "crash")
    assert crash["what"] == "The server was killed by SIGKILL; the kernel logged no OOM kill."

    entry["args"]["rope-freq-base"] = 1
    assert "is serving again" in project.run("deploy --host box", 1).err and answers(url, key)
    del entry["args"]["rope-freq-base"]

    second = push(machine, 2)
    assert project.report("outdated --service chat")["services"]["chat"]["engine"]["latest"] == second
    project.run("rebuild --host box")
    assert project.lock()["chat"]["pins"]["engine"]["version"] == second and project.status("beside")["pid"] == beside

    # As vLLM would run: its own command, health path and variable for the key.
    command = "-m {model} -a {name} --host 0.0.0.0 --port {port} -c 512 -t 1 -ub 16 -r ."
    services["other"] = {
        "engine": {"image": IMAGE},
        "model": entry["model"],
        "port": 8082,
        "command": command,
        "key_env": "LLAMA_API_KEY",
        "health": {"path": "/v1/health"},
    }
    entry["engine"] = services.pop("beside")["engine"]
    project.run("deploy --host box")
    other = f"http://{machine.address}:8082"
    assert project.status("chat")["runtime"] == "systemd" and answers(url, key) and not answers(other)

    machine.reboot()
    eventually(lambda: answers(url, key) and answers(other, key), 90)
    project.run("destroy --host box --yes")
    assert not machine.sh("docker ps --all --quiet && docker images --quiet")


def test_a_container_stays_keyed_and_is_recognised_without_the_state(project, machine, remote_tiny):
    start_docker(machine)
    push(machine, 1)
    url = f"http://{machine.address}:8080"
    project.services()["chat"] = remote_tiny(
        8080, engine={"image": IMAGE}, args={"ubatch-size": 16}, gate={"kind": "completion"}
    )
    project.hosts["box"]["rig_api_key"] = False
    project.deploy()
    del project.hosts["box"]["rig_api_key"]
    project.services()["chat"]["args"]["top-k"] = 7
    project.deploy()
    project.run("rollback --host box --last")
    key = machine.api_key()
    assert answers(url, key) and not answers(url) and "top-k" not in machine.sh("pgrep --list-full llama-server")

    # With no watchdog, so that only Docker starts it again.
    machine.stop_watchdog()
    machine.sh(f": > {machine.rig_root}/api-key; pkill -KILL llama-server; sleep 0.2")
    eventually(lambda: answers(url, key))
    assert not answers(url)

    machine.lose_state()
    project.deploy()
    assert answers(url, key) and not answers(url)
    machine.lose_state()
    project.run("destroy --host box --yes")
    assert not machine.sh("docker ps --all --quiet")


def test_provisioning_docker_and_a_container_that_lost_its_gpu(project, boot, remote_tiny, tmp_path):
    box = boot(machines.bare)
    project.hosts["box"] = box.variables(rig_gateway={"port": 8000})
    project.services()["chat"] = remote_tiny(8080, engine={"image": "local/server"}, args={"ubatch-size": 16})
    box.sh("apt-get update && apt-get install -y iptables ")
    box.sh("update-alternatives --set iptables /usr/sbin/iptables-legacy")
    failed = project.run("provision --host box", 1)
    assert "cannot find local/server" in failed.err
    assert not box.exists("/usr/sbin/haproxy")

    # An image that was built on the host, and the private Compose that a deploy would fetch from conda-forge.
    build(box, "local/server")
    private = machines.inside(parts.conda("compose", "docker-compose>=2"))
    box.sh(f"ln -s {private} {box.rig_root}/toolkits/compose", "rig")
    # With no GPU to hand over, the project's own template asks Docker for none.
    gpus.Gpus(box.root / "usr/local/bin", 86)
    box.sh("ln -s /bin/true /usr/local/bin/nvidia-container-runtime-hook")
    (project.root / "compose").mkdir()
    template = (parts.REPO / "compose/compose.yml").read_text()
    (project.root / "compose/compose.yml").write_text(template.replace("$gpus", "[]"))
    # Its CUDA is said to be newer than the driver, and it saves its slots on the host.
    project.services()["chat"]["engine"] = {"images": [{"image": "local/server", "backend": "cuda", "cuda": "13.3"}]}
    project.services()["chat"]["args"]["slot-save-path"] = "~/slots/"
    assert "needs /home/rig/slots/, which is not on the host" in project.run("deploy --host box", 1).err
    box.sh("mkdir slots", "rig")
    assert "newer than driver 580" in project.run("deploy --host box").err
    assert answers(f"http://{box.address}:8000", project.run("key add laptop").out.strip(), "chat")
    assert "/usr/local/cuda/compat tmpfs" in box.sh("cat /proc/$(pgrep llama-server)/mounts")
    saving = f"http://{box.address}:8080/slots/0?action=save"
    assert http("POST", saving, box.api_key(), json={"filename": "kept"}).ok and box.sh("ls slots", "rig") == "kept"

    broken = 'int puts(const char *); int main() { puts("Failed to initialize NVML: Unknown Error"); return 255; }'
    parts.run("cc", "-x", "c", "-o", box.root / "srv/nvidia-smi", "-", input=broken)
    box.sh("docker cp /srv/nvidia-smi $(docker ps -q):/usr/bin/")
    assert eventually(lambda: project.incidents("chat"))[0]["kind"] == "container-lost-gpu"
