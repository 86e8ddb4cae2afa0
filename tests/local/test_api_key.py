"""A port that has a key never opens."""

import pytest

from harness import parts
from harness.project import answers, eventually, url


@pytest.fixture
def chat(local, tiny):
    local.hosts["local"]["rig_api_key"] = True
    local.services()["chat"] = entry = tiny()
    local.key_file = local.rig_root / "api-key"
    return entry


@pytest.mark.parametrize("blank", ["", "\n \r\n", None])
def test_a_blank_key_file_gets_its_key_back_before_a_start(local, chat, blank):
    local.deploy()
    key = local.key_file.read_text().strip()
    local.key_file.unlink() if blank is None else local.key_file.write_text(blank)
    local.crash()
    assert answers(url(chat), key) and not answers(url(chat))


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
