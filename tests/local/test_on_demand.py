"""Real servers that load on demand, behind the gateway."""

import contextlib
import json
import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest

from harness import faults, parts
from harness.project import ENDLESS, QUICK, WORDY, answers, eventually, free_port, http, url


def ask(gateway, model, **more):
    body = {"model": model, "prompt": "The capital of France is", "max_tokens": 4} | more
    return http("POST", f"{gateway[0]}/v1/completions", gateway[1], json=body)


def loads(local, name):
    return (local.rig_root / f"logs/{name}.log").read_text().count("model loaded")


def test_requests_share_a_load_and_looking_does_not_keep_it(local, tiny, front):
    health = QUICK | {"check_every": 0.5, "check_idle_after": 0.5}
    local.services()["chat"] = tiny(load="on_demand", idle=3, health=health)
    gateway = address, key = front()
    assert local.report("status")["services"]["chat"]["state"] == "idle" and "changed=0" in local.deploy().out

    def looks_unloaded():
        http("GET", f"{address}/props?model=chat", key)
        return http("GET", f"{address}/v1/models/chat", key).json()["status"] == {"value": "unloaded"}

    assert looks_unloaded() and loads(local, "chat") == 1  # in its gate
    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(lambda _: answers(address, key, "chat"), range(3)))
    assert loads(local, "chat") == 2
    eventually(lambda: looks_unloaded() and local.states() == {"chat": "idle"}, 20)
    assert ask(gateway, "chat").ok and loads(local, "chat") == 3 and not local.incidents("chat")
    assert len(local.report("history")["services"]["chat"]["generations"]) == 1


def test_requests_on_its_own_port_keep_it_loaded(local, tiny, front):
    local.services()["chat"] = chat = tiny(load="on_demand", idle=4)
    assert ask(front(), "chat").ok
    for _ in range(10):
        assert answers(url(chat))
        time.sleep(0.8)
    eventually(lambda: local.states() == {"chat": "idle"})


def test_rivals_take_turns_and_no_request_is_cut(local, tiny, front):
    port = free_port()
    for name in ("one", "two"):
        local.services()[name] = tiny(port=port, args=WORDY, load="on_demand", share="gpu", turn=1)
    gateway = front()
    with ThreadPoolExecutor(2) as pool:
        long = pool.submit(ask, gateway, "one", max_tokens=200, **ENDLESS)
        eventually(lambda: loads(local, "one") == 2)
        assert ask(gateway, "two").json()["model"] == "two"
        assert long.result().json()["usage"]["completion_tokens"] == 200

        def keep_busy():
            return {ask(gateway, "two").json()["model"] for _ in range(300) if not waiter.done()}

        waiter = pool.submit(lambda: time.sleep(0.5) or ask(gateway, "one"))
        began = time.monotonic()
        assert keep_busy() == {"two"} and waiter.result().json()["model"] == "one" and time.monotonic() - began < 30

    assert ask(gateway, "two").ok
    local.services()["one"]["args"]["top-k"] = 7
    assert "check one, to load it on demand" in local.deploy().out
    assert local.states() == {"one": "idle", "two": "healthy"}  # it was put back
    local.run("switch --to one")
    assert local.states() == {"one": "healthy", "two": "idle"}
    local.run("stop two")
    assert "stopped" in ask(gateway, "two").text and not local.incidents("one") + local.incidents("two")


def test_a_model_that_was_to_go_stays_once_its_rivals_waiter_has_hung_up(local, tiny, front):
    for name in ("one", "two"):
        local.services()[name] = tiny(
            args=WORDY | {"parallel": 2, "ctx-size": 4096}, load="on_demand", share="gpu", turn=1
        )
    gateway = address, key = front()
    body = {"model": "one", "prompt": "Once", "max_tokens": 2000, "stream": True} | ENDLESS
    with contextlib.closing(HTTPConnection(address.removeprefix("http://"))) as stream:
        stream.request("POST", "/v1/completions", json.dumps(body), {"Authorization": f"Bearer {key}"})
        assert stream.getresponse().read(5) == b"data:"
        with pytest.raises(OSError, match="timed out"):
            http("POST", f"{address}/v1/completions", key, json={"model": "two"}, timeout=3)
        assert local.status("one")["reason"] == "It is being unloaded."
        assert ask(gateway, "one").ok and (loads(local, "one"), loads(local, "two")) == (2, 1)


def test_a_load_that_fails_tells_its_waiters_and_is_not_repeated(local, tiny, front, alerts, tmp_path):
    model = shutil.copy(parts.model(), tmp_path / "own.gguf")
    local.services()["chat"] = tiny(load="on_demand") | {"model": model}
    gateway = front()
    assert ask(gateway, "chat").ok
    os.kill(local.status("chat")["pid"], signal.SIGKILL)
    eventually(lambda: local.states() == {"chat": "idle"})
    assert ask(gateway, "chat").ok and local.incidents("chat")[0]["kind"] == "crash"

    local.run("pause --for 1h")
    assert "is paused until 20" in ask(gateway, "chat").json()["error"]["message"]
    local.run("start")
    os.truncate(model, 50 << 20)
    for _ in range(3):
        reply = ask(gateway, "chat")
        assert reply.status_code == 503 and "could not be loaded. The server exited with status 1" in reply.text
    assert local.incidents("chat")[0]["count"] == 1 and local.report("status", 1)["services"]["chat"]["reason"]
    eventually(lambda: any("chat failed" in each for each in alerts()))

    shutil.copy(parts.model(), model)
    local.deploy()
    assert local.states() == {"chat": "idle"} and ask(gateway, "chat").ok


def test_a_model_that_was_damaged_while_idle_answers_nobody(local, tiny, front, tmp_path):
    model = shutil.copy(parts.model(), tmp_path / "own.gguf")
    local.services()["chat"] = tiny(load="on_demand", idle=1) | {"model": model}
    gateway = front()
    os.utime(model)
    assert "has changed since it last answered" in local.report("status", 1)["services"]["chat"]["reason"]
    assert ask(gateway, "chat").ok
    eventually(lambda: local.states() == {"chat": "idle"})
    faults.damage(model)
    assert "failed its test question" in ask(gateway, "chat").json()["error"]["message"]
    os.unlink(model)
    local.run("restart chat", 1)
    assert local.states() == {"chat": "failing"}


def test_a_conversation_outlasts_a_swap_but_not_its_model(local, tiny, front, tmp_path):
    def reused(turn):
        timings = ask(gateway, "chat", prompt="Once upon a time. " * (30 + turn)).json()["timings"]
        return timings["cache_n"] / (timings["cache_n"] + timings["prompt_n"])

    def swap():
        assert ask(gateway, "other").ok
        return list(local.rig_root.glob("cache/prompts/chat/*"))

    model = shutil.copy(parts.model(), tmp_path / "own.gguf")
    local.services()["chat"] = chat = tiny(load="on_demand", share="gpu", keep_cache=True) | {"model": model}
    local.services()["other"] = tiny(load="on_demand", share="gpu", gate={"kind": "health"})
    gateway = front()
    assert "keep_cache" not in local.run("doctor").out
    assert reused(0) == 0 and swap() and reused(1) > 0.9
    local.run("pause")
    local.run("start")
    assert reused(2) > 0.9 and swap()
    os.utime(model)
    assert reused(3) < 0.1

    chat["keep_cache_mib"] = 1
    local.deploy()
    assert reused(4) < 0.1 and not swap()
    del chat["keep_cache"]
    local.deploy()
    assert not list(local.rig_root.glob("cache/prompts/*"))


def test_without_a_gateway_plan_says_that_one_is_needed(local, tiny):
    local.services()["chat"] = tiny(load="on_demand")
    assert "A gateway is needed to load chat" in local.run("plan").text
    assert "A gateway is needed" in local.run("doctor", 1).out
    assert "A gateway is needed" in local.deploy(status=2).err and not local.rig_root.exists()
