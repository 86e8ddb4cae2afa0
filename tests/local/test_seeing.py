"""What the owner of a lab asks in the morning: who used it, and what broke."""

import json
import os
import re
import signal
import time

from harness import web
from harness.project import eventually, free_port, http

HELLO = [{"role": "user", "content": "Hello"}]
ASKED = {
    "/v1/chat/completions": {"messages": HELLO, "max_tokens": 4},
    "/v1/responses": {"input": "Hello", "max_output_tokens": 4},
    "/v1/messages": {"messages": HELLO, "max_tokens": 4},
}


def servers_own(entry):
    """Its counts of the tokens that it has read afresh, and of those that it has written."""
    text = http("GET", f"http://127.0.0.1:{entry['port']}/metrics").text
    return [
        int(re.search(rf"^llamacpp:{name}_total (\d+)", text, re.M)[1])
        for name in ("prompt_tokens", "tokens_predicted")
    ]


def test_usage_is_the_servers_own_count_and_the_night_can_be_read(local, tiny, front):
    chat = local.services()["chat"] = tiny(args={"metrics": True})
    local.services()["embed"] = tiny(args={"embeddings": True, "pooling": "mean"}, load="on_demand", idle=1)
    metrics = local.hosts["local"]["rig_metrics"] = {"port": free_port()}
    gateway, key = front()
    assert "no such request" in local.run("usage").out

    before = servers_own(chat)
    os.kill(local.watchdog(), signal.SIGSTOP)  # nothing needs to be listening
    for path, body in ASKED.items():
        for stream in (False, True):
            assert http("POST", gateway + path, key, json=body | {"model": "chat", "stream": stream}).ok
    os.kill(local.watchdog(), signal.SIGCONT)
    fresh, written = (after - earlier for after, earlier in zip(servers_own(chat), before, strict=True))
    embedded = http("POST", f"{gateway}/v1/embeddings", key, json={"model": "embed", "input": "Hello there"}).json()
    assert http("POST", f"{gateway}/v1/chat/completions", key, json={"model": "chat"}).status_code == 400
    local.run("restart --service rig-gateway")

    report = json.loads(local.run("usage --since 1h --recent --json").out)
    counts = report["people"]["laptop"]["models"]
    assert (counts["chat"]["requests"], counts["chat"]["errors"], counts["chat"]["uncounted"]) == (7, 1, 0)
    assert (
        counts["chat"]["prompt_tokens"] - counts["chat"]["cached_tokens"] == fresh and counts["chat"]["cached_tokens"]
    )
    assert counts["chat"]["completion_tokens"] == written
    assert counts["embed"]["prompt_tokens"] == embedded["usage"]["prompt_tokens"]
    assert report["recent"][1]["waited"] > 0.1 and report["recent"][-1]["tokens_per_second"] > 0
    assert re.search(r"laptop +127.0.0.1 +chat +local +400", local.run("usage --recent").out)
    assert re.search(rf"{time.strftime('%Y')}-\S+ +laptop +embed +1 +0 ", local.run("usage --daily --model embed").out)
    exported = http("GET", f"http://127.0.0.1:{metrics['port']}").text
    assert f'llamarig_completion_tokens_total{{person="laptop",model="chat"}} {written}\n' in exported

    log = local.rig_root / "logs/chat.log"
    eventually(lambda: all("all slots are idle" in line for line in log.read_text().splitlines()[-12:]))
    pid = local.status("chat")["pid"]
    os.kill(pid, signal.SIGSEGV)
    local.replaced(pid)
    why = local.run("why chat").out
    assert "killed by SIGSEGV" in why and "idle" not in why and re.search(r"\| 20\S+ \S+  .*stop processing", why)
    logs = local.run("logs --since 10m").out
    assert re.search(r"local rig-gateway  20\S+ \S+  laptop at 127.0.0.1: POST /v1/messages .* chat on local", logs)
    assert "model loaded" in logs and "all slots are idle" not in logs and "not known" not in logs
    assert "chat failed" in local.run("logs --watchdog").out

    eventually(lambda: local.states()["embed"] == "idle")
    timeline = local.run("history --since 10m").out
    expected = ("chat +deploy +Deploy by", "embed +swap +Loaded in", "gateway +order +Restarted", "chat +incident +The")
    assert re.search(".*".join(expected), timeline, re.S) and "Unloaded, as it was idle" in timeline


def test_a_dead_webhook_shows_and_its_alerts_come_later(local, tiny):
    local.services()["chat"] = tiny()
    assert "no webhook" in local.run("alert test", 1).err
    local.hosts["local"]["rig_alerts"] = hooks = {"webhook": f"http://127.0.0.1:{free_port()}/sesame"}
    assert "Run `deploy`" in local.run("alert test", 1).err
    local.deploy()
    said = local.run("doctor", 1).text
    assert "The webhook fails: it cannot be reached" in said
    local.crash()
    said += local.run("alert test", 1).text + local.run("logs --watchdog").text
    assert "Alerts that wait to be sent" in local.run("status").out and "sesame" not in said

    with web.inbox() as (url, received):
        hooks["webhook"] = f"{url}/hook"
        os.kill(local.watchdog(), signal.SIGKILL)
        local.deploy()
        eventually(lambda: received)
        assert "the webhook has taken the test" in local.run("alert test").out
        assert "chat failed" in received[0][1] and any("test alert" in body for _, body in received)
        assert "webhook" not in local.run("status").text + local.run("doctor", None).text
