"""Healthy means that a client is answered."""

import json
import os
import shutil
import signal
import sys
import time

import pytest

from harness import faults, parts
from harness.project import answers, eventually, url


@pytest.mark.smoke
def test_a_model_that_is_damaged_in_place_is_never_called_healthy(local, tiny, alerts, tmp_path):
    model = shutil.copy(parts.model(), tmp_path / "model.gguf")
    local.services()["chat"] = entry = tiny() | {"model": model}
    local.deploy()
    faults.damage(model)
    local.run("status", 1)
    failed = local.deploy(status=1).err
    assert "failed its gate" in failed and "fails too" in failed and "serving again" not in failed
    for _ in range(8):  # through the watchdog's restarts
        local.run("status", 1)
    assert eventually(alerts)[0].startswith("local: chat failed. The server was running, but failed its test")
    shutil.copy(parts.model(), model)
    local.deploy()
    local.run("status")
    assert answers(url(entry))


@pytest.mark.parametrize(
    "harm",
    ["truncated", "damaged", "rotten"],
)
def test_a_download_that_went_bad_is_fetched_again(local, hub, tiny, harm):
    hub.publish("lab/tiny", {"tiny-Q8_0.gguf": parts.model()})
    local.services()["chat"] = entry = tiny() | {"model": "lab/tiny:Q8_0"}
    local.deploy()
    assert "changed=0" in local.deploy("--force").out and hub.sent == parts.model().stat().st_size
    file = next(local.rig_root.glob("models/**/*.gguf"))
    before = file.stat()
    if harm == "truncated":
        os.truncate(file, 1000)
    else:
        faults.damage(file)
    if harm == "rotten":  # as a disk does it, with no trace in the file's time
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "is fetched again" in local.deploy("--force" if harm == "rotten" else "").err
    assert answers(url(entry)) and local.run("status").status == 0 and "changed=0" in local.deploy().out


def test_a_hung_server_fails_status_before_the_watchdog_has_given_up_on_it(local, tiny):
    local.services()["chat"] = tiny(health={"hang_after": 600})
    local.deploy()
    with parts.running(sys.executable, faults.__file__, "hang", local.status("chat")["pid"]):
        time.sleep(0.5)
        assert "does not answer" in local.run("status", 1).out


def test_a_pause_ends_though_the_clock_was_set_back(local, tiny):
    local.services()["chat"] = entry = tiny()
    local.deploy()
    note = local.rig_root / "run/chat.watch"
    eventually(lambda: note.exists() and json.loads(note.read_text())["condition"] == "healthy")
    pid = local.status("chat")["pid"]
    os.kill(local.watchdog(), signal.SIGKILL)
    os.kill(pid, signal.SIGKILL)
    pausing = {"condition": "failing", "streak": 3, "resume_at": time.time() + 365 * 86400}
    note.write_text(json.dumps(json.loads(note.read_text()) | pausing))
    agent = [sys.executable, "-I", local.rig_root / "agent/current", "watchdog", "process"]
    with parts.running(*agent):
        eventually(lambda: answers(url(entry)))
