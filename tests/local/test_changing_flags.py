"""A change to a service's entry is as safe as an update."""

import pytest

from harness.project import LENIENT, answers, url
from llamarig.agent.system.processes import Process


@pytest.fixture
def chat(local, tiny):
    gate = dict(LENIENT)
    local.services()["chat"] = entry = tiny(args={"ctx-size": 2048, "parallel": 2}, gate=gate)
    return entry


def test_lost_context_is_warned_of_once_and_before_anything_stops(local, chat):
    assert "down from" not in local.deploy().text
    chat["args"]["parallel"] = 8
    loss = "each slot gets 256 tokens of context, down from 1024"
    assert loss in local.run("plan").out
    assert local.deploy().err.count(loss) == 1

    del chat["args"]["ctx-size"]  # the server chooses
    assert "down from" not in local.deploy().text
    chat["args"]["parallel"] = 16
    assert "down from" not in local.run("plan").out
    assert "each slot gets 512 tokens of context, down from 1024" in local.deploy().err


@pytest.mark.smoke
def test_compare_refuses_a_change_that_loses_something_and_blames_no_build(local, chat):
    local.deploy("--compare")  # there is nothing to compare a new one with
    chat["args"]["parallel"] = 8
    refused = local.deploy("--compare", 1)
    assert "256 tokens of context, down from 1024. To accept that, deploy without --compare" in refused.err
    assert "context per slot" in refused.out and answers(url(chat))
    history = local.report("history")["services"]["chat"]
    assert len(history["generations"]) == 1 and not history["rejected"]

    chat["args"] |= {"parallel": 2, "top-k": 7}
    local.hosts["local"]["rig_services"] = {"renamed": chat}
    (table,) = local.report("deploy --compare")["tables"]
    assert ["context per slot", "1024", "1024"] in table["rows"]


CHECK = """\
#!/bin/sh
curl --fail --silent --header "Authorization: Bearer $OPENAI_API_KEY" "$LLAMARIG_URL/props" > props || exit 9
echo "$LLAMARIG_MODEL at $OPENAI_BASE_URL with $LLAMARIG_API_KEY, given $2" | tee -a {log}
grep --quiet --fixed-strings --file="$1" props
"""


def test_the_users_own_check_decides_and_its_words_stay_text(local, chat, tmp_path):
    runs = tmp_path / "runs"
    (local.root / "checks").mkdir()
    (local.root / "checks/slots.sh").write_text(CHECK.format(log=runs), newline="\r\n")
    (local.root / "checks/wanted").write_text('"total_slots":2')
    local.hosts["local"]["rig_api_key"] = True
    chat["gate"]["command"] = ["./checks/slots.sh", "./checks/wanted", "$HOME; {{ x }}"]
    local.deploy()
    key = (local.rig_root / "api-key").read_text().strip()
    assert runs.read_text() == f"chat at {url(chat)}/v1 with {key}, given $HOME; {{{{ x }}}}\n"

    chat["args"]["parallel"] = 1
    refused = local.deploy(status=1).err
    assert "its gate.command exited with status 1" in refused and "with [secret], given" in refused
    assert key not in refused and answers(url(chat), key)

    pid, chat["gate"]["command"] = local.status("chat")["pid"], "no-such-program --help"
    assert "needs no-such-program" in local.deploy(status=1).err and local.status("chat")["pid"] == pid

    local.run("stop")
    local.run("start")
    assert len(runs.read_text().splitlines()) == 2


def test_a_check_that_hangs_is_ended_with_all_that_it_started(local, chat, tmp_path):
    chat["gate"] |= {"timeout": 8, "command": ["sh", "-c", f"sleep 600 & echo $! > {tmp_path}/pid; wait"]}
    assert "had not ended after 8 s. Raise gate.timeout." in local.deploy(status=1).err
    assert not Process.find(int((tmp_path / "pid").read_text()))


def test_doctor_goes_on_warning_of_a_log_file_that_nothing_rotates(local, chat, tmp_path):
    chat["args"]["log-file"] = tmp_path / "own.log"
    local.deploy()
    assert "own.log" in local.run("doctor").out
