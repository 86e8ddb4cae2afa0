"""The gateway's delay and memory, and what eight streaming clients see when replicas come and go."""

import contextlib
import http.client
import json
import os
import re
import signal
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from common import entry, lab, say
from harness import forks, machines, parts
from llamarig.common import files


def connect(port):
    return http.client.HTTPConnection(a.address, port, timeout=120)


def send(connection, key, tokens=1, padding=0):
    body = {
        "prompt": "Once upon a time",
        "max_tokens": tokens,
        "stream": True,
        "ignore_eos": True,
        "user": "x" * padding,
        "model": "chat",
    }
    connection.request(
        "POST",
        "/v1/completions",
        json.dumps(body).encode(),
        {"Authorization": f"Bearer {key}", "Content-Type": "application/json"},
    )


def first_token(port, key, padding):
    with contextlib.closing(connect(port)) as connection:
        began = time.perf_counter()
        send(connection, key, padding=padding)
        response = connection.getresponse()
        assert response.readline().startswith(b"data:")
        took = time.perf_counter() - began
        response.read()
        return took


def client(key, done):
    """When each request began, when its answer did, and whether it came whole."""
    seen = []
    while not done.wait(0.5) and len(seen) < 5000:
        began, answered, whole = time.monotonic(), None, False
        with contextlib.suppress(OSError, http.client.HTTPException), contextlib.closing(connect(8000)) as connection:
            send(connection, key, 12)
            response, answered = connection.getresponse(), time.monotonic()
            whole = b"[DONE]" in response.read()
        seen.append((began, answered, whole))
    return seen


def under_load(action):
    done = threading.Event()
    with ThreadPoolExecutor(8) as pool:
        clients = [pool.submit(client, key, done) for key in keys]
        try:
            time.sleep(3)
            result = action()
            time.sleep(8)
        finally:
            done.set()
    return [request for each in clients for request in each.result()], result


def haproxy_mib():
    sizes = [
        re.search(r"^Pss: +(\d+)", files.read(f"/proc/{pid}/smaps_rollup"), re.MULTILINE)
        for pid in a.processes("^/usr/sbin/haproxy")
    ]
    return sum(int(size[1]) for size in sizes) // 1024


with lab(2) as (project, (a, b), network):
    fork = forks.Fork(project.root / "fork", machines.inside(parts.server()))
    with forks.served(fork.folder, network.address) as fork.url:
        chat = entry(8080, engine=fork.engine(), gate={"kind": "completion", "max_slowdown": 0.9})
        project.hosts["h0"] |= {"rig_gateway": {"port": 8000}, "rig_services": {"chat": chat}}
        project.run("deploy --host h0")
        keys, own_key = [project.run(f"key add person{at}").out.strip() for at in range(8)], a.api_key()
        for padding in (0, 400_000):
            added = [first_token(8000, keys[0], padding) - first_token(8080, own_key, padding) for _ in range(400)]
            low, median, high = (round(1000 * each, 2) for each in statistics.quantiles(added))
            say(f"added to the first token at {padding} bytes, ms", f"{median} (quartiles {low} and {high})")

        say("HAProxy when idle, MiB", haproxy_mib())
        for padding in (0, 400_000):
            with contextlib.ExitStack() as stack:
                for _ in range(64):
                    send(stack.enter_context(contextlib.closing(connect(8000))), keys[0], 400, padding)
                time.sleep(3)
                say(f"HAProxy with 64 open requests of {padding} bytes, MiB", haproxy_mib())
            time.sleep(3)

        project.services("h1")["chat"] = chat
        project.run("deploy --host all")
        fork.commit("Next")
        seen, _ = under_load(lambda: project.run("rebuild --host all"))
        say("failed during a rolling rebuild", f"{sum(not whole for *_, whole in seen)} of {len(seen)}")

    seen, killed = under_load(
        lambda: os.kill(b.processes("llama-server --model")[0], signal.SIGKILL) or time.monotonic()
    )
    failed = [answered for _, answered, whole in seen if not whole]
    say("failed after a replica was killed", f"{len(failed)} of {len(seen)}")
    say(
        "of those, streaming when it was killed",
        sum(bool(answered and answered <= killed + 0.05) for answered in failed),
    )
