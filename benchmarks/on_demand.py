"""What loading on demand adds to starting a server by hand, and how three models share the room of one."""

import collections
import json
import random
import statistics
import sys
import threading
import time
from itertools import pairwise

from common import entry, lab, say, timed
from harness import images, parts
from harness.project import eventually, http

SECONDS = int(sys.argv[1]) if sys.argv[1:] else 600
TURN = 30  # the default
ROUNDS = 9
QUESTION = {"prompt": "The capital of France is", "max_tokens": 4, "temperature": 0}

# It runs on the host, so that SSH is not part of the time. The server is started as a user would start it there.
BY_HAND = """
import json, subprocess, sys, time, urllib.request
start, stop, url, key, question = json.load(sys.stdin)

def load_and_ask():
    server = subprocess.Popen(start, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    request = urllib.request.Request(url, json.dumps(question).encode(), {"Authorization": "Bearer " + key})
    for _ in range(3000):
        try:
            assert b"Paris" in urllib.request.urlopen(request).read()
            return server
        except OSError:
            time.sleep(0.01)

def end(server):
    subprocess.run(stop, capture_output=True) if stop else server.terminate()
    server.wait()

began = time.perf_counter()
server = load_and_ask()
loaded = time.perf_counter()
end(server)
server = load_and_ask()
print(json.dumps([loaded - began, time.perf_counter() - loaded]))
end(server)
"""


class Bench:
    def __init__(self, project, host):
        self.project, self.host = project, host
        self.url = f"http://{host.address}:8000"
        project.hosts["h0"]["rig_gateway"] = {"port": 8000}

    def deploy(self, **services):
        self.project.hosts["h0"]["rig_services"] = services
        self.project.deploy()
        self.project.run("key revoke bench", None)
        self.key = self.project.run("key add bench").out.strip()

    def ask(self, model, **more):
        reply = http(
            "POST", f"{self.url}/v1/completions", self.key, json=QUESTION | more | {"model": model}, timeout=300
        )
        assert reply.ok and reply.json()["model"] == model, reply.text
        return reply.json()

    def wait_until_unloaded(self):
        eventually(lambda: set(self.project.states().values()) == {"idle"}, every=0.5)
        time.sleep(1 + random.random())  # so that the request meets the host's poll at any point

    def by_hand(self, name):
        """The seconds to start and ask, and to stop, start and ask."""
        state = json.loads(self.host.sh(f"cat {self.host.rig_root}/state.json"))
        spec = state["services"][name]["generations"][-1]["spec"]
        start, stop = spec["launch"]["argv"], []
        if spec["launch"]["runtime"] == "compose":
            container = self.host.sh(f"docker ps --all --quiet --filter name=-{name}$").strip()
            start, stop = ["docker", "start", container], ["docker", "stop", container]
        key = self.host.sh(f"cat {self.host.rig_root}/api-key").strip()
        job = [start, stop, f"http://127.0.0.1:{spec['port']}/v1/completions", key, QUESTION]
        self.host.sh("cat > /tmp/by_hand.py", stdin=BY_HAND)
        return json.loads(self.host.sh("python3 /tmp/by_hand.py", "rig", stdin=json.dumps(job)))


def delays(bench, runtime):
    args = {"ctx-size": 2048, "threads": 1, "ubatch-size": 16}  # the image has no library for larger batches
    more = {"runtime": runtime, "args": args} | ({"engine": {"image": images.IMAGE}} if runtime == "compose" else {})
    bench.deploy(**{name: entry(8080, load="on_demand", share="gpu", idle=2, **more) for name in ("one", "two")})
    samples = collections.defaultdict(list)
    for _ in range(ROUNDS + 1):
        bench.wait_until_unloaded()
        load, swap = bench.by_hand("one")
        bench.wait_until_unloaded()
        samples["load"].append((load, timed(lambda: bench.ask("one"))))
        samples["swap"].append((swap, timed(lambda: bench.ask("two"))))
    for what, pairs in samples.items():
        by_hand, ours = (statistics.median(each) for each in zip(*pairs[1:], strict=True))
        most = max(late - early for early, late in pairs[1:])
        say(
            f"{runtime}, {what}, s",
            f"{ours:.2f} against {by_hand:.2f} by hand: {ours - by_hand:+.2f}, at most {most:+.2f}",
        )


def crowd(bench):
    names = ("one", "two", "three")
    bench.deploy(**{name: entry(8080, load="on_demand", share="gpu") for name in names})
    answered, failures = [], []  # when, by which model, and after how long
    end = time.monotonic() + SECONDS

    def client(number):
        chance = random.Random(number)
        while (began := time.monotonic()) < end:
            try:
                model = bench.ask(names[number % 3], max_tokens=chance.randrange(4, 24))["model"]
                answered.append((time.monotonic(), model, time.monotonic() - began))
            except (AssertionError, OSError) as error:
                failures.append(error)
            time.sleep(chance.uniform(0, 1))

    clients = [threading.Thread(target=client, args=(number,)) for number in range(8)]
    for each in clients:
        each.start()
    for each in clients:
        each.join()
    swaps = [now for (_, before, _), (now, after, _) in pairwise(sorted(answered)) if before != after and now < end]
    say("answered by the right model", dict(collections.Counter(model for _, model, _ in answered)))
    say("not answered so", failures)
    say(f"swaps in {SECONDS} s, which is {SECONDS / TURN:g} turns", len(swaps))
    say("shortest time between two swaps, s", min(later - earlier for earlier, later in pairwise(swaps)))
    say("longest wait for an answer, s", max(took for *_, took in answered))


def conversation(bench):
    args = {"ctx-size": 4096, "threads": 2}
    bench.deploy(
        **{name: entry(8080, load="on_demand", share="gpu", args=args, keep_cache=True) for name in ("one", "two")}
    )
    messages = [{"role": "user", "content": (parts.REPO / "docs/glossary.md").read_text()}]
    for turn in range(1, 5):
        began = time.monotonic()
        body = {"model": "one", "messages": messages, "max_tokens": 32}
        reply = http("POST", f"{bench.url}/v1/chat/completions", bench.key, json=body).json()
        cached, whole = reply["timings"]["cache_n"], reply["usage"]["prompt_tokens"]
        say(
            f"turn {turn}",
            f"{cached} of {whole} tokens reused ({cached / whole:.1%}), {time.monotonic() - began:.2f} s",
        )
        messages += [reply["choices"][0]["message"], {"role": "user", "content": "Say more about that."}]
        bench.ask("two")


with lab(1) as (project, (host,), _):
    images.start_docker(host)
    images.push(host, 1)
    bench = Bench(project, host)
    for runtime in ("process", "systemd", "compose"):
        delays(bench, runtime)
    conversation(bench)
    crowd(bench)
