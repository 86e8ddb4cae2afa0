"""Who gets a slot, and when."""

import http.client
import json
import time

import pytest

from harness.project import eventually
from harness.scripted_gateway import is_unanswered, refusal
from llamarig.agent.gateway import admin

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
    eventually(lambda: "fe=desk" not in admin.ask(gateway.rig, "show sess"), 5)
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


def test_waiting_requests_and_streams_outlive_reloads(gateway):
    streaming, down = gateway.serve("other", host="b"), gateway.serve()
    stream = gateway.begin(model="other", hold=True, stream=True).getresponse()
    down.kill()
    asked = [gateway.begin(pad=padding) for padding in ("", LARGE) * 4]
    for wait in (31, 32):
        assert gateway.configure(wait=wait).changed
    down.start()
    assert [each.getresponse().status for each in asked] == [200] * 8
    streaming.release()
    assert stream.read().endswith(b"[DONE]\n")


def test_keys_slots_and_states_change_with_no_reload(gateway):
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
