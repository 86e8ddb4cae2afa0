"""The gateway when controllers die, and when hosts, names and paths fail."""

import contextlib
import json
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import machines, parts, web
from harness.project import Project, answers, eventually, http, service
from llamarig.protocol.names import Names

pytestmark = pytest.mark.xdist_group("gateway faults")  # they share one lab, and each leaves it well

GARBAGE = {"rope-freq-base": 1}


@pytest.fixture(scope="module")
def lab(network, tmp_path_factory):
    """The gateway is alone on a. It knows b, with two alternatives on one port, by a name."""
    folder = tmp_path_factory.mktemp("faults")
    server, model, image = machines.inside(parts.server()), machines.inside(parts.model()), machines.ready()
    with (
        machines.Machine(network, folder / "a", image) as a,
        machines.Machine(network, folder / "b", image) as b,
        web.inbox(network.address) as (webhook, received),
    ):
        project = Project(folder / "project")
        alerts = {"webhook": webhook}
        project.hosts["b"] = b.variables(
            rig_address="b.test",
            rig_alerts=alerts,
            rig_services={name: service(server, model, 8080, share="gpu") for name in ("first", "second")},
        )
        project.hosts["a"] = a.variables(rig_gateway={"port": 8000, "wait": 40, "alert_after": 3}, rig_alerts=alerts)
        a.sh(f"echo {b.address} b.test >> /etc/hosts")
        project.run("deploy --host all")
        project.a, project.b, project.url = a, b, f"http://{a.address}:8000"
        project.key = project.run("key add laptop").out.strip()
        project.alerts = lambda: [json.loads(body)["text"] for _, body in received]
        yield project


def ask(lab, model):
    body = {"messages": [{"role": "user", "content": "What is the capital of France?"}], "max_tokens": 8}
    return http("POST", f"{lab.url}/v1/chat/completions", lab.key, json=body | {"model": model, "temperature": 0})


def listed(lab):
    return [each["id"] for each in http("GET", f"{lab.url}/v1/models", lab.key).json()["data"]]


@contextlib.contextmanager
def asking(lab, *models):
    """Yields a list that gains each model and its reply."""
    replies, done = [], threading.Event()

    def keep_asking(model):
        while not done.wait(0.05):
            replies.append((model, ask(lab, model)))

    with ThreadPoolExecutor(len(models)) as pool:
        clients = [pool.submit(keep_asking, model) for model in models]
        try:
            yield replies
        finally:
            done.set()
    for each in clients:
        each.result()


@contextlib.contextmanager
def cut_off(lab, task, how):
    """Sends the controller a signal as soon as b has begun the activation."""
    controller = lab.start(task)
    try:
        state = lab.b.root / lab.b.rig_root.lstrip("/") / "state.json"
        eventually(lambda: json.loads(state.read_text())["trial"], every=0.01)
        controller.send_signal(how)
        eventually(lambda: not json.loads(state.read_text())["trial"])
        yield
    finally:
        controller.kill()
        controller.communicate()


def wait_until_well(lab):
    eventually(lambda: lab.run("status", None).status == 0, 60)


def test_a_switch_whose_controller_is_interrupted_leaves_the_routes_right(lab):
    with asking(lab, "first", "second") as replies, cut_off(lab, "switch --host b --to second", signal.SIGINT):
        eventually(lambda: listed(lab) == ["second"], 5)
        assert answers(lab.url, lab.key, "second") and ask(lab, "first").status_code == 503
    assert all(reply.json()["model"] == model if reply.ok else reply.status_code == 503 for model, reply in replies)
    assert list(lab.report("connect --host a", host="a")["services"]) == ["second"]
    assert lab.report("plan --host b")["steps"] == []
    wait_until_well(lab)
    lab.run("switch --host b --to first")


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_server_in_its_gate_gets_no_request_though_the_controller_is_gone(lab, how):
    args = lab.services()["first"]["args"]
    args |= GARBAGE
    try:
        with asking(lab, "first", "first") as replies, cut_off(lab, "deploy --host b --service first", how):
            assert answers(lab.url, lab.key, "first")
    finally:
        del args["rope-freq-base"]
    assert replies and all("Paris" in reply.text for _, reply in replies)
    eventually(lambda: lab.run("deploy --host b", None).status == 0)


def test_a_server_in_its_gate_gets_no_request_from_a_gateway_that_cannot_hear_its_host(lab):
    rule, args = f"INPUT -p tcp -s {lab.b.address} --dport 8000 -j REJECT", lab.services()["first"]["args"]
    lab.a.sh(f"iptables -A {rule}")
    try:
        with asking(lab, "first", "first") as replies:
            args |= GARBAGE
            lab.run("deploy --host b --service first", 1)
            del args["rope-freq-base"]
            args["top-k"] = 7
            assert "loading first again" in lab.run("deploy --host b --service first").out
            assert answers(lab.url, lab.key, "first")
    finally:
        lab.a.sh(f"iptables -D {rule}")
    assert all(reply.json()["model"] == "first" and "Paris" in reply.text for _, reply in replies if reply.ok)
    assert {reply.status_code for _, reply in replies} <= {200, 502}  # nothing keeps it from the server that stops
    wait_until_well(lab)


def test_nothing_that_a_host_reports_can_be_read_on_the_network(lab):
    token = json.loads(lab.b.sh(f"cat {lab.b.rig_root}/state.json"))["uplinks"]["a"]["token"]
    listen = "s = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3)); s.bind(('eth0', 0))"
    script = f"import socket; {listen}; print([s.recv(65536) for _ in range(150)])"
    seen = lab.b.sh("python3 -", stdin=script)
    assert "GET /props" in seen and r"\x17\x03\x03" in seen  # a health check, and TLS
    assert token not in seen and "/rig/" not in seen and "healthy" not in seen


def test_a_service_that_is_stopped_on_its_host_is_unlisted_and_holds_no_request(lab):
    lab.b.sh(f"systemctl --user stop {Names(lab.b.rig_root).service('first')}", "rig")
    try:
        eventually(lambda: listed(lab) == [], 10)
        assert "stopped" in ask(lab, "first").json()["error"]["message"]
    finally:
        lab.run("start --host b --service first")
    assert answers(lab.url, lab.key, "first")


def test_a_service_moves_to_another_port_though_the_controller_is_killed(lab):
    for entry in lab.services().values():
        entry["port"] = 8085
    with asking(lab, "first") as replies, cut_off(lab, "deploy --host b", signal.SIGKILL):
        assert answers(lab.url, lab.key, "first")
    assert all(reply.ok for _, reply in replies)
    wait_until_well(lab)
    assert lab.report("plan --host b")["steps"] == ["bring the routes of the gateway on a up to date"]
    lab.run("deploy --host b")
    assert lab.report("plan --host b")["steps"] == []


def test_a_path_that_breaks_shows_in_status_and_alerts_and_is_found_again_by_its_name(lab):
    pid, before = lab.status("first")["pid"], len(lab.alerts())
    new_address = lab.b.add_address()
    rule = f"INPUT -p tcp -s {lab.a.address} -d {lab.b.address} --dport 8080:8085 -j REJECT --reject-with tcp-reset"
    lab.b.sh(f"iptables -A {rule}")
    try:
        status = lab.report("status --host b", 1)["services"]["first"]
        assert status["state"] == "failing" and "gateway on a cannot use it" in status["reason"]
        eventually(lambda: any("cannot use first on b" in each for each in lab.alerts()[before:]))
        lab.a.sh(f"grep -v b.test /etc/hosts > hosts; echo {new_address} b.test >> hosts; cat hosts > /etc/hosts")
        assert answers(lab.url, lab.key, "first")
    finally:
        lab.b.sh(f"iptables -D {rule}")
    assert lab.report("status --host b")["services"]["first"]["pid"] == pid


def test_a_host_that_falls_silent_raises_an_alert_and_so_does_the_gateway(lab):
    before = len(lab.alerts())
    lab.b.stop_watchdog()
    eventually(lambda: any("b has fallen silent" in each for each in lab.alerts()[before:]))
    assert answers(lab.url, lab.key, "first")
    lab.run("start --host b")
    eventually(lambda: "a: b reports to the gateway again." in lab.alerts()[before:])

    lab.a.cut_power()
    eventually(lambda: any("b: The gateway on a does not answer" in each for each in lab.alerts()[before:]))
    assert "could not be asked" in lab.run("status --host b").err
    lab.a.boot()
    eventually(lambda: "b: The gateway on a answers again." in lab.alerts()[before:])
    assert answers(lab.url, lab.key, "first")


def test_deploying_the_gateway_does_not_write_over_another_hosts_lost_state(lab):
    lab.b.lose_state()
    lab.run("deploy --host a")
    assert not lab.b.exists(f"{lab.b.rig_root}/state.json") and answers(lab.url, lab.key, "first")
    lab.run("deploy --host b")
    wait_until_well(lab)


def test_neither_a_request_nor_status_hangs_on_a_host_that_has_vanished(lab):
    body = {"model": "first", "prompt": "Once", "max_tokens": 400, "ignore_eos": True, "stop": ["never said"]}
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(http, "POST", f"{lab.url}/v1/completions", lab.key, json=body, timeout=90)
        time.sleep(0.5)
        lab.b.set_link(up=False)
        try:
            assert reply.result().status_code == 502
            refused = ask(lab, "first")
            assert refused.status_code == 503 and "first is on b, which is off" in refused.text
            assert "b is off or cut off" in lab.run("status", 1).err
        finally:
            lab.b.set_link(up=True)
    wait_until_well(lab)
