"""Past a limit, a request is refused at once and in OpenAI's form, and others are still answered."""

import contextlib
import datetime
import http.client
import json

import pytest

from harness.project import eventually
from harness.project import http as request
from harness.scripted_gateway import CHAT, is_unanswered, refusal
from llamarig.agent.gateway import registry_store
from llamarig.protocol.access import Limits

MIB = 1 << 20


def answer_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response


def upload_slowly(gateway, key, size):
    connection = gateway.connect()
    connection.sendall(
        f"POST {CHAT} HTTP/1.1\r\nHost: lab\r\nAuthorization: Bearer {key}\r\nContent-Length: {size}\r\n\r\n{{".encode()
    )
    return connection


@pytest.mark.parametrize("size", [17_000, 200_000])
def test_headers_that_are_too_large(gateway, size):
    gateway.serve()
    reply = gateway.get("/v1/models", headers={"X-Long": "x" * size})
    assert refusal(reply) == (431, "headers_too_large") and reply.headers["Retry-After"]
    assert gateway.get("/v1/models", headers={"X-Long": "x" * 15_000}).ok


@pytest.mark.parametrize("header", [b"no colon", b"Content-Length: many"])
def test_what_is_not_http_is_refused_and_reaches_no_server(gateway, header):
    server = gateway.serve()
    connection = gateway.connect()
    connection.sendall(b"POST /v1/messages HTTP/1.1\r\nHost: lab\r\nx-api-key: ann\r\n" + header + b"\r\n\r\n{}")
    assert answer_on(connection).status == 400 and not server.seen


def test_unfinished_headers_are_refused_as_soon_as_they_are_too_large(gateway):
    connection = gateway.connect()
    connection.sendall(b"GET / HTTP/1.1\r\nX-Long: " + b"x" * 17_000)
    assert refusal(answer_on(connection)) == (431, "headers_too_large")


@pytest.mark.parametrize(
    "sent",
    [
        b"",
        b"GET /v1/models HTTP/1.1\r\nX: y",
        b"GET /health HTTP/1.1\r\nHost: lab\r\n\r\n",
        b"POST /v1/messages HTTP/1.1\r\nHost: lab\r\nContent-Length: 9999\r\n\r\n{",
    ],
    ids=["idle", "unfinished headers", "kept alive", "unfinished body"],
)
def test_connections_without_a_key_crowd_out_nobody(gateway, sent):
    gateway.configure(max_connections=20)
    gateway.serve()
    for _ in range(150):
        gateway.connect().sendall(sent)
    assert request("POST", gateway.url + CHAT, "ann", json={}, timeout=4).ok  # sooner than any of them times out


def test_the_requests_in_progress_are_limited_and_nobody_gets_them_all(gateway):
    gateway.configure(max_connections=8)
    server = gateway.serve(slots=None)
    for _ in range(4):
        gateway.begin(hold=True)
    eventually(lambda: server.open == 4)
    reply = gateway.ask()
    assert refusal(reply) == (503, "too_many_connections") and reply.headers["Retry-After"]
    assert gateway.ask("bob").ok


def test_the_waiting_requests_are_limited_and_nobody_gets_all_places(gateway):
    gateway.configure(max_waiting=4)
    server = gateway.serve()
    asked = [gateway.begin(hold=True)]
    eventually(lambda: server.open)
    asked += [gateway.begin(), gateway.begin()]
    assert is_unanswered(asked[-1])
    reply = gateway.ask(pad="x" * MIB)
    assert refusal(reply) == (429, "queue_full") and reply.headers["Retry-After"]
    asked.append(gateway.begin("bob"))
    assert is_unanswered(asked[-1])
    server.release()
    assert [each.getresponse().status for each in asked] == [200] * 4


def test_bodies_are_limited_together_and_one_that_is_abandoned_gives_its_room_back(gateway):
    gateway.configure(max_body_mib=8, body_memory_mib=16)
    gateway.serve()
    uploads = [upload_slowly(gateway, key, 8 * MIB) for key in ("ann", "bob")]
    assert is_unanswered(uploads[1])
    reply = gateway.ask(pad="x" * 6 * MIB)
    assert refusal(reply) == (503, "body_memory_full") and reply.headers["Retry-After"]
    uploads[0].close()
    eventually(lambda: gateway.ask(pad="x" * 6 * MIB).ok, 5)


def test_a_body_gives_its_room_back_once_the_server_has_it(gateway):
    gateway.configure(max_body_mib=8, body_memory_mib=8)
    server = gateway.serve(slots=4)
    for count in (1, 2, 3):
        assert gateway.begin(hold=True, stream=True, pad="x" * 7 * MIB).getresponse().status == 200
        assert server.open == count


@pytest.mark.parametrize("chunked", [False, True], ids=["with a length", "chunked"])
def test_one_body_is_limited(gateway, chunked):
    gateway.configure(max_body_mib=2)
    server = gateway.serve()

    def send(size):
        text = json.dumps({"pad": "x" * size, "model": "chat"}).encode()
        return request("POST", gateway.url + CHAT, "ann", data=iter([text[:999], text[999:]]) if chunked else text)

    assert refusal(send(30 * MIB)) == (413, "request_too_large")
    assert send(2 * MIB - 100).ok and json.loads(server.seen[0][2])["pad"] == "x" * (2 * MIB - 100)


def test_a_body_that_is_announced_as_too_large_is_not_waited_for(gateway):
    assert refusal(answer_on(upload_slowly(gateway, "ann", 10**11))) == (413, "request_too_large")


def test_an_upload_that_stalls_is_told_so_and_gives_back_what_it_held(gateway):
    gateway.configure(max_body_mib=8, body_memory_mib=8)
    gateway.add_key("cy", requests=1)
    gateway.serve()
    upload = upload_slowly(gateway, "cy", 8 * MIB)
    upload.settimeout(100)
    assert is_unanswered(upload) and refusal(gateway.ask("cy")) == (429, "too_many_requests")
    assert refusal(gateway.ask()) == (503, "body_memory_full")
    assert refusal(answer_on(upload)) == (408, "timeout")
    assert gateway.ask().ok
    upload.close()
    eventually(lambda: gateway.ask("cy").ok, 5)


def test_half_a_body_reaches_no_server(gateway):
    server = gateway.serve()
    upload = upload_slowly(gateway, "ann", 1000)
    assert is_unanswered(upload)
    upload.close()
    assert gateway.ask().ok and len(server.seen) == 1


def test_a_key_for_some_models(gateway):
    servers = [gateway.server(name) for name in ("big", "small")]
    gateway.enrol(servers[0].replica(), servers[1].replica(aliases=["mini"]))
    gateway.add_key("guest", models=["mini"])
    assert [each["id"] for each in gateway.get("/v1/models", "guest").json()["data"]] == ["mini", "small"]
    assert refusal(gateway.ask("guest", model="big")) == (403, "model_not_allowed")
    assert refusal(gateway.get("/v1/models/big", "guest")) == (404, "model_not_found")
    assert gateway.ask("guest", model="small").ok
    gateway.configure(default_model="big")
    assert gateway.ask("guest", model=None).json()["model"] == "small" and not servers[0].seen


def test_a_key_for_a_number_of_requests(gateway):
    server = gateway.serve(slots=4)
    gateway.add_key("guest", requests=1)
    first = gateway.begin("guest", hold=True)
    eventually(lambda: server.open)
    reply = gateway.ask("guest")
    assert refusal(reply) == (429, "too_many_requests") and reply.headers["Retry-After"]
    server.release()
    assert first.getresponse().read() and all(gateway.ask("guest").ok for _ in range(20))


def test_a_key_with_a_last_day(gateway):
    gateway.serve()
    tomorrow, yesterday = (datetime.date.today() + datetime.timedelta(days) for days in (1, -1))
    gateway.add_key("guest", last_day=tomorrow.isoformat())
    assert gateway.ask("guest").ok
    gateway.change(limit={"guest": {"last_day": yesterday.isoformat()}})
    assert refusal(reply := gateway.ask("guest")) == (401, "invalid_api_key") and "last day" in reply.text
    gateway.change(limit={"guest": {"last_day": ""}})
    assert gateway.ask("guest").ok


def test_limits_outlast_the_loss_of_the_registry(gateway):
    limits = {"models": ["a/b:1", "c"], "requests": 2, "last_day": "2030-03-31"}
    gateway.add_key("guest", **limits)
    assert gateway.get("/v1/models", "guest").ok
    registry_store.store(gateway.rig).delete()
    assert eventually(lambda: registry_store.read(gateway.rig).people.live())["guest"].limits == Limits(**limits)


@pytest.mark.parametrize("is_replaced", [False, True], ids=["one process", "through an upgrade"])
def test_a_revoked_key_gets_no_further_request_on_a_connection_that_it_has_kept(gateway, is_replaced):
    server = gateway.serve()
    kept = gateway.begin(hold=True, stream=True)
    stream = kept.getresponse()
    if is_replaced:
        gateway.replace()
    gateway.change(revoke=["ann"])
    server.release()
    assert stream.read().endswith(b"[DONE]\n")
    with contextlib.suppress(ConnectionError):  # a process that was replaced may have closed it
        kept.request("POST", CHAT, "{}", {"x-api-key": "ann"})
        assert kept.getresponse().status == 401
    assert len(server.seen) == 1
