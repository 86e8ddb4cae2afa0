"""A stream that has to wait is kept alive, in the form of its API."""

from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest

from harness.project import eventually
from harness.scripted_gateway import CHAT, refusal

ASK = [{"role": "user", "content": "Hello"}]


def test_pings_come_in_a_queue_a_prefill_and_a_silence_but_a_quick_refusal_has_its_status(gateway):
    server = gateway.serve(slots=2)
    silent = gateway.begin(hold=True, stream=True).getresponse()
    prefill = gateway.begin(hold=True, stream=True, late=True)
    eventually(lambda: server.open == 2)
    queued = [gateway.begin(path=path, stream=True) for path in (CHAT, "/v1/responses", "/v1/messages")]
    whole = gateway.begin()
    assert refusal(gateway.ask(model="nope", stream=True)) == (404, "model_not_found")

    answers = [each.getresponse() for each in (prefill, *queued)]
    assert [answer.readline() for answer in answers] == [b": ping\n"] * 3 + [b"event: ping\n"]
    assert [silent.readline() for _ in range(3)] == [b"data: first\n", b"\n", b": ping\n"]
    assert {(answer.status, answer.headers["X-Accel-Buffering"]) for answer in (silent, *answers)} == {(200, "no")}
    server.release(2)
    assert b'"code": "exceed_context_size_error"' in answers[0].read()
    assert all(answer.read().endswith(b"data: first\n\ndata: [DONE]\n") for answer in answers[1:])
    assert whole.getresponse().read().startswith(b"{")


def test_each_sdk_raises_an_error_that_comes_after_a_ping(gateway, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "*")
    gateway.serve(reports=True)
    gateway.report("chat changing 1 512")
    of_openai = openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="ann", max_retries=0)
    of_anthropic = anthropic.Anthropic(base_url=gateway.url, api_key="ann", max_retries=0)
    with ThreadPoolExecutor(3) as pool:
        begun = [
            pool.submit(of_openai.chat.completions.create, model="chat", messages=ASK, stream=True),
            pool.submit(of_openai.responses.create, model="chat", input="Hello", stream=True),
            pool.submit(of_anthropic.messages.create, model="chat", messages=ASK, max_tokens=9, stream=True),
        ]
    gateway.report("chat blocked 1 512 30 It does not fit.")
    for stream in begun:
        with pytest.raises((openai.APIError, anthropic.APIError), match="It does not fit"):
            list(stream.result())
