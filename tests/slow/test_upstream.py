"""The newest llama.cpp that can be had, which `parts.NEWEST_SOURCE` names, through all that depends on its ways."""

import sys

import pytest

from harness import faults, parts
from harness.project import ENDLESS, LENIENT, answers, eventually, http, url

pytestmark = pytest.mark.slow

HOUR = 3600


def test_a_lab_moves_to_it_and_all_still_works(local, tiny, front, tmp_path):
    def ask(model, prompt, **more):
        body = {"model": model, "prompt": prompt, "max_tokens": 1} | more
        return http("POST", f"{address}/v1/completions", key, json=body, timeout=300).json()

    fork = tmp_path / "fork"
    parts.run("git", "clone", parts.source(), fork)
    cmake = {name: value for name, value in parts.QUICK_BUILD.items() if not name.endswith("_UI")}
    engine = {"base": "llama.cpp", "git": fork, "ref": "main", "cmake": cmake}
    on_demand = {"load": "on_demand", "share": "memory"}
    args = {"ctx-size": 1024, "no-mmap": True, "cors-origins": "https://example.com"}
    chat = local.services()["chat"] = tiny(engine=engine, args=args, gate=dict(LENIENT), keep_cache=True, **on_demand)
    chat["health"]["hang_after"] = 20  # it is not optimised
    local.services()["other"] = tiny(gate={"kind": "health"}, **on_demand)
    local.run("provision")
    (parts.CACHE / "ccache").mkdir(exist_ok=True)
    (local.rig_root / "cache/ccache").symlink_to(parts.CACHE / "ccache")
    assert "web page" not in local.run("deploy --prepare", timeout=HOUR).err
    address, key = front()
    assert answers(address, key, "chat")

    parts.git(fork, "fetch", parts.source(parts.NEWEST_SOURCE))
    parts.git(fork, "read-tree", "--reset", "-u", "FETCH_HEAD")
    parts.git(fork, "commit", "--message", "Move to the newest")
    assert "web page" not in local.run("rebuild", timeout=HOUR).err
    assert parts.git(fork, "rev-parse", "HEAD")[:10] in local.status("chat")["build"]
    assert "changed=0" in local.deploy().out and answers(address, key, "chat")
    assert "<html" in http("GET", url(chat)).text
    assert local.report("fit")["services"]["chat"]["fits"]

    conversation = "Tell me about the sea. " * 20
    ask("chat", conversation)
    ask("other", "Hello")
    assert local.states()["chat"] == "idle"
    timings = ask("chat", f"{conversation}And the sky?")["timings"]
    assert timings["cache_n"] > 10 * timings["prompt_n"]

    pid = local.status("chat")["pid"]
    with parts.running(sys.executable, faults.__file__, "hang", pid):
        ask("chat", "Once upon a time", max_tokens=200, **ENDLESS)
        eventually(lambda: answers(address, key, "chat"), 120)
    assert local.status("chat")["pid"] != pid and local.incidents("chat")[0]["kind"] == "hang"
