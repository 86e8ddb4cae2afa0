"""From a server that was set up by hand to a service, with its clients none the wiser."""

import contextlib
import json
import shutil
import threading

import requests
import yaml

from harness import hand_made, machines, parts
from harness.hand_made import KEY
from harness.images import IMAGE, push, start_docker
from harness.project import LENIENT, answers, eventually, finish, http


def stream(url, tokens):
    """Its outcome: whole, cut, away or a status."""
    body = {"prompt": "Once upon a time", "max_tokens": tokens, "ignore_eos": True, "stream": True}
    try:
        reply = http("POST", f"{url}/v1/completions", KEY, json=body, stream=True)
    except requests.ConnectionError:
        return "away"
    if not reply.ok:
        return reply.status_code
    with contextlib.suppress(requests.RequestException):
        if b"data: [DONE]" in reply.iter_lines():
            return "whole"
    return "cut"


@contextlib.contextmanager
def streaming(url):
    """Yields a list that gains the outcome of each request."""
    outcomes, done = [], threading.Event()

    def keep_asking():
        for _ in range(1000):
            outcomes.append(stream(url, 16))
            if done.wait(1):
                return

    client = threading.Thread(target=keep_asking)
    client.start()
    try:
        yield outcomes
    finally:
        done.set()
        client.join()


def import_running(project):
    """Returns what it said, and the role. From here on the inventory is the one that it wrote."""
    said = project.run("import --host box --running --name chat").text
    project.hosts = yaml.safe_load((project.root / "inventory/hosts.yml").read_text())["all"]["hosts"]
    project.services()["chat"]["gate"] = LENIENT
    return said, yaml.safe_load((project.root / "roles/chat.yml").read_text())


def test_a_hand_made_unit_is_imported_prepared_and_replaced_under_a_streaming_client(project, machine):
    server, model = machines.inside(parts.server()), machines.inside(parts.model())
    machine.sh(
        f"mkdir -p /opt/fork/build && cd /opt/fork && cp -a {server} build && ln -s {model} my.gguf"
        f" && printf 'GGML_NO_BACKTRACE=1\\nLLAMA_API_KEY={KEY}\\n' > env && chmod 600 env && git init -q"
        " && git remote add origin https://me:token@example.com/me/fork.git && touch CMakeLists.txt"
        " && git add CMakeLists.txt"
        " && git -c user.name=Test -c user.email=test@example.com commit -qm First"
    )
    libraries = server.replace("bin/llama-server", "lib")
    settings = (
        f"WorkingDirectory=/opt/fork\nEnvironmentFile=/opt/fork/env\nEnvironment=LD_LIBRARY_PATH={libraries}\nNice=1"
    )
    file = hand_made.unit(machine, settings=settings, server="/opt/fork/build/llama-server", model="my.gguf")
    url, written = hand_made.serving(machine), machine.sh(f"cat {file}")

    with streaming(url) as outcomes:
        said, role = import_running(project)
        assert role == {
            "engine": {"path": "/opt/fork/build/llama-server"},
            "model": "/opt/fork/my.gguf",
            "port": 8080,
            "args": {"ctx-size": 1024, "threads": 1, "parallel": 2},
            "env": {"GGML_NO_BACKTRACE": "1", "LD_LIBRARY_PATH": libraries},
        }
        commit = machine.sh("git -C /opt/fork rev-parse HEAD")
        assert f"{{git: 'https://example.com/me/fork.git', ref: {commit}}}" in said and "carried over: Nice" in said
        assert "Next: llamarig deploy --host box --replace llm.service" in said

        said += project.deploy("--prepare").text
        assert set(outcomes) == {"whole"} and hand_made.state(machine) == "active enabled"

        task = project.start("deploy --replace llm.service")
        assert any("measuring" in line for line in task.stdout)
        assert stream(url, 450) == "whole"  # it outlasts the measurement, and is waited for
        said += (replaced := task.stdout.read() + finish(task).err)
        assert "context per slot" in replaced and "stop and disable the unit llm.service" in replaced
        before = len(outcomes)
        eventually(lambda: "whole" in outcomes[before:])
    assert set(outcomes) <= {"whole", "away", 503, "cut"} and KEY not in said
    assert outcomes.count("cut") <= 1  # one may begin in the moment before the stop

    machine.reboot()
    hand_made.serving(machine)
    eventually(lambda: project.status("chat")["state"] == "healthy")
    assert hand_made.state(machine) == "inactive disabled" and machine.sh(f"cat {file}") == written
    assert not answers(url) and "All is well" in project.run("doctor").out


def test_a_server_in_a_terminal_comes_back_or_makes_way(project, machine):
    command = (
        f"{machines.inside(parts.server())} -m {machines.inside(parts.model())} {hand_made.FLAGS} --api-key-file key"
    )
    machine.sh("loginctl enable-linger rig")
    machine.sh(f"echo {KEY} > key; MY_PASSWORD=hunter2 OMP_NUM_THREADS=1 setsid {command} >/dev/null 2>&1 &", "rig")
    url, pid = hand_made.serving(machine), machine.sh("pgrep llama-server")
    assert f"(PID {pid}) of the user rig serves on port 8080" in project.run("init --host box").err
    said, role = import_running(project)
    assert role["env"] == {"OMP_NUM_THREADS": "1"} and f"--replace {pid}" in said

    project.services()["chat"]["args"] = {"parallel": 4}
    assert "Your llama-server is serving again" in project.deploy(f"--replace {pid}", 1).err and answers(url, KEY)
    project.deploy(f"--replace {machine.sh('pgrep llama-server')} --force")
    assert answers(url, KEY) and machine.sh("pgrep llama-server") == str(project.status("chat")["pid"])


def test_a_container_keeps_its_image_and_no_boot_starts_it_again(project, machine):
    start_docker(machine)
    digest = push(machine, 1)
    folder, _, model = machines.inside(parts.model()).rpartition("/")
    flags = f"-m /models/{model} {hand_made.FLAGS} -ub 16"
    options = f"--restart always -p 9000:8080 -v {folder}:/models:ro -e LLAMA_API_KEY={KEY}"
    machine.sh(f"systemctl enable docker; docker run -d --name mine {options} {IMAGE} {flags}")
    url = hand_made.serving(machine, port=9000)
    push(machine, 2)  # the tag moves on

    _, role = import_running(project)
    assert (role["engine"], role["model"], role["port"]) == ({"image": f"{IMAGE}@{digest}"}, f"{folder}/{model}", 9000)
    project.services()["chat"]["args"] = {"parallel": 4}
    assert "mine is serving again" in project.deploy("--replace mine", 1).err and answers(url, KEY)
    del project.services()["chat"]["args"]
    assert "docker update --restart always mine" in project.deploy("--replace mine").out

    machine.reboot()
    hand_made.serving(machine, port=9000)
    assert json.loads(machine.sh("docker inspect mine"))[0]["State"]["Status"] == "exited"
    assert "changed=0" in eventually(
        lambda: project.status("chat")["state"] == "healthy" and project.deploy("--replace mine").out
    )


def test_a_file_from_here_is_tried_in_a_container_that_no_boot_starts_again(project, machine):
    start_docker(machine)
    push(machine, 1)
    machine.sh("systemctl enable docker")
    (project.root / "roles/engines").mkdir(parents=True)
    (project.root / "roles/engines/mine.yml").write_text(f"image: {IMAGE}")
    task = project.start(["try", parts.model(), "--engine", "mine", "--args=-c 512 -t 1 -ub 16"])
    try:
        assert any("Ctrl-C ends it" in line for line in task.stdout), finish(task).text
        assert answers(url := f"http://{machine.address}:18200", machine.api_key()) and not answers(url)
        machine.reboot()
        assert "link to the host was lost" in finish(task).err
    finally:
        task.kill()
    assert not machine.sh("docker ps --quiet")
    project.deploy()
    assert not machine.sh("docker ps --all --quiet")


def test_a_container_that_a_unit_runs_means_that_unit(project, machine):
    start_docker(machine)
    push(machine, 1)
    command = f"/usr/bin/docker run --rm --name mine -p 8080:8080 -v /srv/parts:/srv/parts {IMAGE}"
    hand_made.unit(machine, server=command, flags=f"{hand_made.FLAGS} -ub 16 --api-key {KEY}", settings="")
    url = hand_made.serving(machine)
    assert "--replace llm.service" in import_running(project)[0]
    short_id = machine.sh("docker ps --quiet")
    assert f"`deploy --replace {short_id}`" in project.deploy(status=1).err  # it may not ask Docker yet
    assert project.report("plan --replace mine")["steps"][-1] == "stop and disable the unit llm.service"
    project.deploy(f"--replace {short_id}")
    assert answers(url, KEY) and hand_made.state(machine).endswith("disabled")


def test_a_model_that_is_being_sent_outlasts_a_cut_link(project, machine, remote_tiny):
    with open(shutil.copy(parts.model(), project.root / "mine.gguf"), "ab") as padded:
        padded.truncate(1 << 30)
    project.services()["chat"] = remote_tiny(8080, model="./mine.gguf")
    task = project.start("deploy")
    eventually(lambda: machine.sh("find /home/rig -name '.mine.gguf.part' -size +1M"), 120)
    machine.set_link(up=False)
    assert "mine.gguf continues where it stopped" in finish(task, timeout=120).err
    machine.set_link(up=True)
    assert "continued mine.gguf from" in project.deploy().out
    assert answers(f"http://{machine.address}:8080", machine.api_key())
