"""Requests for a model that is loaded on demand. The tests play its hosts."""

import time

from harness.project import eventually
from harness.scripted_gateway import is_unanswered, refusal
from llamarig.protocol.gateway import Activity

IDLE, SERVING = "chat idle 1 512", "chat healthy 1 512"
UNWANTED, WANTED = Activity(), Activity(waited_for=True)
WAKING = "chat loading-on-request 1 512"


def unloaded(gateway, host="a"):
    server = gateway.serve(host=host, reports=True)
    server.kill()
    return server


def poll(gateway, line=IDLE, host="a"):
    return gateway.report(line, host=host, poll=True)["chat"]


def test_requests_share_a_load_that_may_take_longer_than_wait(gateway):
    gateway.configure(wait=1)
    server = unloaded(gateway)
    assert poll(gateway) == UNWANTED
    assert gateway.get("/v1/models/chat").json()["status"] == {"value": "unloaded"}
    asked = [gateway.begin(), gateway.begin("bob")]
    assert poll(gateway) == WANTED
    for _ in range(4):
        assert poll(gateway, WAKING) == WANTED and is_unanswered(asked[0], 0.5)
    assert gateway.get("/v1/models/chat").json()["status"] == {"value": "loading"}
    server.start()
    gateway.report(SERVING)
    assert [each.getresponse().status for each in asked] == [200, 200]
    # A client has its answer a moment before the gateway has counted that request as ended.
    assert eventually(lambda: (use := poll(gateway, SERVING)).quiet and not use.requests and not use.waited_for)


def test_a_waiter_that_hangs_up_is_dropped(gateway):
    unloaded(gateway)
    poll(gateway)
    asked = gateway.begin()
    assert poll(gateway) == WANTED
    asked.close()
    eventually(lambda: poll(gateway) == UNWANTED, 5)


def test_a_load_that_fails_gives_its_waiters_the_cause(gateway):
    unloaded(gateway)
    poll(gateway)
    asked = gateway.begin()
    assert poll(gateway) == WANTED
    gateway.report("chat blocked 1 512 30 It does not fit.")
    reply = asked.getresponse()
    assert (reply.status, reply.headers["Retry-After"]) == (503, "30") and b"It does not fit." in reply.read()
    assert gateway.get("/v1/models/chat").json()["status"] == {"value": "unloaded", "failed": True}


def test_looking_neither_loads_nor_counts_as_use(gateway):
    server = gateway.serve(reports=True)
    poll(gateway)
    assert refusal(gateway.get("/props?model=chat")) == (503, "model_not_loaded") and gateway.get("/v1/models").ok
    assert poll(gateway) == UNWANTED and not server.seen
    gateway.report(SERVING)
    assert gateway.get("/props?model=chat").ok and poll(gateway, SERVING) == UNWANTED


def test_one_replica_loads_and_a_loaded_one_is_preferred(gateway):
    unloaded(gateway)
    other = unloaded(gateway, "b")
    poll(gateway), poll(gateway, host="b")
    asked = [gateway.begin(), gateway.begin("bob")]
    assert [poll(gateway), poll(gateway, host="b")] == [WANTED, UNWANTED]

    gateway.report("chat blocked 1 512 30 It does not fit.")
    assert poll(gateway, host="b") == WANTED
    other.start()
    gateway.report(SERVING, host="b")
    assert [each.getresponse().status for each in asked] == [200, 200]
    time.sleep(0.5)
    gateway.report(IDLE)
    assert gateway.ask().json()["port"] == other.port and poll(gateway) == UNWANTED


def test_a_silent_host_is_not_asked_to_load(gateway):
    unloaded(gateway), unloaded(gateway, "b")
    gateway.report(IDLE)  # its activation's word, with no watchdog to hear the answer
    poll(gateway, host="b")
    gateway.begin()
    assert poll(gateway, host="b") == WANTED


def test_a_hosts_word_opens_no_other_port_than_the_one_that_it_loaded_on(gateway):
    wrong = gateway.server("other")
    gateway.enrol(wrong.replica(name="chat"), reports=True)
    poll(gateway, WAKING)
    asked = gateway.begin()
    gateway.report(SERVING)
    assert is_unanswered(asked, 1) and not wrong.seen


def test_a_host_is_told_how_long_each_model_has_been_quiet(gateway):
    first, second = gateway.server("first"), gateway.server("second")
    gateway.enrol(first.replica(), second.replica(), reports=True)
    serving = ("first healthy 1 512", "second healthy 1 512")
    gateway.report(*serving)
    assert gateway.ask(model="second").ok
    held = gateway.begin(model="first", hold=True)
    eventually(lambda: first.open)
    told = gateway.report(*serving, poll=True)
    assert told["first"] == Activity(1, 0) and told["second"].quiet >= 0.99
    first.release()
    assert held.getresponse().status == 200
