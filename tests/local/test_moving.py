"""A root, a gateway or a service moves or goes, and nothing is lost. test_random_access.py does it in any order."""

import json
import os
import shutil
import signal
import tempfile
from pathlib import Path

from harness import hollow, parts
from harness.project import answers, eventually, free_port, http, url

NO_QUESTION = {"kind": "health"}


def test_a_root_moves_to_another_disk_with_all_that_it_has(local, hub, fork, tiny, front):
    hub.publish("lab/a", {"a-Q8_0.gguf": parts.model()})
    local.hosts["local"]["rig_api_key"] = True
    local.services()["chat"] = chat = tiny(engine=fork.engine(), env={"MY_TOKEN": "hunter2"}) | {"model": "lab/a:Q8_0"}
    gateway, key = front()
    chat["args"]["top-k"] = 3
    local.deploy()
    assert answers(gateway, key, "chat")
    local.run("pause")
    old, api_key = local.rig_root, (local.rig_root / "api-key").read_text().strip()
    hub.requests.clear()
    with tempfile.TemporaryDirectory(dir="/dev/shm") as disk:
        local.hosts["local"]["rig_root"] = new = Path(disk, "rig")
        steps = local.report("plan")["steps"]
        assert steps[0].startswith(f"move from {old} to {new}") and not any("download" in each for each in steps)
        guest = local.run("key add guest").out.strip()  # until the deploy, tasks go to the old root
        try:
            said = local.deploy().out
            assert "changed  build" not in said and not hub.requests and local.states() == {"chat": "paused"}
            left = [path for path in old.rglob("*") if path.is_file() and not path.name.startswith(".made")]
            assert {path.relative_to(old).parts[0] for path in left} == {"models", "engines", ".llamarig"}
            shutil.rmtree(old)
            local.run("start")
            local.run("rollback --to 1 --service chat")
            assert answers(gateway, guest, "chat") and answers(url(chat), api_key) and "changed=0" in local.deploy().out
            recent = json.loads(local.run("usage --recent --json").out)["recent"]
            assert [each["person"] for each in recent] == ["guest", "laptop"]
        finally:
            local.run("destroy --yes --keys --models")


def test_a_gateway_moves_with_keys_and_usage_and_a_dead_one_is_restored_from_its_backup(local, tiny, front, tmp_path):
    def move_to(host, port):
        for each in local.hosts.values():
            each.pop("rig_gateway", None)
        local.hosts[host]["rig_gateway"] = {"port": port}
        return f"http://127.0.0.1:{port}"

    def requests():
        return json.loads(local.run("usage --json").out)["people"]["laptop"]["models"]["chat"]["requests"]

    local.services()["chat"] = tiny()
    gateway, key = front()
    early, gone = (local.run(f"key add {name}").out.strip() for name in ("early", "gone"))
    file = tmp_path / "lab.backup"
    assert answers(gateway, key, "chat")
    local.hosts["box"] = {"ansible_connection": "local", "rig_runtime": "process", "rig_root": tmp_path / "box"}
    former, gateway = gateway, move_to("box", free_port())
    assert "take over the keys and usage of the gateway on local" in local.report("plan --host box")["steps"]
    try:
        local.run("deploy --host box")  # the old gateway goes on until its own deploy, even outside the inventory
        hosts, local.hosts = local.hosts, {"box": local.hosts["box"]}
        local.run("key revoke early")
        assert http("GET", f"{former}/v1/models", early).status_code == 401
        local.hosts = hosts
        local.run("deploy --host all")
        assert (
            answers(gateway, key, "chat") and requests() == 2 and "changed=1" not in local.run("deploy --host all").out
        )
        local.run(f"backup {file}")
        local.run("key revoke gone")
    finally:
        local.run("destroy --host box --yes --keys")
    del local.hosts["box"]
    gateway = move_to("local", free_port())
    assert "Add --yes" in local.run("destroy --host box --forget", 2).err
    local.run("destroy --host box --forget --yes")
    assert "`restore FILE --from box --host local`" in local.deploy().err and not answers(gateway, key, "chat")
    assert "restore the key of laptop" in local.run(f"restore {file} --from box --host local").out
    assert answers(gateway, key, "chat") and http("GET", f"{gateway}/v1/models", gone).status_code == 401
    assert requests() == 3 and "box" not in (local.root / "llamarig.lock").read_text()


def test_a_service_that_was_commented_out_comes_back_with_its_past_until_a_prune(local, tiny):
    def past():
        return len(local.report("history")["services"]["chat"]["generations"]), len(local.incidents("chat"))

    local.services()["chat"] = chat = tiny(gate=NO_QUESTION)
    local.deploy()
    chat["args"]["top-k"] = 3
    local.deploy()
    http("POST", f"{url(chat)}/v1/chat/completions", json={"messages": [{"content": "my zebra"}]})
    os.kill(local.status("chat")["pid"], signal.SIGKILL)
    (incident,) = eventually(lambda: local.incidents("chat"))
    assert "zebra" in local.run("logs").out and "zebra" not in incident["log"] and "got exception" in incident["log"]

    for pruned, expected in ((False, (2, 1)), (True, (1, 0))):
        local.services().clear()
        local.deploy()
        assert "the history and logs of chat" in local.run(f"prune {'--yes' if pruned else ''}").out
        local.services()["chat"] = chat
        local.deploy()
        assert past() == expected and ("zebra" in local.run("logs --lines 1000").out) != pruned


def test_one_name_means_one_model_and_doctor_says_what_deploy_would(local, tiny, front, tmp_path):
    local.services()["chat"] = tiny()
    shutil.copy(parts.model(), other_quant := tmp_path / "SmolLM2-Q4_K_M.gguf")
    other = hollow.model(hollow.qwen3())
    box = {"ansible_connection": "local", "rig_runtime": "process", "rig_root": tmp_path / "box"}
    local.hosts["box"] = box | {"rig_services": {"chat": (replica := tiny() | {"model": other})}}
    for said in (local.deploy(status=2).err, local.run("doctor", 1).out):
        assert f"{parts.model()} on local, and {other} on box" in said
    replica["model"] = other_quant
    said = local.run("doctor --host box").out
    assert "Not deployed yet: chat" in said and "All is well" not in said
    replica["args"]["embeddings"] = True
    assert "(for embedding) on box" in local.run("plan --host local", 2).err
    local.hosts["box"]["rig_services"] = {"other": tiny(aliases=["chat"])}
    assert "A name must mean one model" in local.run("doctor --host box", 1).out
