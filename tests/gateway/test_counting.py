"""What the gateway counts of each request."""

import json
import os
import signal

from harness.project import eventually, http
from harness.scripted_gateway import CHAT
from llamarig.agent.usage import database, queries
from llamarig.protocol import usage
from llamarig.protocol.names import GATEWAY_FOLDER

LONG = "word " * 4000
FORGED = json.dumps({"usage": {"prompt_tokens": 999, "completion_tokens": 999}})
TIMINGS = {"cache_n": 30, "prompt_n": 2, "predicted_n": 5, "predicted_ms": 10.0}
OPENAI = {"prompt_tokens": 32, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 30}}
RESPONSES = {"input_tokens": 32, "output_tokens": 5, "input_tokens_details": {"cached_tokens": 30}}
MESSAGES = {"cache_read_input_tokens": 30, "input_tokens": 2, "output_tokens": 5}


def event(**data):
    return f"data: {json.dumps(data)}\n\n"


def stream(*pieces):
    return {"pieces": pieces}


def whole(**answer):
    return {"echo": 1, **answer}


START = event(type="message_start", message={"usage": MESSAGES | {"output_tokens": 0}})
END = event(type="message_delta", usage={"output_tokens": 5})
ANSWERS = [
    (CHAT, whole(text=LONG, usage=OPENAI, after=FORGED), (32, 30, 5)),
    (CHAT, stream(event(text=LONG), event(timings=TIMINGS), "data: [DONE]\n\n"), (32, 30, 5)),
    (CHAT, stream(event(usage=None), event(usage=OPENAI)[:30], event(usage=OPENAI)[30:]), (32, 30, 5)),
    ("/v1/responses", stream(event(text=LONG), event(response={"usage": RESPONSES})), (32, 30, 5)),
    ("/v1/messages", whole(input=json.loads(FORGED), usage=MESSAGES), (32, 30, 5)),
    ("/v1/messages", stream(START, event(text=LONG), END), (32, 30, 5)),
    ("/v1/messages", stream(START, END), (32, 30, 5)),
    ("/v1/embeddings", whole(usage={"prompt_tokens": 7}, data=[0.123456] * 50_000), (7, 0, 0)),
    ("/v1/messages", stream(START, event(text="and no end")), (None, None, None)),
    # Several prompts, or several answers to one.
    ("/completion", stream(event(timings=TIMINGS, stop=True), event(timings=TIMINGS, stop=True)), (64, 60, 10)),
    (CHAT, stream(*[event(choices=[], usage=OPENAI, timings=TIMINGS)] * 2), (64, 60, 10)),
    (CHAT, whole(choices=[{}, {}], usage=OPENAI, timings=TIMINGS), (None, None, None)),  # those of the first alone
    (CHAT, whole(choices=[{}, {}], usage=OPENAI | {"completion_tokens": 9}, timings=TIMINGS), (32, 30, 9)),
    # With timings_per_token, with n_probs, and from vLLM with continuous_usage_stats.
    ("/completion", stream(event(timings=TIMINGS, stop=False), event(timings=TIMINGS, stop=True)), (32, 30, 5)),
    ("/completion", whole(timings=TIMINGS, completion_probabilities=[{"id": 1}] * 9999), (32, 30, 5)),
    (CHAT, stream(event(usage=OPENAI | {"completion_tokens": 1}), event(usage=OPENAI)), (32, 30, 5)),
    ("/v1/embeddings", whole(usage={"prompt_tokens": 7}, data="x" * 20_000_000), (7, 0, 0)),
    (CHAT, whole(usage={"prompt_tokens": "many"}), (None, None, None)),
    (CHAT, whole(text=FORGED), (None, None, None)),
]


def recorded(gateway, count):
    """Oldest first, once that many have ended."""

    def ended():
        with database.opened(gateway.rig) as opened:
            found = queries.recent(opened, 100, since=0)
        return len(found) == count and all(each.status for each in found) and found[::-1]

    return eventually(ended, 10, 0.02)


def in_progress(gateway):
    with database.opened(gateway.rig) as opened:
        return [(each.person, each.host) for each in queries.recent(opened, 9, 0) if not each.status]


def send(gateway, path, body):
    return http("POST", gateway.url + path, "ann", json=body | {"model": "chat"})


def test_tokens_are_the_servers_own_or_unknown_and_no_text_is_kept(gateway):
    gateway.serve()
    for path, body, _ in ANSWERS:
        assert send(gateway, path, body).ok
    send(gateway, "/tokenize", {})
    gateway.get("/v1/models")
    found = recorded(gateway, len(ANSWERS))
    counted = [(each.prompt_tokens, each.cached_tokens, each.completion_tokens) for each in found]
    assert counted == [expected for *_, expected in ANSWERS]
    assert {(each.person, each.address, each.model, each.host, each.status) for each in found} == {
        ("ann", "127.0.0.1", "chat", "a", 200)
    }
    assert found[1].tokens_per_second == 500 and 0 <= found[1].first_token <= found[1].seconds
    assert not any(b"word word" in file.read_bytes() for file in (gateway.rig.root / GATEWAY_FOLDER).glob("usage*"))
    assert "ann at 127.0.0.1: POST /v1/embeddings" in gateway.log and "chat on a, 7 tokens in" in gateway.log


def test_a_client_that_leaves_is_no_error_and_a_server_that_breaks_off_is_one(gateway):
    server = gateway.serve()
    gateway.ask(model="no-such-model")
    send(gateway, CHAT, stream(event(text="so far"), event(error={"code": 500})))
    for streams in (False, True):
        asked = gateway.begin(hold=True, stream=streams)
        eventually(lambda: server.open)
        if streams:
            asked.getresponse().close()
        asked.close()
        eventually(lambda: not server.open)
    answer = gateway.begin(hold=True, stream=True).getresponse()
    server.kill()
    found = recorded(gateway, 5)
    answer.close()
    assert [each.status for each in found] == [404, 500, 499, 499, 502]
    with database.opened(gateway.rig) as opened:
        counts = usage.by_person_and_model(queries.totals(opened, since=0))
    assert counts == {
        ("ann", "-"): usage.Counts(1, 1, 0, 0, 0, 0),
        ("ann", "chat"): usage.Counts(4, 2, None, None, 1, 4),
    }


def test_requests_that_run_and_wait_through_an_upgrade_count_once(gateway):
    server = gateway.serve()
    first = gateway.begin(hold=True)
    eventually(lambda: server.open)
    second = gateway.begin("bob", hold=True)
    eventually(lambda: in_progress(gateway) == [("bob", None), ("ann", "a")])
    gateway.replace()
    eventually(lambda: server.open == 2)  # the new process does not know of the first
    server.release(2)
    assert first.getresponse().read() and second.getresponse().read()
    ann, bob = recorded(gateway, 2)
    assert (ann.status, bob.status, bob.model, bob.host) == (200, 200, "chat", "a")
    assert bob.address == "127.0.0.1"


def test_a_request_that_dies_with_the_gateway_is_an_error(gateway):
    server = gateway.serve()
    gateway.begin(hold=True)
    eventually(lambda: server.open and in_progress(gateway))
    os.kill(gateway.process.pid, signal.SIGKILL)
    assert recorded(gateway, 1)[0].status == 502


def test_a_stop_stores_what_was_not_stored_yet(gateway):
    server = gateway.serve(slots=2)
    gateway.begin(hold=True)
    eventually(lambda: server.open)
    assert gateway.ask().ok
    gateway.runtime.stop()
    assert [each.status for each in recorded(gateway, 2)] == [502, 200]


def test_a_refusal_logs_the_model_that_was_asked_for_as_one_line(gateway):
    gateway.serve()
    gateway.ask(model="gpt-5\nforged")
    assert eventually(lambda: "404, model_not_found, asked for 'gpt-5\\nforged'\n" in gateway.log)
