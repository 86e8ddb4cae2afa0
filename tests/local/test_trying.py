"""try: from a model's name to an answer, and nothing left afterwards."""

import json
import os
import signal

import pytest
import yaml

from harness import faults, parts
from harness.project import answers, eventually, finish, url
from llamarig.common import tcp

pytestmark = pytest.mark.xdist_group("try")  # each takes the first free port


@pytest.fixture
def trying(local):
    """Starts it, and returns the task and its endpoint once it answers."""
    tasks = []

    def start(model, *more):
        tasks.append(
            task := local.start(["try", model, "--engine", parts.server(), "--args=-c 512 -t 1", "--json", *more])
        )
        report = "".join(iter(task.stdout.readline, "}\n") if task.stdout.buffer.peek(1) else ())
        assert report, finish(task).text
        (endpoint,) = json.loads(report + "}")["hosts"]["local"]["services"].values()
        return task, endpoint

    yield start
    for task in tasks:
        task.kill()
        task.communicate()


def has_gone(local, endpoint):
    is_open = tcp.accepts(endpoint["url"].removeprefix("http://"))
    return not is_open and not [*local.rig_root.glob("logs/try*"), *local.rig_root.glob("run/try*")]


def test_it_answers_beside_a_deploy_ends_with_ctrl_c_and_can_be_kept(local, tiny, hub, trying):
    hub.publish("lab/tiny", {"tiny-Q8_0.gguf": parts.model()})
    task, endpoint = trying("lab/tiny", "local", "--keep", "kept")
    assert answers(endpoint["url"]) and endpoint["context"] == 512
    local.hosts = yaml.safe_load((local.root / "inventory/hosts.yml").read_text())["all"]["hosts"]
    assert "is held by a model that `try` serves" in local.deploy(status=1).err

    local.services()["chat"] = chat = tiny()
    local.deploy("--service chat")
    assert answers(endpoint["url"])
    task.send_signal(signal.SIGINT)
    assert finish(task).status == 0
    eventually(lambda: has_gone(local, endpoint))

    assert [step.split()[0] for step in local.report("deploy")["changed"]] == ["start"]
    assert answers(endpoint["url"]) and answers(url(chat)) and hub.sent == parts.model().stat().st_size
    assert "kept already" in local.run("try lab/tiny --keep kept", 2).err


@pytest.mark.parametrize("killed", ["controller", "job", "session"])
def test_nothing_is_left_whoever_is_killed(local, trying, killed):
    task, endpoint = trying(parts.model())
    if killed == "controller":
        task.kill()
    elif killed == "job":
        faults.kill_job(local.rig_root, "tryout-*")
    else:
        os.kill(int((local.rig_root / "run/claim.pid").read_text().split()[1]), signal.SIGKILL)
    assert finish(task).status != 0
    eventually(lambda: has_gone(local, endpoint))
    assert not local.report("status")["services"]
    local.run("destroy --yes")
    assert not local.rig_root.exists()


def test_a_pause_ends_it_and_a_download_ends_with_its_controller(local, tiny, hub, trying):
    local.services()["chat"] = tiny()
    local.deploy()
    task, endpoint = trying(parts.model())
    local.run("pause")
    assert "The host is paused" in finish(task).err and has_gone(local, endpoint)
    assert "The host is paused" in local.run(["try", parts.model()], 1).err
    local.run("start")

    hub.publish("lab/tiny", {"tiny-Q8_0.gguf": parts.model()})
    hub.faults, local.env["HF_HUB_DOWNLOAD_TIMEOUT"] = ["stall"], "60"
    task = local.start(["try", "lab/tiny", "--engine", parts.server()])
    assert hub.stalled.wait(60)
    task.send_signal(signal.SIGINT)
    assert finish(task).status == 1
    eventually(lambda: local.run("prune", None).status == 0, 10)  # it refuses while a job runs
