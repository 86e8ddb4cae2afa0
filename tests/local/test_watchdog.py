"""Faults injected into a real server, and healthy states that must be left alone."""

import contextlib
import json
import os
import re
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import faults, gpus, parts
from harness.project import ENDLESS, QUICK, answers, eventually, free_port, http
from llamarig.agent.system import processes
from llamarig.agent.watchdog import checkup
from llamarig.common import files

MOST_SENTENCES = 1000  # of seven tokens, in a context of 8,192


@pytest.fixture
def chat(local, tiny):
    local.services()["chat"] = entry = tiny()
    local.url = f"http://127.0.0.1:{entry['port']}"
    return entry


@pytest.mark.xdist_group("oom")  # the kernel has one OOM counter for all tests
@pytest.mark.smoke
def test_a_crash_and_a_hang_are_mended_explained_and_announced(local, chat, alerts):
    local.hosts["local"]["rig_metrics"] = {"port": (port := free_port())}
    local.run("deploy --host local")
    pid = local.replaced(None)["pid"]
    os.kill(pid, signal.SIGSEGV)
    pid = local.replaced(pid)["pid"]
    with parts.running(sys.executable, faults.__file__, "hang", pid):
        time.sleep(0.5)
        assert http("GET", f"{local.url}/health").ok
        assert local.replaced(pid)["restarts"] == 2
    assert [each["kind"] for each in local.incidents("chat")] == ["hang", "crash"]
    assert "It hung" in local.run("why").out and answers(local.url)
    eventually(lambda: "local: chat has recovered." in alerts())
    assert "chat failed" in alerts()[0] and local.beats() > 1
    assert 'llamarig_service_restarts_total{service="chat"} 2' in http("GET", f"http://127.0.0.1:{port}/metrics").text
    http("POST", f"{local.url}/v1/completions", json={"prompt": "Once", "max_tokens": 12, **ENDLESS})
    assert eventually(lambda: local.status("chat")["tokens_per_second"]) > 1


@pytest.mark.xdist_group("oom")  # the kernel has one OOM counter for all tests
def test_a_crash_loop_backs_off_alerts_once_and_never_gives_up(local, chat, alerts, tmp_path):
    chat["model"] = link = tmp_path / "model.gguf"
    link.symlink_to(parts.model())
    local.run("deploy --host local")
    pid = local.replaced(None)["pid"]
    link.unlink()
    link.write_text("This is no model.")
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: local.status("chat")["restarts"] >= 4)
    assert local.report("status", 1)["services"]["chat"]["state"] == "failing" and len(alerts()) == 1
    latest = local.incidents("chat")[0]
    assert latest["count"] > 1 and latest["cause"] and latest["what"] == "The server exited with status 1."
    link.unlink()
    link.symlink_to(parts.model())
    assert local.replaced(pid)["restarts"] < 8


def queue_up_a_long_prefill(url, milliseconds):
    """Sends three requests at once, with a longer prompt each time until it takes that long. Returns the last."""
    sentences = 10
    for attempt in range(6):
        body = {"prompt": f"{attempt}. " + "The river runs past the mill. " * sentences, "max_tokens": 4}
        with ThreadPoolExecutor(3) as pool:
            asking = [pool.submit(http, "POST", f"{url}/v1/completions", json=body, timeout=200) for _ in range(3)]
        took = max(each.result().json()["timings"]["prompt_ms"] for each in asking)
        if took > milliseconds:
            return body
        sentences = min(int(sentences * 1.4 * milliseconds / took), MOST_SENTENCES)
    pytest.fail(f"A prompt that fills the context took only {took} ms on one thread.")


def test_a_long_prefill_a_full_queue_and_a_sleeper_are_left_alone(local, chat, tiny):
    chat["args"] |= {"ctx-size": 8192, "batch-size": 8192}  # in one batch, during which it neither answers nor logs
    chat["health"] |= {"hang_after": 2, "check_every": 1}
    local.services()["sleeper"] = sleeper = tiny(args={"sleep-idle-seconds": 2})
    local.hosts["local"]["rig_alerts"] = {"webhook": "http://127.0.0.1:1/dead"}
    local.run("deploy --host local")
    body = queue_up_a_long_prefill(local.url, milliseconds=2000)
    time.sleep(3)
    assert http("POST", f"{local.url}/v1/completions", json=body).json()["timings"]["prompt_n"] == 1  # still cached
    found = local.report("status")["services"]
    assert [(each["state"], each["restarts"]) for each in found.values()] == [("healthy", 0), ("sleeping", 0)]
    assert local.run("logs --service sleeper --lines 999").out.count("entering sleeping state") <= 2
    assert answers(f"http://127.0.0.1:{sleeper['port']}")


def test_a_server_that_turns_to_garbage_is_noticed(local, chat, tmp_path):
    chat["model"] = copy = tmp_path / "model.gguf"
    copy.write_bytes(parts.model().read_bytes())
    chat["args"] |= {"parallel": 2}
    chat["health"] |= {"check_every": 1, "check_idle_after": 1}
    local.run("deploy --host local")
    before = copy.stat()
    faults.damage(copy)  # the server maps this file
    os.utime(copy, ns=(before.st_atime_ns, before.st_mtime_ns))  # so that only the occasional question can tell
    assert eventually(lambda: local.incidents("chat"))[-1]["kind"] == "degenerate"


def test_a_client_that_never_rests_keeps_its_prompt_and_does_not_hide_garbage(local, chat):
    chat["args"] |= {"no-mmap": True, "cache-ram": 100}
    chat["health"] |= {"check_every": 1, "check_idle_after": 3}
    local.run("deploy --host local")
    log, evaluated = local.rig_root / "logs/chat.log", []

    def works():
        body = {"prompt": "The river runs past the mill. " * 25, "max_tokens": 1}
        with contextlib.suppress(OSError, KeyError):
            evaluated.append(http("POST", f"{local.url}/v1/completions", json=body).json()["timings"]["prompt_n"])

    def questions():
        return log.read_text().count("processing task") - len(evaluated)

    works()
    before = questions()
    eventually(lambda: works() or questions() > before + 1, every=0.4)
    works()
    assert evaluated[0] > 150 and set(evaluated[1:]) == {1}
    faults.garble(local.status("chat")["pid"])
    note = local.rig_root / "run/chat.watch"  # a task would be a pause in the client's work
    eventually(lambda: works() or json.loads(note.read_text())["restarts"], every=0.4)
    assert local.incidents("chat")[-1]["kind"] == "degenerate"


def test_a_prompt_too_large_for_cache_ram_does_not_hide_garbage(local, chat):
    chat["args"] |= {"no-mmap": True, "cache-ram": 1}
    chat["health"] |= {"check_every": 1, "check_idle_after": 1}
    local.run("deploy --host local")
    assert http("POST", f"{local.url}/v1/completions", json={"prompt": "The river runs. " * 60, "max_tokens": 1}).ok
    faults.garble(local.status("chat")["pid"])
    assert eventually(lambda: local.incidents("chat"))[-1]["kind"] == "degenerate"


def test_a_server_that_spins_is_caught_after_stuck_after(local, chat, tmp_path):
    """The real server is a child here, so that it can be frozen while its parent burns the processor."""
    wrapper = tmp_path / "llama-server"
    wrapper.write_text(f"""#!/bin/sh
case "$*" in *--version | *--help) exec {parts.server()} "$@" ;; esac
{parts.server()} "$@" &
until rm {tmp_path}/spin 2>/dev/null; do sleep 0.2; done
kill -STOP $!
exec timeout 60 sh -c 'while :; do :; done'
""")
    wrapper.chmod(0o755)
    chat["engine"] = {"path": wrapper}
    chat["health"] = {"interval": 0.5, "hang_after": 2, "stuck_after": 5}
    local.run("deploy --host local")
    pid = local.replaced(None)["pid"]
    (tmp_path / "spin").touch()
    local.replaced(pid)
    assert [each["kind"] for each in local.incidents("chat")] == ["stuck"]


def test_the_growing_service_is_restarted_before_memory_runs_out(local, chat, tiny):
    """Its prompt cache grows for real; the floor is set above what this machine has."""
    chat["args"] |= {"ctx-size": 4096}
    local.services()["steady"] = tiny()
    local.run("deploy --host local")
    time.sleep(2)
    for number in range(3):
        http("POST", f"{local.url}/v1/completions", json={"prompt": f"{number} sheep. " * 100, "max_tokens": 1})
    local.hosts["local"]["rig_min_available_mib"] = processes.memory_mib("MemTotal")
    deploy = local.deploy(status=None)
    assert deploy.status == 0 or "start chat: it is failing" in deploy.err  # the restart may beat its last check
    assert "It grew by" in eventually(lambda: local.incidents("chat"))[0]["what"]
    assert local.incidents("steady") == []


@pytest.mark.xdist_group("oom")  # the kernel has one OOM counter for all tests
def test_a_kernel_oom_kill_is_reported_as_such(local, chat):
    """The server alone is put into a cgroup that is too small for its next request."""
    limits = {"/sys/fs/cgroup/memory": "memory.limit_in_bytes", "/sys/fs/cgroup": "memory.max"}
    parent = next(folder for folder in limits if os.path.isdir(folder))
    group = Path(parent, f"llamarig-test-{os.getpid()}")
    if not os.access(parent, os.W_OK):
        pytest.skip("This user cannot make a cgroup.")
    local.run("deploy --host local")
    pid = local.replaced(None)["pid"]
    group.mkdir()
    try:
        if not (group / limits[parent]).exists():
            pytest.skip("This machine has no memory controller.")
        (group / limits[parent]).write_text(str(1 << 20))
        (group / "cgroup.procs").write_text(str(pid))
        with contextlib.suppress(OSError):
            http("POST", f"{local.url}/v1/completions", json={"prompt": "word " * 400}, timeout=20)
        assert eventually(lambda: local.incidents("chat"))[0]["kind"] == "oom"
    finally:
        local.run("stop --host local")
        group.rmdir()


def test_gpu_faults(local, chat, gpu):
    chat["health"]["hang_after"] = 60  # only the GPU's faults are to restart it
    local.run("deploy --host local")
    pid = local.replaced(None)["pid"]
    gpu.fail(gpus.MISMATCH)
    eventually(lambda: "left alone" in local.status("chat")["reason"])
    time.sleep(checkup.GPU_CHECK_INTERVALS * QUICK["interval"] + 1)
    assert (local.status("chat")["pid"], local.incidents("chat")) == (pid, [])

    gpu.fail(gpus.LOST)
    eventually(lambda: local.status("chat")["state"] == "blocked")
    assert "ower" in local.run("status", 1).out

    gpu.fail(gpus.NOT_LOADED)
    os.kill(pid, signal.SIGKILL)
    time.sleep(3)
    assert (local.status("chat")["state"], local.status("chat")["pid"]) == ("blocked", None)
    gpu.fail("")
    local.replaced(pid)

    gpu.hold_no_process()
    eventually(lambda: local.incidents("chat")[0]["kind"] == "cpu-fallback")


def test_a_new_watchdog_adopts_the_servers(local, chat, tmp_path):
    local.run("deploy --host local")
    pid, first = local.replaced(None)["pid"], local.watchdog()
    os.kill(first, signal.SIGKILL)
    assert local.report("status", 1)["watchdog"] is False
    local.run("start --host local")
    second = local.watchdog()

    newer = tmp_path / "newer/llamarig"
    newer.parent.mkdir()
    parts.run("cp", "-rL", Path(processes.__file__).parents[2], newer)
    for folder in ("roles", "compose"):
        parts.run("cp", "-r", parts.REPO / folder, tmp_path)
    (newer / "agent/__init__.py").write_text('"""A later release."""\n')
    local.env["PYTHONPATH"] = str(newer.parent)
    assert "run the watchdog" in local.run("deploy --host local").out
    assert local.watchdog() not in (first, second) and local.status("chat")["pid"] == pid
    os.kill(pid, signal.SIGKILL)
    local.replaced(pid)


def test_a_service_that_cannot_be_watched_is_reported_and_the_others_are_watched(local, chat, tiny, alerts):
    local.services()["other"] = tiny()
    local.deploy()
    # A monitor that began only now would fail at once, and the next deploy would then restart the server.
    eventually(lambda: '"healthy"' in files.read(local.rig_root / "run/other.watch"))
    log = local.rig_root / "logs/other.log"
    log.unlink()
    log.symlink_to("x" * 300)  # asking for its size fails
    local.services()["other"]["health"]["drain"] = chat["health"]["drain"] = 6  # both get a new monitor
    local.deploy(status=None)
    eventually(lambda: any("cannot watch other" in each for each in alerts()))
    eventually(lambda: "not watched" in local.report("status", None)["services"]["other"]["reason"])
    local.run("status", 1)
    beats = local.beats()
    local.crash()
    time.sleep(2)
    assert local.beats() <= beats + 1
    log.unlink()
    eventually(lambda: local.run("status", None).status == 0 and local.beats() > beats + 1)


def thread_heaps(pid):
    """glibc reserves 64 MiB for each, of which the unused rest has no access."""
    reserved = re.findall(r"^(\w+)-(\w+) ---p", Path(f"/proc/{pid}/maps").read_text(), re.MULTILINE)
    return sum(int(end, 16) - int(start, 16) > 32 << 20 for start, end in reserved)


def test_its_threads_share_one_heap_and_a_server_that_it_starts_is_not_made_to(local, chat):
    local.deploy()
    server = local.crash()["pid"]
    assert thread_heaps(local.watchdog()) == 0 and thread_heaps(server) > 0


def test_a_frozen_watchdog_is_reported_and_replaced(local, chat):
    local.deploy()
    os.kill(local.watchdog(), signal.SIGSTOP)
    assert local.report("status", 1)["watchdog"] is False
    local.run("start --host local")
    local.crash()
