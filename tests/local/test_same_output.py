"""An update must compute what the old build did, as fast, and its clients must not pay for finding that out."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import ggufs, parts
from harness.forks import skewed
from harness.project import ENDLESS, answers, eventually, finish, http, url
from llamarig.agent.activation.gate import workloads

PLAIN = {"kind": "completion", "max_slowdown": 0.9}  # fewer questions, and no verdict on a busy machine's speed


@pytest.fixture
def chat(local, tiny, fork):
    local.services()["chat"] = entry = tiny(engine=fork.engine(), gate=dict(PLAIN))
    return entry


def rows(report):
    (table,) = report["tables"]
    return {name: (old, new) for name, old, new in table["rows"]}


def test_a_build_that_still_names_paris_is_rejected_for_its_numbers_and_can_be_accepted(local, fork, chat, tiny):
    chat["args"] |= {"ctx-size": 1024, "parallel": 2}
    local.services()["next"] = tiny(engine=fork.engine(), gate=PLAIN)
    local.deploy()
    pid, bad = local.status("next")["pid"], fork.commit("A new RoPE kernel", skewed(20000))
    report = local.report("rebuild", 1)
    shown = rows(report)
    assert shown["known answer"] == ("passed", "passed") and shown["same output"][1] == "failed"
    assert all(float(shown[f"divergence {way}"][1]) > 0.02 for way in ("one by one", "in several slots"))
    assert all("-" not in shown[name] for name in ("prompt tokens/s", "tokens/s at depth", "tokens/s, 2 at once"))
    assert "less likely" in report["error"] and "`rebuild --accept`" in report["error"]
    for said in (report["ok"][0], local.run("rebuild").out):
        assert "next stays as it is, since this build failed for its output with chat" in said
    assert local.status("next")["pid"] == pid

    assert "That is accepted" in local.run("rebuild chat --accept").err
    assert local.lock()["chat"]["pins"]["engine"]["version"] == bad
    fork.commit("A badge", skewed(20000))
    assert rows(local.report("rebuild chat"))["same output as the first build"][1] == "passed"


def test_small_steps_do_not_add_up(local, fork, chat):
    chat["gate"]["max_divergence"] = 0.01
    local.deploy()
    fork.commit("A little", skewed(70000))
    local.run("rebuild")
    fork.commit("A little more", skewed(50000))
    report = local.report("rebuild", 1)
    assert rows(report)["same output"][1] == "passed" and f"the first build (git {fork.first[:10]})" in report["error"]


def test_the_users_own_cache_type_is_reported_and_a_flag_that_harms_is_refused(local, tiny):
    local.services()["chat"] = entry = tiny(gate=dict(PLAIN))
    local.deploy()
    entry["args"]["rope-freq-base"] = 20000
    assert "computes other numbers than the old build" in local.deploy("--compare", 1).err
    entry["args"] |= {"rope-freq-base": None, "cache-type-k": "q4_0", "cache-type-v": "q4_0", "flash-attn": "on"}
    shown = rows(local.report("deploy --compare"))
    assert float(shown["divergence one by one"][1]) > 0.02 and shown["divergence"][1].startswith("expected")


def test_a_change_that_reads_prompts_slowly_is_refused_though_it_generates_as_fast(local, tiny):
    local.services()["chat"] = entry = tiny(gate=PLAIN | {"max_slowdown": 0.6, "budget": 180})
    local.deploy()
    entry["args"]["ubatch-size"] = 1
    # While other tests keep the machine busy, the verdict is unclear, and the change is undone all the same.
    eventually(lambda: "% slower at reading a long prompt" in local.deploy("--compare", 1).err, 600)


def test_drafts_are_checked_and_the_report_has_what_the_old_one_failed(local, tiny):
    local.services()["chat"] = entry = tiny(gate={"max_slowdown": 0.9})
    local.deploy()
    entry["args"]["spec-type"] = "ngram-mod"
    shown = rows(local.report("deploy --compare"))
    assert shown["same answer with drafts"] == ("-", "passed") and shown["tool call"] == ("failed", "failed")


@pytest.mark.parametrize(
    ("repo", "flag", "harm"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", "embeddings", '"--pooling", "cls"'),
        (
            "cross-encoder/ms-marco-MiniLM-L6-v2",
            "reranking",
            '"--override-kv", "bert.attention.layer_norm_epsilon=float:0.0003"',
        ),
    ],
)
def test_vectors_and_scores_are_compared(local, tiny, fork, repo, flag, harm):
    entry = tiny(engine=fork.engine(), args={flag: True}, gate={"max_slowdown": 0.9, "max_divergence": 0.0015})
    local.services()["small"] = entry | {"model": ggufs.encoder(repo)}
    local.deploy()
    fork.commit("Harmless")
    shown = rows(local.report("rebuild"))
    assert float(shown["divergence in batches"][1]) < 0.001 and "-" not in shown["input tokens/s"]
    fork.commit("Not harmless", f"ADDS {harm}")
    assert "computes other numbers" in local.run("rebuild", 1).err


def test_a_server_without_probabilities_says_so(local, tiny):
    local.services()["chat"] = entry = tiny(
        engine={"path": parts.REPO / "tests/harness/no_probabilities.py"}, gate=PLAIN
    )
    entry["env"] = {"REAL_SERVER": parts.server()}
    local.deploy()
    entry["args"]["top-k"] = 7
    assert rows(local.report("deploy --compare"))["divergence"][1] == "not measured: it gives no probabilities"


def test_the_gateways_clients_are_served_or_wait_through_a_whole_update(local, fork, chat, front):
    local.hosts["local"]["rig_gateway"]["wait"] = 1
    chat["args"]["parallel"], chat["args"]["ctx-size"] = 2, 1024
    address, key = front()
    fork.commit("Quicker kernels")
    ended, replies = threading.Event(), []

    def ask():
        for _ in range(1000):
            if not ended.wait(0.5):
                body = {"model": "chat", "prompt": "Once", "max_tokens": 1}
                replies.append((http("POST", f"{address}/v1/completions", key, json=body, timeout=300), phase))

    phase, rebuild = "", local.start("rebuild --force")
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(ask)
        for phase in rebuild.stdout:  # noqa: B007
            pass
        ended.set()
        asking.result()
    assert finish(rebuild).status == 0 and {reply.status_code for reply, _ in replies} == {200}
    assert any("measuring chat" in then for _, then in replies)
    assert max(reply.elapsed.total_seconds() for reply, _ in replies) > 2


@pytest.mark.parametrize(
    ("task", "limit", "is_whole"), [("restart", 900, True), ("restart", 2, False), ("stop", 900, False)]
)
def test_a_drain_waits_for_an_answer_that_still_flows(local, tiny, task, limit, is_whole):
    local.services()["chat"] = entry = tiny(args={"ctx-size": 2048})
    entry["health"] |= {"drain": 2, "drain_limit": limit}
    local.deploy()
    body = {"prompt": "Once", "max_tokens": 250 if is_whole else 2000, "stream": True, **ENDLESS}
    stream = http("POST", f"{url(entry)}/v1/completions", json=body, stream=True, timeout=300)
    began, ordered, last = time.monotonic(), local.start(task), b""
    try:
        for line in stream.iter_lines():
            last = line or last
    except OSError:
        pass
    assert (last == b"data: [DONE]") is is_whole and time.monotonic() - began > 2
    assert finish(ordered).status == 0 and answers(url(entry)) is (task == "restart")


def test_the_timed_answer_has_its_whole_length_on_a_build_that_does_not_honour_ignore_eos(local, tiny):
    local.services()["chat"] = entry = tiny()
    local.deploy()
    prompt = workloads.STORIES["completion"].format("a lighthouse")
    body = {"prompt": prompt, "max_tokens": workloads.STORY_TOKENS, "temperature": 0, "stop": ENDLESS["stop"]}
    reply = http("POST", f"{url(entry)}/v1/completions", json=body).json()
    assert reply["usage"]["completion_tokens"] == workloads.STORY_TOKENS
