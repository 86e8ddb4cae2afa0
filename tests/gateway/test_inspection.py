"""What `status` and the watchdog learn by asking through the gateway."""

import types

from harness.project import eventually
from llamarig.agent.gateway import inspection
from llamarig.agent.watchdog.routes import RouteWatch


def problems(gateway):
    return {name: problem for (_, name), problem in inspection.inspect(gateway.rig).problems().items()}


def test_each_broken_path_is_named_and_a_busy_or_stopped_model_is_none(gateway):
    well, gone = gateway.server("well", prefix="/llm"), gateway.server("gone")
    gone.kill()
    gateway.enrol(
        well.replica(),
        well.replica(port=gone.port),  # a change to its port that never happened
        well.replica(name="other"),
        well.replica(name="locked", key="wrong"),
        well.replica(name="nameless", address="no..where"),  # no resolver is even asked for that
        gone.replica(),
        gone.replica(name="stopped", stopped=True),
    )
    gateway.begin(model="well", hold=True)
    eventually(lambda: well.open)
    assert {name: problem.rpartition(", ")[2] for name, problem in problems(gateway).items()} == {
        "other": "another model or program answers there",
        "locked": "it refuses the gateway's key",
        "nameless": "the name no..where does not resolve there",
        "gone": "the connection is refused",
    }


def test_a_name_is_looked_up_also_for_a_server_that_comes_later(gateway):
    """tests/hosts/test_gateway_faults.py has a name that moves."""
    server = gateway.server()
    server.kill()
    gateway.enrol(server.replica(address="localhost"))
    assert problems(gateway)
    server.start()
    assert gateway.ask().ok


def test_a_silent_host_and_a_broken_path_each_raise_one_alert_and_a_recovery(gateway, monkeypatch):
    monkeypatch.setattr(inspection, "SETTLE_SECONDS", 0)
    sent = []
    watch = RouteWatch(
        gateway.rig, types.SimpleNamespace(send=sent.append, announce=lambda kind, message: sent.append(message))
    )
    silent, broken = gateway.serve(host="a", reports=True), gateway.serve("other", host="b")
    gateway.serve("released", host="c", reports=True)  # its watchdog never polls

    def judge(*times):
        found = inspection.inspect(gateway.rig)
        for now in times:
            watch.judge(found, now)

    gateway.report("chat healthy 1 512", poll=True)
    judge(0, 100)
    silent.kill(), broken.kill()
    eventually(lambda: "a" in inspection.inspect(gateway.rig).silent_hosts())
    judge(200, 259)
    assert not sent
    judge(260, 999)
    assert [message.partition(":")[0] for message in sent] == [
        "a has fallen silent",
        "The gateway cannot use other on b",
    ]
    silent.start(), broken.start()
    gateway.report("chat healthy 1 512", poll=True)
    judge(1000, 2000)
    assert sorted(sent[2:]) == ["The gateway reaches other on b again.", "a reports to the gateway again."]
