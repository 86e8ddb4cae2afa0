"""The gate tries what users will send, and the watchdog's question costs them nothing."""

import time

import pytest

from harness import hollow, parts, templates
from harness.project import eventually, http


def checks(project, name="chat"):
    return project.report("history")["services"][name]["generations"][0]["figures"]["checks"]


def test_a_repositorys_projector_is_fetched_and_shown_an_image(local, hub, tiny, fork):
    projector = hollow.model(hollow.small_projector(), "F32")
    hub.publish("lab/eyes", {"eyes-Q8_0.gguf": parts.model(), "mmproj-F16.gguf": projector})
    local.services()["chat"] = entry = tiny(engine=fork.engine()) | {"model": "lab/eyes"}
    local.run("deploy --host local")
    assert (
        checks(local)["image"] and checks(local)["large image"] and "mmproj" in local.lock()["chat"]["pins"]["models"]
    )
    hub.requests.clear()
    assert "changed=0" in local.run("deploy --host local").out and hub.requests == []

    entry["engine"] = fork.engine(ref=fork.commit("Text works, and images get 500", 'DROPS "--mmproj"'))
    said = local.run("deploy --host local", 1).err
    assert "it fails the image check" in said and "500" in said and "serving again" in said
    entry["engine"] = fork.engine(ref=fork.commit("The gate's last request is a photo", "CRASHES_AT 4"))
    assert "died of an image as large as a phone's photo. Set `image-max-tokens`" in local.deploy(status=1).err
    entry["args"]["no-mmproj"] = True
    local.run("deploy --host local")
    assert "image" not in checks(local)


def test_a_template_that_refuses_a_late_system_message_is_reported(local, tiny):
    local.services()["chat"] = tiny(args={"jinja": True, "chat-template-file": "own.jinja"})
    (local.root / "own.jinja").write_text(templates.STRICT)
    for line in ("deploy --host local", "doctor", "connect --client codex"):
        assert "Claude Code and Codex send" in (said := local.run(line).text) and "chat-template-file" in said
    assert local.report("connect --client curl")["services"]["chat"]["warnings"] == []
    (local.root / "own.jinja").write_text(templates.LENIENT)
    assert "Codex send" not in local.run("deploy --host local").text + local.run("doctor").text


def test_an_embedding_service_takes_an_input_as_long_as_its_context(local, tiny):
    local.services()["chat"] = entry = tiny(args={"ctx-size": 768, "embeddings": True, "pooling": "mean"})
    local.run("deploy --host local")
    reply = http("POST", f"http://127.0.0.1:{entry['port']}/v1/embeddings", json={"input": "red fox runs " * 230})
    assert reply.ok and reply.json()["usage"]["prompt_tokens"] > 512 and checks(local)["long input"]
    entry["args"]["ubatch-size"] = 256
    assert "fails on those over 256" in local.run("plan").out
    assert "fails on an input that is nearly" in local.run("deploy --host local").err


@pytest.mark.parametrize(("cache_ram", "asks"), [(2, False), (512, True)])
def test_the_watchdogs_question_costs_no_prompt_cache(local, tiny, cache_ram, asks):
    """One cache for all slots, which a new task empties, and a prompt that fits in cache-ram or does not."""
    local.services()["chat"] = entry = tiny(args={"parallel": 4, "kv-unified": True, "cache-ram": cache_ram})
    entry["health"] |= {"check_every": 1, "check_idle_after": 1}
    local.run("deploy --host local")

    def tasks():
        return (local.rig_root / "logs/chat.log").read_text().count("processing task")

    def evaluated():
        body = {"prompt": "The river runs past the mill. " * 40, "max_tokens": 1}
        return http("POST", f"http://127.0.0.1:{entry['port']}/v1/completions", json=body).json()["timings"]["prompt_n"]

    before = tasks()
    eventually(lambda: tasks() > before)  # while no user has been there, it asks
    assert evaluated() > 250
    before = tasks()
    eventually(lambda: tasks() > before) if asks else time.sleep(5)
    assert (tasks() > before, evaluated()) == (asks, 1)
