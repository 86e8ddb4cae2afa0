"""Which model gets a request, and what the gateway passes on."""

import json
import time

import pytest

from harness.project import eventually
from harness.project import http as request
from harness.scripted_gateway import CHAT, SERVER_KEY, is_unanswered, refusal
from llamarig.protocol.gateway import Registration

FORM = (
    '--X\r\nContent-Disposition: form-data; name="file"; filename="model"\r\n\r\n{file}\r\n'
    '--X\r\nContent-Disposition: form-data; name="model"\r\n\r\nlab/two:1\r\n--X--\r\n'
)
NAMING_TWO = [
    '{"model":"lab/two:1"}',
    '{"model": "one", "mod\\u0065l": "lab/two:1"}',  # the last counts, as it does for the server
    '\ufeff {\r\n  "model" :\t"lab\\/two\\u003A1"\r\n}',
    '{"a": {"model": "one"}, "b": ["model", "one"], "c": "\\"model\\": \\"one\\" } \\\\", "model": "lab/two:1"}',
    '{"a": "model", "b":' + "[" * 500 + "]" * 500 + ', "model": "lab/two:1"}',
    json.dumps({"messages": ['say "hi" ' * 500_000], "model": "lab/two:1"}),
]


@pytest.fixture
def two(gateway):
    servers = [gateway.server("one"), gateway.server("lab/two:1", prefix="/a%20b")]
    gateway.enrol(servers[0].replica(), servers[1].replica(aliases=["gpt-4o"], context=2048))
    return servers


def test_the_model_is_found_wherever_a_request_names_it(gateway, two):
    for text in NAMING_TWO:
        assert request("POST", gateway.url + CHAT, "ann", data=text.encode()).json()["model"] == "lab/two:1"
    form = FORM.format(file='RIFF name="model"\r\n\r\none\r\n' * 9999)
    headers = {"Content-Type": 'multipart/form-data; boundary="X"'}
    assert request("POST", f"{gateway.url}/v1/audio/transcriptions", "ann", data=form, headers=headers).ok
    assert gateway.get("/props?x=1&model=lab%2Ftwo%3A1").ok and gateway.ask(model="gpt-4o").ok
    assert [body.decode() for *_, body in two[1].seen[:7]] == [*NAMING_TWO, form] and not two[0].seen
    assert two[1].seen[7][0] == "/a%20b/props?x=1&model=lab%2Ftwo%3A1"


def test_a_request_that_names_no_model_or_an_unknown_one(gateway, two):
    for nothing in ({}, {"model": ""}, {"model": None}, {"metadata": {"model": "one"}}):
        assert refusal(request("POST", gateway.url + CHAT, "ann", json=nothing)) == (400, "missing_model")
    assert refusal(gateway.ask(model="nope")) == (404, "model_not_found")
    gateway.configure(default_model="gpt-4o")
    assert [gateway.ask(model=name).json()["model"] for name in (None, "nope", "one")] == ["lab/two:1"] * 2 + ["one"]


def test_the_only_model_takes_requests_that_name_none(gateway):
    running, stopped = gateway.server(), gateway.server("other")
    stopped.kill()
    gateway.enrol(running.replica(), stopped.replica(stopped=True))
    eventually(lambda: len(gateway.get("/v1/models").json()["data"]) == 1)
    assert gateway.ask(model=None).ok and gateway.get("/props").ok
    assert refusal(gateway.ask(model="nope")) == (404, "model_not_found")
    assert refusal(gateway.ask(model="other")) == (503, "model_unavailable")


def test_the_list_of_models(gateway, two):
    assert gateway.ask(model="one").ok and gateway.ask(model="gpt-4o").ok
    two[0].kill()
    eventually(lambda: gateway.get("/v1/models/one").json()["status"] == {"value": "unloaded", "failed": True})
    listed = gateway.get("/models").json()["data"]
    assert [(each["id"], each["meta"]["n_ctx"]) for each in listed] == [
        ("gpt-4o", 2048),
        ("lab/two:1", 2048),
        ("one", 512),
    ]
    assert listed[1]["status"] == {"value": "loaded"}
    assert gateway.get("/v1/models/lab/two:1").json() == gateway.get("/v1/models/lab%2Ftwo%3A1").json() == listed[1]
    assert refusal(gateway.get("/v1/models/nope")) == (404, "model_not_found")


def test_no_route_that_changes_a_server_or_shows_prompts_is_passed(gateway):
    server = gateway.serve()
    posted = ("/props", "/lora-adapters", "/slots/0?action=erase", "/models/load", "/tools", "/tokenize/../slots")
    got = ("/slots", "/metrics", "/", "/cors-proxy", "/v1/chat/completions", "/rig/inspection", "/modelsx", "/v1models")
    replies = [gateway.ask(path=path) for path in (*posted, "/rig/report")] + [gateway.get(path) for path in got]
    assert {reply.status_code for reply in replies} == {404, 405} and not server.seen


def test_a_server_sees_its_own_key_and_a_client_cannot_steer_the_gateway(gateway, two):
    forged = {"x-api-key": "ann", "x-rig-forwarded": "x 10.0.0.1", "x-own": "kept"}
    assert request("POST", f"{gateway.url}/infill", json={"model": "one"}, headers=forged).json()["model"] == "one"
    path, headers, _ = two[0].seen[0]
    assert (path, headers.get_all("authorization")) == ("/infill", [f"Bearer {SERVER_KEY}"])
    assert headers["x-own"] == "kept" and "x-api-key" not in headers and "10.0.0.1" not in gateway.log


def test_a_server_that_limits_its_origins_sees_no_sign_of_another_site(gateway):
    server = gateway.serve()
    browser = {"Host": "spark.lan:8000", "Origin": "http://chat.lan", "Sec-Fetch-Site": "cross-site"}
    reply = request("POST", gateway.url + CHAT, "ann", json={}, headers=browser)
    assert reply.ok and reply.headers["Access-Control-Allow-Origin"] == browser["Origin"]
    _, headers, _ = server.seen[0]
    assert [headers.get_all(name) for name in browser] == [["localhost"], None, None]


def test_speech_and_decisions_are_passed_and_a_websocket_is_refused(gateway):
    server = gateway.serve()
    paths = ["/tts", "/audio/speech", "/v1/systemone"]
    assert all(gateway.ask(path=path).ok for path in paths)
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Key": "A" * 22 + "=="}
    assert refusal(gateway.get("/v1/realtime", headers=upgrade)) == (404, "not_found")
    assert [path for path, *_ in server.seen] == paths


def test_browsers_may_use_it(gateway):
    gateway.serve()
    origin = {"Origin": "http://localhost:5173"}
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,content-type"}
    preflight = request("OPTIONS", gateway.url + CHAT, headers=origin | asking)
    assert preflight.status_code == 204
    assert preflight.headers["Access-Control-Allow-Headers"] == "authorization,content-type"
    replies = [gateway.get(path, key, headers=origin) for path in ("/v1/models", "/props") for key in ("ann", "wrong")]
    assert [reply.status_code for reply in replies] == [200, 401] * 2
    assert {reply.headers["Access-Control-Allow-Origin"] for reply in (preflight, *replies)} == {origin["Origin"]}


@pytest.mark.parametrize("llama", [True, False], ids=["llama-server", "other image"])
def test_an_alternative_on_the_same_port_never_answers_for_the_other(gateway, llama):
    first = gateway.server("first")
    gateway.enrol(first.replica(llama=llama), first.replica(name="second", stopped=True, llama=llama))
    assert gateway.ask(model="first").ok
    first.kill()
    time.sleep(0.7)
    gateway.server("second", port=first.port)  # and nobody tells the gateway
    eventually(lambda: gateway.ask(model="second").ok, 5)
    assert is_unanswered(gateway.begin(model="first"), 1)
    gateway.replace()
    assert is_unanswered(gateway.begin(model="first"), 1)


def test_hosts_and_keys_stay_text(gateway):
    server = gateway.server()
    host = 'it\'s "100%" ${HOME} \\ ]] # ü'
    gateway.change(hosts={host: Registration([server.replica()], reports=True)})
    assert gateway.report("chat healthy 1 512", host=host)
    assert gateway.ask().ok


def test_a_line_break_in_a_servers_key_costs_only_that_model(gateway):
    sound, odd = gateway.server("chat"), gateway.server("odd")
    gateway.enrol(sound.replica(), odd.replica(key="it's\n    disabled"))
    gateway.configure(wait=1)
    assert gateway.ask().ok
    assert refusal(gateway.ask(model="odd")) == (503, "model_unavailable") and not odd.seen


@pytest.mark.parametrize("size", [500_000, 12_000_000])
def test_a_long_answer_reaches_a_client_that_reads_slowly(gateway, size):
    gateway.serve()
    connection = gateway.connect()
    body = json.dumps({"echo": "x" * size}).encode()
    head = f"POST {CHAT} HTTP/1.1\r\nHost: lab\r\nx-api-key: ann\r\nConnection: close\r\nContent-Length: {len(body)}"
    connection.sendall(head.encode() + b"\r\n\r\n" + body)
    with connection.makefile("rb") as answer:
        received = answer.read(size - 400_000)
        time.sleep(1.5)
        received += answer.read()
    assert json.loads(received.partition(b"\r\n\r\n")[2])["echo"] == "x" * size


def test_a_client_of_http_1_0_such_as_nginx_is_answered_in_its_own_way(gateway):
    gateway.serve()
    connection = gateway.connect()
    connection.sendall(f"POST {CHAT} HTTP/1.0\r\nx-api-key: ann\r\nContent-Length: 2\r\n\r\n{{}}".encode())
    with connection.makefile("rb") as answer:
        assert json.loads(answer.read().partition(b"\r\n\r\n")[2])["model"] == "chat"


def test_a_service_with_a_common_word_for_a_name_is_not_answered_by_another(gateway):
    chat = gateway.server("chat")
    gateway.enrol(chat.replica(), chat.replica(name="completion", stopped=True))
    assert gateway.ask().ok
    assert refusal(gateway.ask(model="completion")) == (503, "model_unavailable")


@pytest.mark.parametrize("text", ['{"model": "two", "x": NaN}', '{"model": "two"', '["two"]', '{"a":' + "[" * 99_999])
def test_what_is_not_json_goes_to_no_default_model(gateway, text):
    server = gateway.serve()
    assert refusal(request("POST", gateway.url + CHAT, "ann", data=text)) == (400, "bad_request") and not server.seen


def test_a_browser_is_led_to_the_page(gateway):
    reply = gateway.get("/", key="", headers={"Accept": "text/html,*/*"})
    assert reply.url == f"{gateway.url}/ui/" and "<title>" in reply.text
    assert "default-src 'self'" in reply.headers["Content-Security-Policy"]


def test_a_client_that_expects_to_continue_is_told_so_only_if_it_may(gateway):
    gateway.serve()
    for key, first_line in (("ann", b"HTTP/1.1 100"), ("wrong", b"HTTP/1.1 401")):
        connection = gateway.connect()
        head = f"POST {CHAT} HTTP/1.1\r\nHost: lab\r\nx-api-key: {key}\r\nExpect: 100-continue\r\nContent-Length: 2"
        connection.sendall(f"{head}\r\n\r\n".encode())
        assert connection.recv(12) == first_line
