"""The watchdog with its default settings: what it costs beside two models at work, and how long a hang lasts."""

import contextlib
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import requests

from common import entry, lab, say
from harness import faults, parts
from harness.project import eventually, http
from llamarig.agent.system.processes import Process

PORTS = (8080, 8081)
SECONDS = 120


def answers(port, tokens):
    body = {"prompt": "Once upon a time", "max_tokens": tokens, "stream": True, "ignore_eos": True}
    with contextlib.suppress(requests.RequestException):
        return "[DONE]" in http("POST", f"http://{box.address}:{port}/v1/completions", json=body, timeout=6).text
    return False


def client(port):
    for _ in range(SECONDS):
        if done.wait(2):
            return
        answers(port, 24)


def servers(port):
    return box.processes(rf"^\S+llama-server .*--port {port}")


def hang(port):
    """Stops the main thread, under which /health still answers. Returns the seconds until the next answer."""
    (pid,), began = servers(port), time.monotonic()
    with parts.running(sys.executable, faults.__file__, "hang", pid):
        eventually(lambda: pid not in servers(port) and answers(port, 1), SECONDS)
    return time.monotonic() - began


done = threading.Event()
with lab(1) as (project, (box,), _), ThreadPoolExecutor(len(PORTS)) as pool:
    project.hosts["h0"]["rig_api_key"] = False
    project.services().update({f"m{port}": entry(port) for port in PORTS})
    project.run("deploy --host h0")
    watchdog = Process.find(box.processes("agent/current watchdog")[0])
    try:
        clients = [pool.submit(client, port) for port in PORTS]
        time.sleep(10)
        began, cpu_before = time.monotonic(), watchdog.cpu_seconds()
        say("a hang, until the next answer, s", hang(PORTS[0]))
        time.sleep(max(0, began + SECONDS - time.monotonic()))
        say("watchdog, % of a core", 100 * (watchdog.cpu_seconds() - cpu_before) / (time.monotonic() - began))
    finally:
        done.set()
for each in clients:
    each.result()
