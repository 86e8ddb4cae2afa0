"""The gateway's delay beside LiteLLM's proxy, its cost for a stream, and what it does with crowds and a fault."""

import asyncio
import contextlib
import http.client
import itertools
import json
import os
import resource
import signal
import statistics
import tempfile
import threading
import time
from pathlib import Path

import yaml

from common import is_up, say, timed, tool
from harness import parts, scripted_gateway
from harness.project import Project, eventually, free_port, url
from harness.scripted_gateway import CHAT, SERVER_KEY

# Source code has more quotes than prose, and the model comes last.
CODE = (parts.REPO / "src/llamarig/agent/watchdog/checker.py").read_text()
LITELLM = "litellm[proxy]==1.108.36"
STREAMS, EVENTS_PER_SECOND, STREAM_SECONDS = 8, 5000, 6


@contextlib.contextmanager
def fresh_gateway(slots=4):
    """Its host reports, as every host does that can reach it."""
    with tempfile.TemporaryDirectory() as folder, scripted_gateway.Gateway(Path(folder, "rig")) as gateway:
        server, done = gateway.serve(slots=slots, reports=True), threading.Event()

        def report():
            while not done.wait(1):
                gateway.report(f"chat healthy {slots} 512")

        gateway.report(f"chat healthy {slots} 512")
        reporter = threading.Thread(target=report)
        reporter.start()
        try:
            assert gateway.ask().ok
            yield gateway, server
        finally:
            done.set()
            reporter.join()


@contextlib.contextmanager
def litellm(server):
    """Yields the port of its proxy, with one key and no database, in front of that server."""
    route = {"model": "openai/chat", "api_base": f"http://127.0.0.1:{server.port}/v1", "api_key": SERVER_KEY}
    port, program = free_port(), [tool(LITELLM), "-c", "from litellm import run_server; run_server()"]
    env = {"LITELLM_MASTER_KEY": "sk-ann", "LITELLM_LOCAL_MODEL_COST_MAP": "True", "NO_PROXY": "*"}
    with tempfile.NamedTemporaryFile("w", suffix=".yml") as config:
        yaml.safe_dump({"model_list": [{"model_name": "chat", "litellm_params": route}]}, config)
        config.flush()
        with parts.running(*program, "--config", config.name, "--host", "127.0.0.1", "--port", port, env=env):
            eventually(lambda: _answers(port), 120, every=1)
            yield port


def _answers(port):
    with contextlib.suppress(OSError):
        return seconds_for(port, "sk-ann", b'{"model": "chat", "messages": []}')
    return False


def seconds_for(port, key, body):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        began = time.perf_counter()
        connection.request("POST", CHAT, body, {"Authorization": f"Bearer {key}", "Content-Type": "application/json"})
        answer = connection.getresponse()
        assert answer.read() and answer.status == 200, answer.status
        return time.perf_counter() - began


def delays(server, proxies):
    """`proxies` has the port and the key of each. They take turns, and each request has a connection of its own."""
    for size, pause in itertools.product((0, 400_000), (0, 0.01)):  # in a pause, the processor falls asleep
        body = json.dumps({"messages": [{"role": "user", "content": (CODE * 50)[:size]}], "model": "chat"}).encode()
        added = {name: [] for name in proxies}
        for _, (name, proxy) in itertools.product(range(20), proxies.items()):
            time.sleep(0.2)  # for what the last one does after its answers
            for _ in range(20):
                time.sleep(pause)
                added[name].append(-seconds_for(server.port, SERVER_KEY, body) + seconds_for(*proxy, body))
        for name, samples in added.items():
            low, median, high = (round(1000 * each, 2) for each in statistics.quantiles(samples))
            say(f"{name} adds to {len(body)} bytes, {pause} s apart, ms", f"{median} (quartiles {low} and {high})")


async def ask(port, person, body):
    """Returns the status, and the seconds until the answer's end."""
    began = time.monotonic()
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    head = f"POST {CHAT} HTTP/1.1\r\nHost: lab\r\nx-api-key: {person}\r\nContent-Length: {len(body)}\r\n\r\n"
    writer.write(head.encode())
    writer.write(body)
    status = (await asyncio.wait_for(reader.readline(), 120)).split()[1].decode()
    writer.close()
    return status, time.monotonic() - began


async def crowd(gateway, server, count, padding=0, held_for=3):
    """The server holds every request at first, so that the queue fills."""
    body = json.dumps({"hold": True, "pad": "x" * padding, "model": "chat"}).encode()
    asyncio.get_running_loop().call_later(held_for, server.release, count)
    answers = await asyncio.gather(*(ask(gateway.port, ("ann", "bob")[at % 2], body) for at in range(count)))
    by_status = {status: [took for other, took in answers if other == status] for status, _ in answers}
    return ", ".join(f"{len(took)} got {status} within {max(took):.2f} s" for status, took in sorted(by_status.items()))


def streaming(port, process):
    """Returns the events a second that were relayed, and the share of a core that it took."""
    delta = {"choices": [{"finish_reason": None, "index": 0, "delta": {"content": " word"}}], "id": "x" * 150}
    count = EVENTS_PER_SECOND * STREAM_SECONDS // STREAMS
    pieces = [f"data: {json.dumps(delta)}\n\n"] * count
    body = json.dumps({"pieces": pieces, "every": STREAM_SECONDS / count, "model": "chat", "stream": True})
    clients = [threading.Thread(target=seconds_for, args=(port, "ann", body)) for _ in range(STREAMS)]
    before = process.cpu_seconds()
    seconds = timed(
        lambda: [act(client) for act in (threading.Thread.start, threading.Thread.join) for client in clients]
    )
    share = (process.cpu_seconds() - before) / seconds
    return f"{STREAMS * count / seconds:.0f} events a second on {share:.2f} of a core"


def stall(port):
    """Returns the longest that a health check takes while a body of 30 MiB of small strings is read."""
    body = json.dumps({"model": "nope", "x": ["ab"] * 5_200_000}).encode()
    upload = threading.Thread(target=asyncio.run, args=(ask(port, "ann", body),))
    upload.start()
    return max(timed(lambda: is_up(f"http://127.0.0.1:{port}")) for _ in iter(upload.is_alive, False))


def recovery():
    """Through a real deploy, with its watchdog."""
    with tempfile.TemporaryDirectory() as folder:
        project, front = Project(Path(folder, "project")), {"port": free_port()}
        project.env |= parts.offline_pip()
        host = {"ansible_connection": "local", "rig_runtime": "process", "rig_root": f"{folder}/rig"}
        project.hosts["local"] = host | {"rig_gateway": front}
        try:
            project.deploy()
            time.sleep(15)
            say("a deployed gateway when idle, MiB", project.status("rig-gateway")["memory_mib"])
            for how in (signal.SIGKILL, signal.SIGSTOP) * 3:
                os.kill(project.status("rig-gateway")["pid"], how)
                say(f"it answers again after {how.name}, s", timed(lambda: eventually(lambda: is_up(url(front)), 90)))
                time.sleep(15)  # until it counts as recovered
        finally:
            project.run("destroy --host local --yes")


def main():
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with fresh_gateway() as (gateway, server), litellm(server) as port:
        delays(server, {"the gateway": (gateway.port, "ann"), "LiteLLM": (port, "sk-ann")})
    with fresh_gateway(STREAMS) as (gateway, server):
        say(f"{STREAMS} streams", streaming(gateway.port, gateway.process))
        say("the longest health check beside a body of 30 MiB, s", stall(gateway.port))
    with fresh_gateway() as (gateway, server):
        say("1,000 requests at once", asyncio.run(crowd(gateway, server, 1000)))
        say("its peak, MiB", gateway.peak_mib())
    with fresh_gateway() as (gateway, server):
        say("40 requests of 30 MB at once", asyncio.run(crowd(gateway, server, 40, 30_000_000, held_for=10)))
        say("its peak, MiB", gateway.peak_mib())
    with fresh_gateway() as (gateway, server):
        for _ in range(5000):
            gateway.connect().sendall(b"GET / HTTP/1.1\r\nX-Long: " + b"x" * 15_000)
        say(
            "a request behind 5,000 keyless connections with unfinished headers, s",
            seconds_for(gateway.port, "ann", b"{}"),
        )
        say("its peak, MiB", gateway.peak_mib())
    recovery()


if __name__ == "__main__":
    main()
