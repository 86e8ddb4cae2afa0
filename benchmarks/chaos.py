"""Eight streaming clients of a gateway on two hosts, for ten minutes of 100 random faults and changes.

Faults strike while tasks run. The seed fixes the events, though not how they fall together.
"""

import collections
import contextlib
import http.client
import json
import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from common import entry, lab, say
from harness.project import finish

SECONDS = 600
TASKS, FAULTS = 55, 45
SEED = int(os.environ.get("SEED", "1"))
HANGS_AFTER = 150  # longer than the gateway's `wait`
ALTERNATIVES = ("first", "second")
MODELS = ("chat",) * 4 + ALTERNATIVES * 2  # one for each client
HEALTH = {"interval": 0.5, "hang_after": 6, "drain": 15, "load_timeout": 30}
GATE = {"timeout": 30}  # with load_timeout, how long a server that is frozen in its gate holds up its host
ASK = [{"role": "user", "content": "What is the capital of France?"}]


@dataclass
class Request:
    model: str
    began: float
    ended: float = 0
    outcome: str = ""


@dataclass
class Death:
    model: str
    at: float
    takes_requests_for: float  # a frozen server does, until the watchdog kills it


def outcome_of(key, model):
    body = {"model": model, "messages": ASK, "max_tokens": 10, "temperature": 0, "stream": True}
    with contextlib.closing(http.client.HTTPConnection(hosts["h0"].address, 8000, timeout=HANGS_AFTER)) as connection:
        try:
            connection.request("POST", "/v1/chat/completions", json.dumps(body), {"Authorization": f"Bearer {key}"})
            response = connection.getresponse()
            text = response.read().decode()
        except TimeoutError:
            return "hung"
        except (OSError, http.client.HTTPException):
            return "cut"
    if response.status != 200:
        return "stopped" if "is stopped" in text else f"HTTP {response.status}"
    chunks = [json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: {")]
    if "[DONE]" not in text:
        return "cut"
    if {chunk["model"] for chunk in chunks} != {model}:
        return "wrong model"
    said = "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks)
    return "answered" if "Paris" in said else "garbage"


def client(key, model):
    seen = []
    while not done.wait(0.5):
        request = Request(model, time.monotonic())
        request.outcome = outcome_of(key, model)
        request.ended = time.monotonic()
        seen.append(request)
    return seen


def state_of_h1():
    return json.loads((hosts["h1"].root / hosts["h1"].rig_root.lstrip("/") / "state.json").read_text())


def note_who_runs():
    """When each alternative was the one that ran, with no activation under way."""
    while not done.wait(0.05):
        state = state_of_h1()
        if not state["trial"]:
            running.extend((name, time.monotonic()) for name in ALTERNATIVES if not state["services"][name]["stopped"])


def run_task(line, rng):
    """Two in five lose their controller on the way."""
    fate = rng.choice(["ends", "ends", "ends", "killed", "frozen"])
    events[f"controller {fate}"] += fate != "ends"
    controller = project.start(line)
    if fate != "ends":
        time.sleep(rng.uniform(0.5, 5))
        controller.send_signal(signal.SIGKILL if fate == "killed" else signal.SIGSTOP)
        time.sleep(4)
        controller.kill()
    finish(controller, timeout=300)


def deploy(rng, garbage=False):
    host, name = rng.choice([("h0", "chat"), ("h1", "chat"), ("h1", rng.choice(ALTERNATIVES))])
    args = project.services(host)[name]["args"]
    args["top-k"] = rng.randrange(5, 500)
    if garbage:
        args["rope-freq-base"] = 1
    run_task(f"deploy --host {host} --service {name}", rng)
    args.pop("rope-freq-base", None)


def switch(rng):
    stopped = [name for name in ALTERNATIVES if state_of_h1()["services"][name]["stopped"]]
    run_task(f"switch --host h1 --to {stopped[0]}", rng)


def change_a_key(rng):
    run_task(rng.choice(["key add guest", "key revoke guest", "key limit person0 --requests 4"]), rng)


def change_the_gateway(rng):
    project.hosts["h0"]["rig_gateway"]["wait"] = rng.randrange(100, 130)
    run_task("deploy --host h0 --service rig-gateway", rng)


def strike_a_server(rng, how):
    host, name = rng.choice([("h0", "chat"), ("h1", "chat"), ("h1", "first|second")])
    for model in name.split("|"):
        for pid in hosts[host].processes(f"llama-server .*--alias {model} "):
            deaths.append(Death(model, time.monotonic(), 30 if how == signal.SIGSTOP else 0.1))
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, how)


def kill_a_watchdog(rng):
    for pid in hosts[rng.choice(["h0", "h1"])].processes("agent/current watchdog"):
        os.kill(pid, signal.SIGKILL)


def play(count, kinds, rng):
    for at in range(count):
        time.sleep(max(0, began + (at + rng.random()) * SECONDS / count - time.monotonic()))
        kind = rng.choice(list(kinds))
        events[kind] += 1
        kinds[kind](rng)


def died_with_its_server(request):
    return any(
        death.model == request.model
        and request.began <= death.at + death.takes_requests_for
        and death.at <= request.ended
        for death in deaths
    )


def was_running(request):
    """From a second before until a second after."""
    around = [name for name, at in running if request.began - 1 <= at <= request.ended + 1]
    return request.model == "chat" or (set(around) == {request.model} and len(around) >= 30)


TASK_KINDS = {
    "deploy": deploy,
    "deploy of garbage": lambda rng: deploy(rng, garbage=True),
    "switch": switch,
    "key change": change_a_key,
    "settings": change_the_gateway,
}
FAULT_KINDS = {
    "server killed": lambda rng: strike_a_server(rng, signal.SIGKILL),
    "server frozen": lambda rng: strike_a_server(rng, signal.SIGSTOP),
    "watchdog killed": kill_a_watchdog,
}

with lab(2) as (project, machines, _):
    hosts = dict(zip(project.hosts, machines, strict=True))

    def served(port, **more):
        return entry(port, health=HEALTH, gate=GATE, args={"ctx-size": 512, "threads": 1, "parallel": 1}, **more)

    project.hosts["h0"] |= {"rig_gateway": {"port": 8000}, "rig_services": {"chat": served(8080)}}
    project.services("h1").update(chat=served(8080), **{name: served(8081, share="gpu") for name in ALTERNATIVES})
    project.run("deploy --host all")
    keys = [project.run(f"key add person{at}").out.strip() for at in range(len(MODELS))]

    events, deaths, running, done = collections.Counter(), [], [], threading.Event()
    began = time.monotonic()
    with ThreadPoolExecutor(len(MODELS) + 3) as pool:
        clients = [pool.submit(client, key, model) for key, model in zip(keys, MODELS, strict=True)]
        noting = pool.submit(note_who_runs)
        try:
            lanes = [
                pool.submit(play, TASKS, TASK_KINDS, random.Random(SEED)),
                pool.submit(play, FAULTS, FAULT_KINDS, random.Random(-SEED - 1000)),
            ]
            for lane in lanes:
                lane.result()
            time.sleep(15)
        finally:
            done.set()
    noting.result()
    requests = [request for each in clients for request in each.result()]

    say("seconds", round(time.monotonic() - began))
    say("events", {kind: count for kind, count in sorted(events.items()) if count})
    say("requests", dict(collections.Counter(request.outcome for request in requests)))
    say("longest request, s", round(max(request.ended - request.began for request in requests), 1))
    lost = [each for each in requests if each.outcome in ("cut", "HTTP 502") and died_with_its_server(each)]
    say("failed with a server that died", f"{len(lost)}, for {len(deaths)} deaths")
    right = [each for each in requests if each.outcome == "stopped" and not was_running(each)]
    wrong = [each for each in requests if each.outcome != "answered" and each not in lost and each not in right]
    say("failed otherwise", len(wrong))
    for each in wrong[:20]:
        say(f"  {each.model} from {each.began - began:.2f} to {each.ended - began:.2f} s", each.outcome)
