"""The gateway's delay, and what it does with crowds, in front of a server that answers at once."""

import asyncio
import contextlib
import http.client
import json
import os
import resource
import statistics
import tempfile
import time
from pathlib import Path

from common import say
from harness import haproxies, parts, scripted_gateway
from harness.scripted_gateway import CHAT, SERVER_KEY

# Source code has more quotes than prose, and each costs the search for `model`, which comes last.
CODE = (parts.REPO / "src/llamarig/agent/watchdog/monitor.py").read_text()


@contextlib.contextmanager
def fresh_gateway():
    with tempfile.TemporaryDirectory() as folder:
        program = haproxies.install(haproxies.DEBIAN, Path(folder, "bin"))
        os.environ["PATH"] = f"{program.parent}:{os.environ['PATH']}"
        with scripted_gateway.Gateway(Path(folder, "rig"), program) as gateway:
            server = gateway.serve(slots=4)
            assert gateway.ask().ok
            yield gateway, server


def seconds_for(port, key, body):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=10)) as connection:
        began = time.perf_counter()
        connection.request("POST", CHAT, body, {"Authorization": f"Bearer {key}"})
        assert b"chat" in connection.getresponse().read()
        return time.perf_counter() - began


async def ask(port, person, body):
    began = time.monotonic()
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(
        f"POST {CHAT} HTTP/1.1\r\nHost: lab\r\nx-api-key: {person}\r\nContent-Length: {len(body)}\r\n\r\n".encode()
    )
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


_, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

with fresh_gateway() as (gateway, server):
    say("HAProxy when idle, MiB", gateway.worker_mib())
    for size in (0, 400_000):
        body = json.dumps({"messages": [{"role": "user", "content": (CODE * 30)[:size]}], "model": "chat"}).encode()
        added = [
            seconds_for(gateway.port, "ann", body) - seconds_for(server.port, SERVER_KEY, body) for _ in range(400)
        ]
        low, median, high = (round(1000 * each, 2) for each in statistics.quantiles(added))
        say(f"added to a request of {len(body)} bytes, ms", f"{median} (quartiles {low} and {high})")

with fresh_gateway() as (gateway, server):
    say("1,000 requests at once", asyncio.run(crowd(gateway, server, 1000)))
    say("HAProxy's peak, MiB", gateway.worker_mib())

with fresh_gateway() as (gateway, server):
    say("40 requests of 30 MB at once", asyncio.run(crowd(gateway, server, 40, 30_000_000, held_for=10)))
    say("HAProxy's peak, MiB", gateway.worker_mib())

with fresh_gateway() as (gateway, server):
    for _ in range(5000):
        gateway.connect().sendall(b"GET / HTTP/1.1\r\nX-Long: " + b"x" * 15_000)
    say(
        "a request behind 5,000 keyless connections with unfinished headers, s", seconds_for(gateway.port, "ann", b"{}")
    )
    say("HAProxy's peak, MiB", gateway.worker_mib())
