"""Alerts, against servers on loopback."""

import base64
import json
import time

import pytest

from harness import web
from harness.project import eventually, free_port
from llamarig.agent.store import outbox
from llamarig.agent.store.rig import Rig
from llamarig.agent.watchdog.alerts import Alerts
from llamarig.common import files, webhooks
from llamarig.protocol.spec import WatchdogSettings


@pytest.fixture
def site(monkeypatch):
    """`/301/x` redirects to `/x`, and `/404` refuses. Yields its address, and what came to any other path."""
    monkeypatch.setenv("no_proxy", "*")
    taken = []

    def handle(request):
        body = request.rfile.read(int(request.headers["Content-Length"] or 0)).decode()
        status, _, rest = request.path[1:].partition("/")
        if status == "away":
            web.reply(request, 301, Location=f"http://localhost:{request.server.server_port}/hook")
        elif status.isdigit():
            web.reply(request, int(status), Location=f"/{rest or status}")
        else:
            taken.append((request.command, request.headers["Authorization"], body))
            web.reply(request, 200)

    with web.serving(handle) as url:
        yield url.removeprefix("http://"), taken


def test_each_style():
    def body(url):
        return webhooks.payload(url, "auto", "<!channel> down")[0].decode()

    assert body("https://ntfy.sh/lab") == "<!channel> down"
    assert json.loads(body("https://discord.com/api/webhooks/1"))["allowed_mentions"] == {"parse": []}
    assert json.loads(body("https://ntfy@hooks.slack.com/x")) == {"text": "&lt;!channel&gt; down"}


def test_a_login_is_sent_and_a_redirect_keeps_the_message(site):
    address, taken = site
    for path in ("hook", "301/308/hook", "away"):
        webhooks.post(f"http://me:p%40ss@{address}/{path}", "ntfy", "down")
    webhooks.fetch(f"http://{address}/302/beat")
    login = f"Basic {base64.b64encode(b'me:p@ss').decode()}"
    assert taken == [("POST", login, "down"), ("POST", login, "down"), ("POST", None, "down"), ("GET", None, "")]


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("http://SITE/404/secret", "HTTP 404"),
        ("http://SITE/302/secret", "HTTP 302"),
        ("http://SITE/301", "in a circle"),
        ("http://127.0.0.1:PORT/secret", "Connection refused"),
        ("https://SITE/secret", "cannot be reached"),
        ("http://127.0.0.1:secret/", "not valid"),
        ("http://[secret/", "not valid"),
        ("http://SITE/secret\u00e9", "not valid"),
    ],
)
def test_a_failure_names_its_cause_and_not_the_url(site, url, cause):
    with pytest.raises(webhooks.DeliveryError, match=cause) as caught:
        webhooks.post(url.replace("SITE", site[0]).replace("PORT", str(free_port())), "auto", "down")
    assert "secret" not in str(caught.value) and not site[1]


def test_alerts_wait_in_order_for_a_webhook_that_works_even_on_a_full_disk(site, tmp_path, monkeypatch):
    address, taken = site
    rig = Rig(str(tmp_path), "")
    rig.create()
    outbox.add(rig, rig.root / f"run/alert-{time.time_ns() - 3600 * 10**9:020d}.waiting", "of an earlier watchdog")
    (alerts := Alerts(rig)).ensure_running()
    alerts.configure(dead := WatchdogSettings("spark", f"http://{address}/503", "ntfy"))
    alerts.send("first")
    eventually(lambda: outbox.delivery(rig, dead).problems())
    assert outbox.delivery(rig, dead).waiting == 2

    def no_space(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(files, "write_atomic", no_space)
    alerts.send("second")
    alerts.configure(mended := WatchdogSettings("spark", f"http://{address}/hook", "ntfy"))
    eventually(lambda: len(taken) == 3)
    late, *others = (body for *_, body in taken)
    assert late.startswith("spark: (from 20") and others == ["spark: first", "spark: second"]
    assert not outbox.delivery(rig, mended).problems() and not outbox.waiting(rig)
