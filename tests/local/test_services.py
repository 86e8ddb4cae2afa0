"""Services on this machine, under the `process` runtime."""

import json
import shutil
import socket

import pytest

from harness import faults, ggufs, parts
from harness.project import ENDLESS, WORDY, Project, answers, eventually, http, url
from llamarig.common import files


@pytest.mark.smoke
def test_start_stop_restart_logs_and_status(local, tiny):
    local.services()["chat"] = entry = tiny()
    assert local.report("status", 1)["services"]["chat"]["drift"] == "It is not deployed."
    assert "a reboot ends the servers" in local.run("deploy --host local").out
    first = local.status("chat")
    assert (first["state"], first["url"], first["restarts"]) == ("healthy", url(entry), 0)

    follower = local.start("logs --follow --lines 0")
    try:
        body = {"prompt": "Once", "max_tokens": 60, "stream": True, **ENDLESS}
        running = http("POST", f"{url(entry)}/v1/completions", json=body, stream=True)
        local.run("restart --host local")
        assert "[DONE]" in running.text
        assert any("model loaded" in line for line in follower.stdout)
    finally:
        follower.kill()
        follower.communicate()
    assert local.status("chat")["pid"] != first["pid"]

    local.run("stop --host local")
    entry["args"]["top-k"] = 3
    assert "inventory has changed" in local.status("chat")["drift"]
    assert "leave it stopped" in local.run("deploy --host local").out and not answers(url(entry))
    local.run("start --host local")
    assert http("GET", f"{url(entry)}/props").json()["default_generation_settings"]["params"]["top_k"] == 3

    pid, entry["health"]["hang_after"] = local.status("chat")["pid"], 9
    assert "with no restart" in local.run("deploy --host local").out and local.status("chat")["pid"] == pid


@pytest.mark.smoke
def test_bad_input_leaves_the_old_server_alone(local, tiny, tmp_path):
    local.services()["chat"] = entry = tiny()
    local.run("deploy --host local")
    pid = local.status("chat")["pid"]
    (tmp_path / "notes.gguf").write_text("not a model")
    with socket.create_server(("127.0.0.1", 0)) as other:
        for change, status, said in [
            ({"port": other.getsockname()[1]}, 1, "is held by"),
            ({"model": "/nowhere/model.gguf"}, 1, "is not on the host"),
            ({"model": str(tmp_path / "notes.gguf")}, 2, "not a usable GGUF"),
            ({"engine": {"path": "/bin/false"}}, 1, "does not run on this host"),
            ({"args": {"--frobnicate": 1}}, 1, "does not take `--frobnicate 1`"),
            ({"args": {"cache-type-k": "turbo4"}}, 1, "Engines that have turbo4: atomic"),
            ({"args": {"ctx-size": 100_000_000}}, 1, "lower ctx-size to 8192"),
            ({"args": {"spec-type": "mtp"}}, 2, "has no MTP layers"),
            ({"role": "smollm2"}, 2, "Did you mean 'smollm2-135m'?"),
        ]:
            local.services()["chat"] = entry | change
            assert said in local.run("deploy --host local", status).err
    local.services()["chat"] = entry | {"model": "/nowhere/model.gguf"}
    assert "is not on the host" in local.report("plan")["warnings"][0]
    local.services()["chat"] = entry
    assert "Did you mean 'local'?" in local.run("deploy --host locl", 2).err
    assert "no dry run" in local.run("stop --host local --dry", 2).err
    assert local.status("chat")["pid"] == pid


def test_ports_are_swapped_and_alternatives_switched_in_one_activation(local, tiny, tmp_path):
    services = local.services()
    services |= {"kept": tiny(), "one": tiny(share="second"), "two": tiny(share="second")}
    services["bad"] = tiny(share="second", args={"rope-freq-base": 1}) | {"port": services["one"]["port"]}
    assert "bad failed its gate" in local.deploy(status=1).err and answers(url(services["one"]))
    assert local.status("bad")["drift"] == "It is not deployed."
    services["bad"] |= {"model": shutil.copy(parts.model(), tmp_path / "bad.gguf"), "args": services["one"]["args"]}
    assert "restart one, to check an alternative" in local.deploy().out
    faults.damage(services["bad"]["model"])

    def running():
        return [name for name, each in local.report("status")["services"].items() if each["state"] == "healthy"]

    assert running() == ["kept", "one"]
    assert "is serving again" in local.run("switch --host local --to bad", 1).err and running() == ["kept", "one"]
    local.run("switch --host local --to two")
    shutil.copy(parts.model(), services["bad"]["model"])
    assert "check that bad answers" in local.deploy().out
    assert "changed=0" in local.run("deploy --host local").out and running() == ["kept", "two"]
    assert "switch --to one" in local.run("start --host local --service one", 2).err
    ram = local.report("fit")["devices"]["RAM"]
    assert ram["used_mib"] == pytest.approx(
        ram["services"]["kept"] + max(ram["services"][name] for name in ("one", "two", "bad")), abs=1
    )

    services["kept"]["port"], services["two"]["port"] = services["two"]["port"], services["kept"]["port"]
    local.run("deploy --host local")
    assert http("GET", f"{url(services['two'])}/v1/models").json()["data"][0]["id"] == "two"


def test_embedding_and_reranking_models_and_a_roles_own_check(local, tiny):
    services = local.services()
    services["embed"] = tiny(args={"embeddings": True}) | {
        "model": ggufs.encoder("sentence-transformers/all-MiniLM-L6-v2")
    }
    services["rank"] = tiny(args={"reranking": True}) | {"model": ggufs.encoder("cross-encoder/ms-marco-MiniLM-L6-v2")}
    local.run("deploy --host local")
    assert (
        len(http("POST", f"{url(services['embed'])}/v1/embeddings", json={"input": "x"}).json()["data"][0]["embedding"])
        == 384
    )

    services["rank"]["model"] = services["embed"]["model"]
    assert "rank failed its gate" in local.run("deploy --host local", 1).err
    services["chat"] = tiny(gate={"prompt": "What is the capital of Japan?", "expect": "Kyoto is best"})
    assert "without 'Kyoto is best'" in local.run("deploy --host local --service chat", 1).err


def test_a_role_ships_a_template_and_a_thinking_model_passes(local, tiny):
    (local.root / "roles").mkdir()
    (local.root / "roles/thinker.yml").write_text("args: {chat-template-file: thinks.jinja}")
    turns = "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    turns += "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}"
    turns += "{{ m.content }}<|im_end|>\n{% endfor %}"
    (local.root / "roles/thinks.jinja").write_text(
        turns + "{% if add_generation_prompt %}<|im_start|>assistant\n<think>{% endif %}"
    )
    local.services()["chat"] = entry = tiny(role="thinker", args=WORDY)
    local.run("deploy --host local")
    body = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 8}
    assert http("POST", f"{url(entry)}/v1/chat/completions", json=body).json()["choices"][0]["message"][
        "reasoning_content"
    ]


def test_two_projects_on_one_machine_keep_apart(local, tiny, tmp_path):
    other = Project(tmp_path / "other")
    other.hosts["local"] = local.hosts["local"] | {"rig_root": tmp_path / "other-rig", "rig_services": {"chat": tiny()}}
    local.services()["chat"] = entry = tiny()
    local.run("deploy --host local")
    try:
        other.run("deploy --host local")
        (tmp_path / "other-rig/notes.txt").write_text("mine")
    finally:
        other.run("destroy --host local --yes")
    assert answers(url(entry))
    assert [path.name for path in (tmp_path / "other-rig").iterdir()] == ["notes.txt"]


@pytest.mark.smoke
def test_stored_formats_open_and_newer_ones_are_refused(local, tiny):
    local.services()["chat"] = tiny()
    local.run("deploy --host local")
    for file, status in ((local.root / "llamarig.lock", 2), (local.rig_root / "state.json", 1)):
        stored = file.read_text()
        file.write_text(json.dumps(json.loads(stored) | {"format": 99}))
        assert "Upgrade llamarig" in local.run("deploy --host local", status).err
        file.write_text(stored)
    eventually(lambda: local.status("chat")["state"] == "healthy")


@pytest.mark.parametrize("build", [6191, 8646, 9222])
def test_real_builds_of_three_dialects_take_what_is_rendered(local, tiny, build):
    args = {"-fa": "on", "ngl": "all", "load_mode": "none", "spec-draft-n-max": 4, "draft-min": 1, "ctkd": "q8_0"}
    local.services()["chat"] = entry = tiny(args=args) | {"engine": {"path": parts.server(build)}}
    said = local.run("deploy --host local").out
    argv = " ".join(local.report("plan")["services"]["chat"]["argv"])
    assert "`--load-mode none` becomes `--no-mmap`" in said and answers(url(entry))
    assert ("--draft-max 4 --draft-min 1" if build < 9000 else "--spec-draft-n-max 4 --spec-draft-n-min 1") in argv
    assert ("--flash-attn on" in argv) == (build > 7000)
    assert "changed=0" in local.run("deploy --host local").out


def test_what_a_newer_release_stored_outlives_this_one(local, tiny):
    local.services()["chat"] = entry = tiny()
    local.run("deploy --host local")
    state_file, lock_file = local.rig_root / "state.json", local.root / "llamarig.lock"

    def places(state, lock):
        record = state["services"]["chat"]
        spec = record["generations"][0]["spec"]
        return [state, state["watchdog"], record, spec, spec["health"], lock, lock["hosts"]["local"]["chat"]]

    def stored():
        return json.loads(state_file.read_text()), json.loads(lock_file.read_text())

    state, lock = stored()
    for place in places(state, lock):
        place["from_a_later_release"] = [1]
    files.write_atomic(state_file, json.dumps(state))
    lock_file.write_text(json.dumps(lock))
    assert "changed=0" in local.run("deploy --host local").out

    entry["health"]["drain"], local.hosts["local"]["rig_min_available_mib"] = 7, 100
    assert "with no restart" in local.run("deploy --host local").out
    entry["args"]["top-k"] = 7
    local.run("deploy --host local")
    assert [place.get("from_a_later_release") for place in places(*stored())] == [[1]] * 7


def test_a_server_behind_a_wrapper_that_moves_elsewhere_is_still_known_as_ours(local, tiny, tmp_path):
    wrapper = tmp_path / "start.sh"
    wrapper.write_text(f'#!/bin/sh\ncd /\n{parts.server()} "$@" 2>&1 | cat\n')
    wrapper.chmod(0o755)
    local.services()["chat"] = tiny(engine={"path": str(wrapper)})
    local.deploy()
    assert local.status("chat")["state"] == "healthy"


def test_a_newer_build_waits_for_the_port_that_an_older_ones_connections_still_hold(local, tiny):
    local.services()["chat"] = entry = tiny() | {"engine": {"path": parts.server(6191)}}
    local.deploy()
    with socket.create_connection(("127.0.0.1", entry["port"])) as client:  # the server closes it, so it lingers there
        client.sendall(b"GET /health HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n")
        assert b"200 OK" in client.makefile("rb").read()
    entry["engine"] = {"path": parts.server()}
    local.deploy()
    assert answers(url(entry))
