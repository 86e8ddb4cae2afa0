"""How long a service is away during an update and a rollback, beside stopping and starting it by hand."""

import shlex
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import requests

from common import entry, lab, say, timed
from harness import forks, machines, parts
from harness.project import http

# The least that anything could take: TERM, wait for the exit, and start the same command.
BY_HAND = (
    "pid=$(pgrep llama-server); kill $pid; while [ -e /proc/$pid/fd/0 ]; do sleep 0.002; done; "
    "setsid {} >/dev/null 2>&1 &"
)


def is_up(url):
    try:
        return http("GET", f"{url}/health", timeout=1).ok
    except requests.RequestException:
        return False


def away(url, action):
    """Seconds from the last good answer before the gap to the first one after it."""
    with ThreadPoolExecutor(1) as pool:
        acting, last_up, was_down = pool.submit(action), time.monotonic(), False
        for _ in range(15_000):
            if not is_up(url):
                was_down = True
            elif was_down:
                break
            else:
                last_up = time.monotonic()
            time.sleep(0.02)
        gap = time.monotonic() - last_up
        acting.result()
    return gap


with lab(1) as (project, (box,), network):
    fork, url = forks.Fork(project.root / "fork", machines.inside(parts.server())), f"http://{box.address}:8080"
    with forks.served(fork.folder, network.address) as fork.url:
        project.services()["chat"] = entry(
            8080, engine=fork.engine(), args={"ctx-size": 512}, gate={"max_slowdown": 0.9}
        )
        project.run("deploy --host h0")
        updates, rollbacks, loads = [], [], []
        for number in range(3):
            fork.commit(f"Commit {number}")
            updates.append(away(url, lambda: project.run("rebuild --host h0")))
            rollbacks.append(timed(lambda: project.run("rollback --host h0")))
            loads.append(project.report("history")["services"]["chat"]["generations"][0]["figures"]["load_seconds"])
        command = shlex.join(project.report("plan")["services"]["chat"]["argv"])
    project.run("stop --host h0")
    box.sh(f"setsid {command} >/dev/null 2>&1 & sleep 4")
    by_hand = [away(url, lambda: (time.sleep(1), box.sh(BY_HAND.format(command)))) for _ in range(3)]
    update, floor, rollback, load = map(statistics.median, (updates, by_hand, rollbacks, loads))
    say("away during a rebuild, and by hand, s", (round(update, 2), round(floor, 2)))
    say("llamarig's own share, s", update - floor)
    say("the whole rollback, and the load in it, s", (round(rollback, 2), round(load, 2)))
