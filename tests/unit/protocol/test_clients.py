"""The settings that `connect` prints."""

import json

import pytest

from llamarig.protocol import clients
from llamarig.protocol.reports.gateway import Endpoint


def endpoint(model, url="http://lab:8000", **more):
    return Endpoint(url, model, 4096, "YOUR_KEY", **more)


def opencode(settings):
    return json.loads(settings["opencode"].partition("\n")[2])["provider"]


def test_only_a_model_with_a_projector_is_sent_images_by_opencode():
    settings = clients.connections([endpoint("eyes", takes_images=True), endpoint("text")], "").clients
    models = opencode(settings)["llamarig"]["models"]
    assert models["eyes"]["modalities"]["input"] == ["text", "image"] and "modalities" not in models["text"]


def test_without_a_gateway_each_address_is_a_provider():
    settings = clients.connections([endpoint("a", "http://box:1"), endpoint("b", "http://box:2")], "").clients
    found = {name: (each["options"]["baseURL"], *each["models"]) for name, each in opencode(settings).items()}
    assert found == {"llamarig": ("http://box:1/v1", "a"), "llamarig-2": ("http://box:2/v1", "b")}
    assert "# For b: codex --model b -c model_provider=llamarig-2 -c" in settings["codex"]
    assert "# For b: ANTHROPIC_BASE_URL=http://box:2 " in settings["claude-code"]
    assert "OPENAI_API_BASE_URLS='http://box:1/v1;http://box:2/v1'" in settings["open-webui"]


def test_codex_outlasts_a_long_prefill():
    codex = clients.connections([endpoint("a")], "codex").clients["codex"]
    assert codex.endswith("stream_idle_timeout_ms = 3600000")


@pytest.mark.parametrize(
    ("task", "route"), [("embedding", "embeddings"), ("rerank", "rerank"), ("completion", "completions")]
)
def test_a_model_that_does_not_chat_gets_only_its_own_examples(task, route):
    found = clients.connections([endpoint("other", task=task), endpoint("chat")], "")
    own = found.services["other"].clients
    assert list(own) == ["curl", "openai"] and f"/v1/{route} " in own["curl"]
    assert list(opencode(found.clients)["llamarig"]["models"]) == ["chat"]
    compile(found.clients["openai"], "example", "exec")
