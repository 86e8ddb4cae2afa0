"""The gateway in front of a real llama-server whose slots share one context, as they do by default."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from harness.project import ENDLESS, WORDY, eventually, http, url

DEFAULT_SLOTS = WORDY | {"parallel": None, "ctx-size": 1024}


def chat(address, key, word, times, **more):
    body = {"model": "chat", "messages": [{"role": "user", "content": f"{word} " * times}]}
    return http("POST", f"{address}/v1/chat/completions", key, json=body | ENDLESS | more, timeout=300)


def two_that_fit_only_alone(address, key=""):
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(lambda word: chat(address, key, word, 600, max_tokens=8).status_code, ("apple", "stone")))


def latest(local):
    def ended():
        request = json.loads(local.run("usage --recent --json").out)["recent"][0]
        return request["status"] and request

    return eventually(ended)


def test_requests_wait_for_room_and_their_tokens_are_counted(local, tiny, front):
    entry = local.services()["chat"] = tiny(args=DEFAULT_SLOTS)
    gateway, key = front()
    assert local.status("chat")["slots"] == 4 and 500 in two_that_fit_only_alone(url(entry))
    assert "Its slots share" in local.run("connect --direct").text and "slots share" not in local.run("connect").text
    assert two_that_fit_only_alone(gateway, key) == [200, 200]

    body = {"model": "chat", "prompt": ["Once upon a time", "Hi"], "n_predict": 3, "cache_prompt": False} | ENDLESS
    for stream in (False, True):
        assert http("POST", f"{gateway}/completion", key, json=body | {"stream": stream}).ok
        assert [latest(local)[name] for name in ("prompt_tokens", "completion_tokens")] == [5, 6]

    body = {"model": "chat", "prompt": "Once", "max_tokens": 900} | ENDLESS
    with pytest.raises(requests.Timeout):
        http("POST", f"{gateway}/v1/completions", key, json=body, timeout=2)
    left = latest(local)
    assert left["status"] == 499 and 0 < left["completion_tokens"] < 900


def test_without_a_gateway_the_server_lets_them_wait(local, tiny):
    entry = local.services()["chat"] = tiny(args=DEFAULT_SLOTS)
    local.deploy()
    assert two_that_fit_only_alone(url(entry)) == [200, 200] and "slots share" not in local.run("connect").text
