"""What hosts tell the gateway."""

import contextlib
import dataclasses
import time

import pytest

from harness.project import eventually
from harness.project import http as request
from harness.scripted_gateway import is_unanswered, refusal
from llamarig.agent.gateway import inspection, tls
from llamarig.agent.uplink.connection import Connection
from llamarig.common import wire
from llamarig.common.errors import RigError
from llamarig.connections import certificates
from llamarig.protocol.gateway import Activity
from llamarig.protocol.uplink import FORMAT, PATH, Report

SERVING = "chat healthy 1 512"
NEWER = wire.dumps(Report("boot", 1, {}, format=FORMAT + 1))


@pytest.mark.parametrize("state", ["changing", "loading", "failing"])
def test_a_server_gets_no_request_while_its_host_objects(gateway, state):
    gateway.serve(reports=True)
    gateway.report(f"chat {state} 1 512")
    asked = gateway.begin()
    assert is_unanswered(asked, 1)
    gateway.report(SERVING)
    assert asked.getresponse().status == 200


def test_an_upgrade_does_not_open_a_server_that_is_in_its_gate(gateway):
    gateway.serve(reports=True)
    gateway.report("chat changing 1 512")
    asked = gateway.begin()
    gateway.replace()
    assert is_unanswered(asked, 2)


@pytest.mark.parametrize("lines", [["chat stopped 1 512"], []], ids=["stopped", "removed"])
def test_a_service_that_was_stopped_on_its_host_is_unlisted_and_holds_no_request(gateway, lines):
    gateway.serve(reports=True)
    gateway.report(SERVING)
    assert gateway.ask().ok
    gateway.report(*lines)
    assert gateway.get("/v1/models").json()["data"] == []
    assert refusal(reply := gateway.ask()) == (503, "model_unavailable") and "stopped" in reply.text


def test_without_its_hosts_word_the_health_check_alone_decides(gateway):
    gateway.serve(reports=True, stopped=True)
    assert gateway.ask().ok


def test_a_report_brings_the_figures_and_is_told_of_the_requests_in_progress(gateway):
    server = gateway.serve(reports=True)
    gateway.report("chat healthy 2 4096")
    gateway.begin(hold=True), gateway.begin(hold=True)
    eventually(lambda: server.open == 2)
    assert gateway.get("/v1/models/chat").json()["meta"] == {"n_ctx": 4096}
    assert gateway.report("chat changing 2 4096")["chat"].requests == 2


def test_a_report_that_was_overtaken_does_not_count(gateway):
    gateway.serve(reports=True)
    gateway.report("chat changing 1 512", stamp=200)
    gateway.report(SERVING, stamp=100)
    assert is_unanswered(gateway.begin(), 1)


def test_a_host_speaks_only_for_its_own_services_and_its_token_opens_nothing_else(gateway):
    gateway.serve()
    gateway.serve("other", host="b", reports=True)
    assert gateway.report("chat stopped 1 512", host="b") == {"other": Activity()}
    assert gateway.ask().ok
    assert refusal(gateway.ask(gateway.tokens["b"])) == (401, "invalid_api_key")
    with contextlib.closing(Connection(gateway.uplink("b"))) as connection:
        for path, body, status in ((inspection.PATH, "", 404), (PATH, "nonsense", 400), (PATH, NEWER, 400)):
            with pytest.raises(RigError, match=f"HTTP {status}"):
                connection.post(path, body)


def test_reports_are_taken_only_in_private_and_sent_only_to_the_pinned_certificate(gateway):
    gateway.serve(reports=True)
    stopped = wire.dumps(Report("boot", 1, {}))
    assert request("POST", gateway.url + PATH, gateway.tokens["a"], data=stopped).status_code == 404
    impostor = gateway.server(tls=tls.server_context(certificates.new_identity().pem))
    with pytest.raises(RigError, match="another certificate"):
        Connection(dataclasses.replace(gateway.uplink(), port=impostor.port)).post(PATH, stopped)
    assert gateway.ask().ok


def test_a_host_keeps_one_connection(gateway):
    gateway.serve(reports=True)
    with contextlib.closing(Connection(gateway.uplink())) as connection:
        ports = set()
        for stamp in range(3):
            connection.post(PATH, wire.dumps(Report("boot", stamp, {})))
            ports.add(connection._http.sock.getsockname())
    assert len(ports) == 1


@pytest.mark.parametrize("ending", ["healthy", "failing"])
def test_a_request_waits_for_as_long_as_its_host_says_that_a_change_is_under_way(gateway, ending):
    gateway.configure(wait=1)
    gateway.serve(reports=True)
    time.sleep(0.2)
    gateway.report("chat changing 1 512")
    asked = gateway.begin()
    assert is_unanswered(asked, 3)
    gateway.report(f"chat {ending} 1 512")
    assert asked.getresponse().status == (200 if ending == "healthy" else 503)


def test_a_request_for_a_model_that_was_stopped_for_long_waits_through_its_start(gateway):
    gateway.configure(wait=2)
    server = gateway.serve(reports=True)
    server.kill()
    time.sleep(3.2)
    gateway.report("chat changing 1 512")
    asked = gateway.begin()
    assert is_unanswered(asked, 0.1)
    gateway.report(SERVING)  # before the health check knows
    server.start()
    assert asked.getresponse().status == 200


def test_a_paused_hosts_clients_go_to_a_replica_or_are_told_until_when(gateway):
    gateway.serve(reports=True)
    other = gateway.serve(host="b", reports=True)
    gateway.report('chat paused 1 512 90 It is paused until "noon" \\ 100%.')
    gateway.report(SERVING, host="b")
    assert gateway.ask().json()["port"] == other.port
    gateway.report("chat changing 1 512", host="b")
    waiting = gateway.begin()
    assert is_unanswered(waiting)
    gateway.report("chat stopped 1 512", host="b")
    assert "noon" in waiting.getresponse().read().decode()
    reply = gateway.ask()
    assert refusal(reply) == (503, "model_unavailable") and reply.headers["Retry-After"] == "90"
    assert reply.json()["error"]["message"] == 'It is paused until "noon" \\ 100%.'
    assert gateway.get("/v1/models/chat").json()["status"] == {"value": "unloaded"}
