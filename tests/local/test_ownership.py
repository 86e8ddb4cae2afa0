"""A deploy removes only what this project deployed and has knowingly dropped."""

import json
import os
import signal

import pytest

from harness.project import Project, answers, eventually, free_port, http, url

VAULT = "$ANSIBLE_VAULT;1.1;AES256\n6162\n"


@pytest.fixture
def chat(local, tiny):
    local.services()["chat"] = entry = tiny()
    return entry


def pids(project):
    return {name: each.get("pid") for name, each in project.report("status", None)["services"].items()}


def test_a_second_project_leaves_the_first_one_alone(local, chat, tiny, alerts, tmp_path):
    local.deploy()
    before, other = pids(local), Project(tmp_path / "other")
    other.hosts["box"] = {"ansible_connection": "local", "rig_runtime": "process", "rig_root": local.rig_root}
    other.services()["chat"] = tiny()
    assert f":{local.root} has deployed chat" in other.deploy(status=1).err
    other.hosts["box"]["rig_services"] = {"theirs": tiny(port=chat["port"])}
    assert "chat is left alone" in other.deploy(status=1).err
    other.services()["theirs"] = tiny()
    for _ in range(2):
        assert f":{local.root} deployed it" in other.deploy().err
    assert "theirs is left alone" in local.deploy().err and list(other.lock()) == ["theirs"]
    assert pids(local)["chat"] == before["chat"]
    local.crash()
    eventually(alerts)
    local.deploy("--take-over")
    assert list(pids(local)) == ["chat"]


def test_a_clone_that_is_behind_reverts_and_removes_nothing(local, chat, tiny, tmp_path):
    local.deploy()
    behind = local.clone(tmp_path / "behind")
    local.services()["added"] = tiny()
    local.deploy()
    assert "added is left alone" in behind.deploy().err
    chat["args"]["top-k"] = 3
    local.deploy()
    before = pids(local)
    for task in ("deploy", "deploy --force", "start", "rebuild", "deploy"):
        assert (behind.run(f"{task} --host local", None).status == 1) == task.startswith("deploy")
    assert pids(local) == before

    current = local.clone(tmp_path / "current")
    del current.services()["added"]
    assert "remove added" in current.deploy().out and list(pids(current)) == ["chat"]


def test_what_was_not_read_is_not_dropped(local, chat):
    host, file = local.hosts["local"], local.root / "inventory/host_vars/local.yml"
    file.parent.mkdir()
    file.write_text(text := json.dumps({"rig_services": host.pop("rig_services")}, default=str))
    local.deploy()
    before, lock = pids(local), local.lock()
    for written, said in {
        text.replace("rig_services", "services"): "local.yml:1: chat is not under rig_services",
        text.replace("rig_services", "rigservices"): "chat is not under rig_services",
        "rig_services:\nchat: {port: 1}\n": "local.yml:2: chat is not under rig_services",
        "": "has no rig_services",
        VAULT: "local.yml held settings of local and is now encrypted",
    }.items():
        file.write_text(written)
        assert said in local.deploy(status=2).err and said in local.run("plan").out
    assert (pids(local), local.lock()) == (before, lock)

    (local.root / "inventory/group_vars").mkdir()
    (local.root / "inventory/group_vars/all.yml").write_text(VAULT)  # another tool's
    file.write_text("rig_services:\n")
    assert "remove chat" in local.deploy().out and not answers(url(chat))


def test_a_renamed_service_keeps_its_history(local, chat):
    local.deploy()
    chat["args"]["top-k"] = 3
    local.deploy()
    os.kill(local.status("chat")["pid"], signal.SIGKILL)
    eventually(lambda: local.incidents("chat"))
    local.hosts["local"]["rig_services"] = {"lab/talk": chat}
    assert "rename chat to lab/talk" in local.deploy().out and local.incidents("lab/talk")
    local.run("rollback --host local --to 1")
    assert len(local.report("history")["services"]["lab/talk"]["generations"]) == 4
    assert "--alias\0lab/talk" in open(f"/proc/{local.status('lab/talk')['pid']}/cmdline").read()  # noqa: SIM115
    local.hosts["local"]["rig_services"] = {"again": chat}
    assert "again stays on its rolled-back version" in local.deploy().err and "changed=0" in local.deploy().out


def test_a_host_that_left_the_inventory_is_reported_and_can_be_destroyed(local, chat, tmp_path):
    local.deploy()
    hosts, local.hosts = local.hosts, {"other": {"ansible_connection": "local", "rig_root": tmp_path / "other"}}
    assert "local has left the inventory" in local.run("status").err and answers(url(chat))
    local.run("destroy --host local --yes")
    assert not answers(url(chat)) and local.run("status").err == ""
    local.hosts = hosts


def test_destroying_a_hosts_former_name_leaves_its_services(local, chat):
    local.deploy()
    local.hosts = {"desk": local.hosts["local"]}
    assert "local has left the inventory" in local.deploy().err
    assert "is called desk now" in local.run("destroy --host local --yes").out
    assert answers(url(chat)) and local.run("status").err == ""


def test_a_second_projects_gateway_gets_no_keys_from_the_first_ones(local, front, tmp_path):
    _, key = front()
    other = local.clone(tmp_path / "other")
    (other.root / "llamarig.lock").unlink()
    gateway = other.hosts["local"].pop("rig_gateway") | {"port": free_port()}
    other.hosts["box"] = other.hosts["local"] | {"rig_root": tmp_path / "box", "rig_gateway": gateway}
    other.services("local")
    try:
        assert "rig-gateway is left alone" in other.run("deploy --host all").err
        assert http("GET", f"{url(gateway)}/v1/models", key).status_code == 401
    finally:
        other.run("destroy --host box --yes")


def test_a_second_project_destroys_only_its_own(local, chat, tiny, tmp_path):
    local.deploy()
    other = Project(tmp_path / "other")
    other.hosts["local"] = local.hosts["local"] | {"rig_services": {"theirs": tiny()}}
    other.deploy()
    assert "chat is left alone" in other.run("destroy --host local --yes").err
    assert list(pids(local)) == ["chat"] and local.run("status").status == 0
