"""A port that has a key never opens."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import parts
from harness.project import ENDLESS, WORDY, answers, eventually, http, url
from llamarig.protocol.access import sha256


@pytest.fixture
def chat(local, tiny):
    local.hosts["local"]["rig_api_key"] = True
    local.services()["chat"] = entry = tiny()
    local.key_file = local.rig_root / "api-key"
    return entry


@pytest.mark.parametrize("blank", ["", "\n \r\n"])
def test_a_blank_key_file_gets_its_key_back_before_a_start(local, chat, blank):
    local.deploy()
    key = local.key_file.read_text().strip()
    local.key_file.write_text(blank)
    local.crash()
    assert answers(url(chat), key) and not answers(url(chat)) and "key replace --direct" in local.run("status").err


def test_replacing_the_key_cuts_no_stream_and_refuses_no_client_of_the_gateway(local, chat, tiny, front):
    def stream():
        body = {"model": "chat", "prompt": "Once", "stream": True, "max_tokens": 400} | ENDLESS
        return http("POST", f"{gateway}/v1/completions", key, json=body, stream=True, timeout=200)

    def keep_asking():
        asked = (http("POST", f"{gateway}/tokenize", key, json={"model": "lazy"}) for _ in range(3000) if not done)
        return {reply.status_code for reply in asked if not time.sleep(0.1)}

    chat["args"] |= WORDY
    local.services()["lazy"] = tiny(load="on_demand", gate={"kind": "health"})
    gateway, key = front()
    old, done = local.key_file.read_text().strip(), []
    with ThreadPoolExecutor(2) as pool:
        answer, statuses = pool.submit(getattr, stream(), "text"), pool.submit(keep_asking)
        said = local.run("key replace --direct").text
        done.append(True)
    new = local.key_file.read_text().strip()
    assert answer.result().endswith("[DONE]\n\n") and statuses.result() == {200} and new not in said
    assert answers(url(chat), new) and not answers(url(chat), old) and local.run("status").status == 0

    local.run("pause")
    local.key_file.unlink()  # as people do when it has leaked
    local.deploy()
    local.run("start")
    assert local.states() == {"chat": "healthy", "lazy": "idle"} and not answers(url(chat), new)
    assert answers(gateway, key, "chat")


def test_a_backup_gets_no_poorer_and_brings_back_nothing_that_was_ended(local, chat, front, tmp_path):
    chat |= {"gate": {"kind": "health"}, "env": {"MY_TOKEN": "hunter2"}}
    gateway, key = front()
    file, gone, leaked = (
        tmp_path / "lab.backup",
        local.run("key add gone").out.strip(),
        local.key_file.read_text().strip(),
    )
    local.run(f"backup {file}")
    local.run("key revoke gone")
    local.run("key limit laptop --requests 1")
    local.run("key replace --direct")
    lock = (local.root / "llamarig.lock").read_text()
    said = json.loads((local.rig_root / "state.json").read_text())["services"]["chat"]["source"]["said"]
    assert said not in lock and not any(sha256(each) in lock for each in (key, gone, leaked))

    local.run("destroy --yes --keys")
    local.deploy()
    assert "earlier backup" in local.run(f"backup {file}").err
    assert "restore the key of laptop" in local.run(f"restore {file}").out
    assert answers(gateway, key, "chat") and not answers(gateway, gone, "chat") and not answers(url(chat), leaked)
    assert local.report("key list")["keys"]["laptop"]["at_once"] == 1

    local.hosts["other"] = {"ansible_connection": "local", "rig_root": tmp_path / "other", "rig_services": {}}
    said = local.run(f"restore {file} --from local --host other").text
    assert "lost nothing" not in said and "are for a gateway's host" in said
    assert "has nothing of nobody" in local.run(f"restore {file} --from nobody --host other", 2).err


@pytest.mark.smoke
def test_keys_that_are_added_and_replaced_reach_the_server(local, chat):
    local.deploy()
    first = local.key_file.read_text().strip()
    local.key_file.write_bytes(f"\ufeff{first}\r\n# for the tablet\r\nsecond-sesame\r\n".encode())
    said = local.run("status", 1).text + local.deploy().text + local.run("connect").text
    assert "key has changed" in said and first not in said and "sesame" not in said
    assert [answers(url(chat), key) for key in (first, "second-sesame", "# for the tablet")] == [True, True, False]
    export = local.report("connect")["services"]["chat"]["export"]
    assert parts.run("sh", "-c", f'{export}\nprintf %s "$LLAMARIG_API_KEY"') == first

    local.key_file.write_text("third-sesame\n")
    local.deploy()
    assert answers(url(chat), "third-sesame") and not answers(url(chat), first)
    assert "changed=0" in local.deploy().out


def test_a_new_key_that_cannot_be_used_is_not_dropped_in_silence(local, chat):
    local.deploy()
    old, aside = local.key_file.read_text().strip(), local.rig_root / "api-key.damaged"
    for typed in ("sésame\n".encode(), "sesame\n".encode("utf-16")):
        local.key_file.write_bytes(typed)
        assert "earlier keys may still work" in local.deploy().err
        eventually(lambda: old in local.key_file.read_text(errors="replace"))
        assert "earlier keys may still work" in local.run("status").err and answers(url(chat), old)
        aside.unlink()
        assert not local.run("status").err


def test_an_engine_that_ignores_the_key_fails_its_gate(local, chat, fork):
    fork.commit("Open", 'DROPS "--api-key-file"')
    chat["engine"] = fork.engine()
    assert "without its API key" in local.deploy(status=1).err and not answers(url(chat))


def test_clients_keep_the_key_that_they_have(local, chat, front):
    said = local.run("key add --direct --stdin", stdin="\ufefffamily-sesame\r\n").text
    gateway, _ = front()
    said += local.run("key add family --stdin --requests 2 --json", stdin="other,sesame=\n").text
    assert answers(url(chat), "family-sesame") and answers(gateway, "other,sesame=", "chat")
    assert not answers(gateway, "family-sesame", "chat") and not answers(url(chat), "other,sesame=")

    assert "changed=0" in local.run("key add --direct --stdin", stdin="family-sesame").out
    said += local.run("key add family --stdin", stdin="other,sesame=").text
    assert local.report("key list")["keys"]["family"]["at_once"] == 2
    for line, typed, status, refusal in [
        ("key add family --stdin", "third-sesame", 1, "family has a key already"),
        ("key add twin --stdin", "other,sesame=", 1, "That is the key of family"),
        ("key add twin --stdin", "Bearer sesame", 2, "not one key"),
        ("key add --direct --stdin", "sesame\nsesame2", 2, "not one key"),
        ("key add --direct --stdin", "\n", 2, "has no key"),
        ("key add --direct", "sesame", 2, "--direct --stdin"),
    ]:
        said += (refused := local.run(line, status, stdin=typed).text)
        assert refusal in refused
    assert "sesame" not in said
