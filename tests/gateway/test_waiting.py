"""Who gets a slot, and when."""

import http.client
import json
import select
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from harness.project import eventually
from harness.scripted_gateway import CHAT, is_unanswered, refusal
from llamarig.agent.gateway import inspection
from llamarig.common.errors import RigError
from llamarig.protocol.gateway import SharedContext

LARGE = "x" * 400_000


def answered_by(connection):
    return json.loads(connection.getresponse().read())["port"]


def test_a_replica_gets_no_more_requests_than_it_has_slots(gateway):
    server = gateway.serve(slots=2)
    asked = [gateway.begin(hold=True) for _ in range(5)]
    eventually(lambda: server.open == 2)
    assert is_unanswered(asked[0]) and server.open == 2
    server.release(5)
    assert [each.getresponse().status for each in asked] == [200] * 5


@pytest.mark.parametrize("padding", ["", LARGE], ids=["small", "large"])
def test_a_request_just_after_a_crash_waits_and_jams_nothing(gateway, padding):
    server = gateway.serve()
    assert gateway.ask().ok
    server.kill()
    asked = [gateway.begin(key, pad=padding) for key in ("ann", "bob")]
    assert is_unanswered(asked[0])
    server.start()
    assert [each.getresponse().status for each in asked] == [200, 200]
    assert gateway.ask().ok


def test_a_request_that_cannot_connect_goes_to_another_replica(gateway):
    servers = {each.port: each for each in (gateway.serve(host="a"), gateway.serve(host="b"))}
    servers.pop(gateway.ask().json()["port"]).kill()
    assert gateway.ask().json()["port"] in servers


def test_a_request_that_a_server_had_taken_fails_with_it_and_is_not_sent_again(gateway):
    server = gateway.serve(slots=2)
    whole, streamed = gateway.begin(hold=True), gateway.begin(hold=True, stream=True).getresponse()
    eventually(lambda: server.open == 2)
    assert streamed.readline() == b"data: first\n"
    server.kill()
    server.start()
    assert refusal(whole.getresponse()) == (502, "model_unavailable")
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        streamed.read()
    assert len(server.seen) == 2


@pytest.mark.parametrize("padding", ["", LARGE], ids=["small", "large"])
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_a_client_that_leaves_frees_its_slot_or_its_place(gateway, padding, stream):
    server = gateway.serve()
    taken = gateway.begin(hold=True, stream=stream, pad=padding)
    eventually(lambda: server.open)
    waiting = gateway.begin(hold=True, pad=padding)
    assert is_unanswered(waiting)
    waiting.close()
    time.sleep(0.5)
    taken.close()
    eventually(lambda: server.abandoned, 5)
    assert gateway.ask().ok and len(server.seen) == 2


def test_a_client_that_leaves_after_its_request_went_round_again_costs_no_server_anything(gateway):
    server = gateway.serve()
    assert gateway.ask().ok
    server.kill()
    asked = gateway.begin()
    assert is_unanswered(asked)
    asked.close()
    eventually(lambda: not inspection.inspect(gateway.rig).routes[0].waiting, 5)
    server.start()
    assert gateway.ask().ok and len(server.seen) == 2


def test_one_persons_burst_does_not_starve_another(gateway):
    server = gateway.serve()
    assert gateway.ask().ok
    burst = [gateway.begin("ann", hold=True) for _ in range(20)]
    assert is_unanswered(burst[-1])
    other = gateway.begin("bob", who="bob")
    assert is_unanswered(other)
    for _ in burst:
        time.sleep(0.03)
        server.release()
    assert all(each.getresponse().status == 200 for each in (other, *burst))
    assert [b"bob" in body for *_, body in server.seen].index(True) <= 3


def test_a_request_without_inference_does_not_queue_behind_the_slots(gateway):
    server = gateway.serve()
    gateway.begin(hold=True), gateway.begin(hold=True)
    eventually(lambda: server.open)
    assert gateway.ask(path="/tokenize").ok


def test_a_person_stays_with_a_replica_unless_it_is_full(gateway):
    servers = {each.port: each for each in (gateway.serve(host="a"), gateway.serve(host="b"))}
    time.sleep(0.5)
    first = gateway.begin("bob", hold=True)
    taken = eventually(lambda: [each for each in servers.values() if each.open])[0]
    home = gateway.ask().json()["port"]
    taken.release()
    assert answered_by(first) != home
    assert [gateway.ask().json()["port"] for _ in range(3)] == [home] * 3
    gateway.begin(hold=True)
    eventually(lambda: servers[home].open)
    assert gateway.ask().json()["port"] != home


def test_waiting_requests_and_streams_outlive_upgrades(gateway):
    streaming, down = gateway.serve("other", host="b"), gateway.serve()
    stream = gateway.begin(model="other", hold=True, stream=True).getresponse()
    down.kill()
    asked = [gateway.begin(pad=padding) for padding in ("", LARGE) * 4]
    first = gateway.process
    for _ in range(2):
        gateway.replace()
    down.start()
    assert [each.getresponse().status for each in asked] == [200] * 8
    streaming.release()
    assert stream.read().endswith(b"[DONE]\n")
    eventually(lambda: not first.alive)


def test_a_redirect_goes_to_the_client_also_for_a_request_that_waited_through_an_upgrade(gateway):
    """Following it would hand the client's key and the inspector's token to whatever the server names."""
    server, elsewhere = gateway.serve(), gateway.server("elsewhere")
    gateway.begin(hold=True)
    eventually(lambda: server.open)
    target = f"http://127.0.0.1:{elsewhere.port}/"
    asked = gateway.begin(redirect=target)
    assert is_unanswered(asked)
    gateway.replace()
    answer = asked.getresponse()
    assert (answer.status, answer.headers["Location"]) == (307, target)


def test_keys_slots_and_states_change_at_once(gateway):
    server = gateway.serve()
    gateway.add_key("cat", requests=3)
    assert not gateway.enrol(server.replica(slots=3)).changed
    for _ in range(3):
        gateway.begin("cat", hold=True)
    eventually(lambda: server.open == 3, 5)
    server.kill()
    assert not gateway.enrol(server.replica(stopped=True)).changed
    eventually(lambda: gateway.get("/v1/models").json()["data"] == [], 5)


def test_a_model_that_stays_down_is_waited_for_once(gateway):
    gateway.configure(wait=3)
    gateway.serve().kill()
    reply = gateway.ask()
    assert refusal(reply) == (503, "model_unavailable") and reply.headers["Retry-After"]
    time.sleep(1.5)
    assert not is_unanswered(gateway.begin(), 2.5)


def test_no_request_fails_while_the_gateway_is_replaced(gateway):
    gateway.serve(slots=4)
    done = threading.Event()

    def keep_asking(client):
        options = {"json": {}, "headers": {"x-api-key": "ann"}, "proxies": {"http": ""}, "timeout": 15}
        return [client.post(gateway.url + CHAT, **options).status_code for _ in iter(done.is_set, True)]

    with ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(keep_asking, client) for client in (requests, requests, requests.Session())]
        try:
            for _ in range(2):
                earlier = gateway.process
                gateway.replace()
                eventually(lambda: not earlier.alive)  # noqa: B023
        finally:
            done.set()
    assert all(set(client.result()) == {200} for client in clients)


def test_a_successor_that_cannot_start_leaves_the_old_one_serving(gateway):
    gateway.serve()
    earlier = gateway.process
    (gateway.rig.root / "agent/test/__main__.py").write_text("raise SystemExit('no such library')")
    with pytest.raises(RigError, match="did not come up") as failure:
        gateway.replace()
    assert "no such library" in failure.value.detail and gateway.process == earlier and gateway.ask().ok


def test_a_request_that_a_dying_server_never_read_waits_for_the_next(gateway):
    """A killed process keeps its port until its memory is freed, and the kernel takes connections meanwhile."""
    server = gateway.serve(reports=True)
    gateway.report("chat healthy 1 512")
    server.kill()
    with socket.create_server(("127.0.0.1", server.port)) as dying:
        asked = gateway.begin()
        assert select.select([dying], [], [], 5)[0] and is_unanswered(asked)
    server.start()
    assert asked.getresponse().status == 200


def test_a_conversation_goes_on_where_its_prompt_is_cached(gateway):
    servers = [gateway.serve(host="a"), gateway.serve(host="b")]
    assert all(route.state == "healthy" for route in inspection.inspect(gateway.rig).routes)
    openings = [[{"role": "system", "content": "Be brief."}, {"role": "user", "content": text}] for text in "xy"]
    held = [gateway.begin(messages=messages, hold=True) for messages in openings]
    eventually(lambda: all(server.open for server in servers))
    for server in servers:
        server.release()
    homes = list(map(answered_by, held))
    more = [{"role": "assistant", "content": "So."}, {"role": "user", "content": "And?"}]
    assert [gateway.ask(messages=messages + more).json()["port"] for messages in openings * 2] == homes * 2


def test_requests_share_a_context_by_its_tokens_and_not_by_their_bytes(gateway):
    server = gateway.serve(slots=4, context=1024, shared_context=SharedContext(1024))
    long, medium = ({"prompt": "a-long-word " * count, "max_tokens": 40, "hold": True} for count in (600, 100))
    asked = [gateway.begin(**long)]
    eventually(lambda: server.open)
    asked += [gateway.begin(**long)]
    assert is_unanswered(asked[1], 0.6) and server.open == 1
    asked += [gateway.begin(**medium)]
    eventually(lambda: server.open == 2)
    assert [len(body) < 2000 for *_, body in server.seen] == [False, True]
    server.release(3)
    assert [each.getresponse().status for each in asked] == [200] * 3
