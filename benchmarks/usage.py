"""Whether the gateway's counts are exact, what they cost, and how quick `usage` and the page are with a million."""

import collections
import json
import random
import re
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from playwright.sync_api import expect

from common import say, side_by_side, timed
from harness import browser, parts, past_usage
from harness.project import ENDLESS, WORDY, Project, free_port, http, service, url
from llamarig.common import times
from llamarig.protocol.names import GATEWAY_FOLDER, USAGE_DATABASE

REQUESTS, STORED = 1000, 1_000_000
ROUNDS, TOKENS = 30, 100


def mixed_request(chance):
    text = " ".join(chance.choices(["tell", "me", "about", "Paris", "the", "sea"], k=chance.randint(1, 12)))
    messages, limit = [{"role": "user", "content": text}], chance.randint(1, 6)
    chat = {"model": "chat", "stream": chance.random() < 0.5}
    return chance.choice(
        [
            ("/v1/chat/completions", chat | {"messages": messages, "max_tokens": limit}),
            ("/v1/responses", chat | {"input": text, "max_output_tokens": limit}),
            ("/v1/messages", chat | {"messages": messages, "max_tokens": limit}),
            ("/v1/embeddings", {"model": "embed", "input": text}),
        ]
    )


def servers_own(entry):
    text = http("GET", f"{url(entry)}/metrics").text
    names = ("prompt_tokens", "tokens_predicted")
    return collections.Counter(
        {name: int(re.search(rf"^llamacpp:{name}_total (\d+)", text, re.M)[1]) for name in names}
    )


def exactness(project, gateway, keys):
    chance = random.Random(1)
    asked = [(chance.choice(keys), *mixed_request(chance)) for _ in range(REQUESTS)]
    before = servers_own(project.services()["chat"])
    with ThreadPoolExecutor(6) as pool:
        replies = [pool.submit(http, "POST", gateway + path, key, json=body) for key, path, body in asked]
        replies[REQUESTS // 3].result()
        project.run("restart --service rig-gateway")  # a second process takes over, as in an upgrade
        assert not replies[-1].done()
    assert all(reply.result().ok for reply in replies)
    own = servers_own(project.services()["chat"]) - before
    embeddings = [reply.result() for reply, (_, path, _) in zip(replies, asked, strict=True) if "embed" in path]
    own["embedded"] = sum(each.json()["usage"]["prompt_tokens"] for each in embeddings)
    people = json.loads(project.run("usage --json").out)["people"].values()

    def counted(name, *models):
        return sum(person["models"][model][name] for person in people for model in models)

    say("requests, counted and sent", (counted("requests", "chat", "embed"), REQUESTS))
    fresh = counted("prompt_tokens", "chat") - counted("cached_tokens", "chat")
    say("fresh prompt tokens, counted and by the server's /metrics", (fresh, own["prompt_tokens"]))
    say("completion tokens, likewise", (counted("completion_tokens", "chat"), own["tokens_predicted"]))
    say("embedded tokens, counted and by the answers", (counted("prompt_tokens", "embed"), own["embedded"]))


def cost(project, gateway, key):
    """The same stream through the gateway and from the server's own port, in turns."""
    body = {"model": "chat", "prompt": "Once", "max_tokens": TOKENS, "stream": True, "temperature": 0, **ENDLESS}

    def seconds(address):
        return timed(lambda: http("POST", f"{address}/v1/completions", key, json=body).raise_for_status())

    pairs = [(seconds(url(project.services()["chat"])), seconds(gateway)) for _ in range(ROUNDS)]
    say("tokens/s directly", TOKENS / statistics.median(direct for direct, _ in pairs))
    ratios = [direct / through for direct, through in pairs]
    say("tokens/s through the gateway over that: quartiles", [round(each, 4) for each in statistics.quantiles(ratios)])


def when_full(project, gateway, keys):
    chance = random.Random(2)
    ages = sorted((chance.uniform(0, 89 * times.DAY) for _ in range(STORED)), reverse=True)
    people, models = ["laptop", *(f"person{n}" for n in range(9))], [f"model{n}" for n in range(5)]
    past_usage.write(
        project.rig_root, ((age, chance.choice(people), chance.choice(models), "local", 900, 90) for age in ages)
    )
    say("the database, MiB", (project.rig_root / GATEWAY_FOLDER / USAGE_DATABASE).stat().st_size >> 20)
    lines = (
        "key list",
        "usage",
        "usage --since 7d",
        "usage --daily",
        "usage --recent",
        "usage --recent --model nothing",
    )
    for line, took in side_by_side({line: lambda line=line: project.run(line) for line in lines}, 5).items():
        say(f"{line}, s", took)

    link = project.report("page")["link"]
    with browser.chromium() as chromium:
        for whose, address in {"an admin": link, "one person": f"{gateway}/ui/#key={keys[0]}"}.items():
            page = browser.open_page(chromium, address)
            expect(page.locator(".plot")).to_be_visible()

            def load(page=page):
                page.reload()
                page.wait_for_function(
                    "() => document.querySelector('.plot') && document.querySelector('#requests td')"
                )

            say(
                f"the page of {whose}, from a reload until its plot and requests are drawn, s",
                side_by_side({0: load}, 5)[0],
            )
    key = link.partition("key=")[2]
    took = side_by_side({0: lambda: http("GET", f"{gateway}/ui/api/usage?days=90", key).raise_for_status()}, 5)
    say("the data for a plot of 90 days, s", took[0])


with tempfile.TemporaryDirectory() as temporary:
    folder = Path(temporary)
    project = Project(folder / "project")
    project.rig_root = folder / "rig"
    project.env |= parts.offline_pip()
    front = {"port": free_port()}
    project.hosts["local"] = {"ansible_connection": "local", "rig_runtime": "process", "rig_root": project.rig_root}
    project.hosts["local"]["rig_gateway"] = front
    never_asked = {"health": {"check_every": 10**6}}  # the watchdog's question would count in /metrics
    for name, args in {"chat": WORDY | {"metrics": True}, "embed": {"embeddings": True, "pooling": "mean"}}.items():
        project.services()[name] = service(parts.server(), parts.model(), args=args) | never_asked
    try:
        project.deploy()
        keys = [project.run(f"key add {person}").out.strip() for person in ("laptop", "phone")]
        exactness(project, url(front), keys)
        cost(project, url(front), keys[0])
        when_full(project, url(front), keys)
    finally:
        project.run("destroy --host local --yes")
