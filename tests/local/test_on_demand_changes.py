"""Models that load on demand, beside updates, slow gates and interruptions."""

import os
import signal
import socket
from concurrent import futures

import pytest

from harness import faults, parts
from harness.project import ENDLESS, LENIENT, WORDY, answers, eventually, finish, http, url

LAZY = {"load": "on_demand", "share": "gpu"}


@pytest.fixture
def held_up(tmp_path):
    """The real server, which does not begin to load while the file `hold` is there."""
    hold = tmp_path / "hold"
    wrapper = faults.held_up_server(parts.server(), f"while [ -e {hold} ]; do echo waiting; sleep 0.2; done", tmp_path)
    return {"path": wrapper}, hold


def is_waiting(local, name):
    log = local.rig_root / f"logs/{name}.log"
    return log.exists() and log.read_text().endswith("waiting\n")


def test_idle_models_are_updated_and_rolled_back_in_turn(local, tiny, fork, front):
    def commits():
        return {each["pins"]["engine"]["version"] for name, each in local.lock().items() if name != "rig-gateway"}

    for name in ("one", "two"):
        local.services()[name] = tiny(engine=fork.engine(), gate=LENIENT, **LAZY)
    url, key = front()
    assert answers(url, key, "one")
    newest = fork.commit("Quicker kernels")
    assert local.run("rebuild").out.count("prompt tokens/s") == 2 and commits() == {newest}
    assert local.states() == {"one": "healthy", "two": "idle"}

    fork.commit("Trouble", "GARBAGE")
    refused = local.run("rebuild", 1)
    assert "one failed its gate" in refused.err and "two stays as it is" in refused.out and commits() == {newest}
    assert local.states() == {"one": "healthy", "two": "idle"} and answers(url, key, "two")
    local.run("rollback --yes")
    assert commits() == {fork.first} and local.states() == {"one": "idle", "two": "healthy"}
    assert answers(url, key, "one")


def test_a_load_waits_for_no_other_gate_unless_it_needs_that_room(local, tiny, front, held_up):
    engine, hold = held_up
    services = local.services()
    services.update(free=tiny(load="on_demand"), rival=tiny(**LAZY))
    url, key = front()
    assert answers(url, key, "rival")
    services["slow"] = tiny(engine=engine, **LAZY)
    for interrupt in ("cancel", "kill the job", None):
        hold.touch()
        deploy = local.start("deploy")
        eventually(lambda: is_waiting(local, "slow"), 60)
        assert answers(url, key, "free") and local.states()["rival"] == "idle"
        if interrupt == "cancel":
            local.run("cancel")
        elif interrupt:
            os.kill(int((local.rig_root / "jobs/activation/pid").read_text().split()[1]), signal.SIGKILL)
        else:
            hold.unlink()
        assert finish(deploy).status == (1 if interrupt else 0)
        eventually(lambda: local.states()["rival"] == "healthy")
        (local.rig_root / "logs/slow.log").unlink(missing_ok=True)
    assert answers(url, key, "slow")


def test_a_long_load_outlasts_wait_and_a_new_watchdog(local, tiny, front, held_up):
    engine, hold = held_up
    local.hosts["local"]["rig_gateway"]["wait"] = 5
    local.services()["slow"] = tiny(engine=engine, load="on_demand")
    url, key = front()
    hold.touch()
    with futures.ThreadPoolExecutor(1) as pool:
        asked = pool.submit(http, "POST", f"{url}/tokenize", key, json={"model": "slow"}, timeout=120)
        eventually(lambda: is_waiting(local, "slow"))
        os.kill(local.watchdog(), signal.SIGKILL)
        local.run("start")
        with pytest.raises(futures.TimeoutError):
            asked.result(timeout=7)
        assert local.report("status")["services"]["slow"]["state"] == "loading"
        hold.unlink()
        assert asked.result().ok


def test_a_port_that_was_taken_meanwhile_is_named(local, tiny, front):
    local.services()["chat"] = chat = tiny(load="on_demand")
    url, key = front()
    with socket.create_server(("127.0.0.1", chat["port"])):
        assert f"Port {chat['port']} of chat is held by" in http("POST", f"{url}/tokenize", key, json={}).text
    local.run("start chat")
    assert answers(url, key, "chat")


def test_it_can_be_measured_and_become_always_loaded(local, tiny, front):
    local.services()["chat"] = chat = tiny(load="on_demand")
    url, key = front()
    short = "--service chat --prompt 8 --tokens 4 --repeats 2"
    assert "start --service chat" in local.run(f"bench {short}", 1).err
    local.run("start chat")
    local.run(f"tune {short} --budget 4")
    assert local.states() == {"chat": "healthy"}
    local.run(f"bench {short} --kinds code")
    chat["load"] = "always"
    local.deploy()
    local.crash()
    assert answers(url, key, "chat")


def test_a_server_that_lists_no_slots_finishes_a_request_from_before_a_reload(local, tiny, front):
    local.services().update(one=tiny(args=WORDY | {"no-slots": True}, turn=1, **LAZY), two=tiny(**LAZY))
    url, key = front()
    body = {"model": "one", "prompt": "Once", "max_tokens": 480} | ENDLESS
    with futures.ThreadPoolExecutor(1) as pool:
        asked = pool.submit(http, "POST", f"{url}/v1/completions", key, json=body, timeout=200)
        eventually(lambda: local.states()["one"] == "healthy")
        local.hosts["local"]["rig_gateway"]["wait"] = 99
        local.deploy()
        assert not asked.done() and http("POST", f"{url}/tokenize", key, json={"model": "two"}, timeout=200).ok
        assert asked.result().json()["usage"]["completion_tokens"] == 480


def test_the_gate_warns_where_an_engine_cannot_keep_a_cache(local, tiny, fork, front):
    fork.commit("No saving", 'DROPS "--slot-save-path"')
    local.services()["chat"] = tiny(engine=fork.engine(), keep_cache=True, **LAZY)
    url, key = front()
    assert "keep_cache gains nothing" in local.run("doctor").out and answers(url, key, "chat")
    local.run("pause")


def test_the_gateway_and_a_loaded_model_outlast_the_loss_of_the_run_folder(local, tiny, front):
    local.services()["chat"] = tiny(load="on_demand")
    url, key = front()
    assert answers(url, key, "chat")
    pid = eventually(lambda: local.status("rig-gateway")["uptime_seconds"] > 5 and local.status("chat")["pid"])
    faults.delete_folder(local.rig_root / "run")
    local.services()["chat"]["aliases"] = ["talk"]  # it takes a reload
    local.deploy()
    assert answers(url, key, "talk") and local.status("chat")["pid"] == pid
    faults.delete_folder(local.rig_root / "run")
    eventually(lambda: answers(url, key, "talk"), 30)


def test_an_idle_models_port_is_guarded(local, tiny, front, alerts):
    one, two = tiny(gate={"kind": "health"}), tiny(load="on_demand", gate={"kind": "health"})
    local.services().update(one=one, two=two)
    front()
    with socket.create_server(("127.0.0.1", two["port"])):
        assert "is held by" in local.run("status", 1).out and local.states()["two"] == "blocked"
        eventually(lambda: any("two is blocked" in each for each in alerts()))
    one["port"], two["port"] = two["port"], one["port"]
    local.deploy()
    assert "which is that of two" in local.run("rollback --service one", 1).err
    local.run("rollback --host local")
    assert local.states() == {"one": "healthy", "two": "idle"}


def test_a_takeover_needs_a_way_back_and_a_way_in_for_the_old_clients(local, tiny, front, tmp_path):
    local.services()["chat"] = chat = tiny(load="on_demand")
    (model := tmp_path / "theirs.gguf").symlink_to(parts.model())
    with parts.running(parts.server(), "-m", model, "-c", 512, "--port", chat["port"], start_new_session=True) as old:
        eventually(lambda: answers(url(chat)))
        assert "would find port" in local.deploy(f"--replace {old.pid}", 2).err
        del chat["load"]
        chat["args"]["api-prefix"] = "/llm"
        assert "api-prefix" in local.deploy(f"--replace {old.pid}", 2).err
        model.unlink()
        assert f"{model} is gone" in local.deploy(f"--replace {old.pid} --force", 2).err and answers(url(chat))
