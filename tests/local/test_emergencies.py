"""The tasks that people need when something else has gone wrong already."""

import contextlib
import functools
import os
import signal
import time

import pytest

from harness import faults, parts
from harness.project import answers, eventually, finish, url
from llamarig.agent.system.processes import Process
from llamarig.common import files, tcp


@pytest.fixture
def chat(local, tiny):
    """In its second generation."""
    local.services()["chat"] = entry = tiny()
    local.deploy()
    entry["args"]["top-k"] = 3
    local.deploy()
    return entry


@contextlib.contextmanager
def read_only(folder):
    """Permissions do not bind root."""
    if os.getuid():
        lock, unlock = ("chmod", "a-w", folder), ("chmod", "u+w", folder)
    else:
        lock, unlock = ("mount", "--bind", "--read-only", folder, folder), ("umount", "--lazy", folder)
    parts.run(*lock)
    try:
        yield
    finally:
        parts.run(*unlock)


def test_conflict_markers_in_the_lock_stop_only_what_needs_pins(local, chat):
    lock = local.root / "llamarig.lock"
    lock.write_text(text := lock.read_text().replace('"hosts"', '\n<<<<<<< HEAD\n=======\n>>>>>>> theirs\n"hosts"'))
    for task in ("status", "rollback", "prune --yes", "stop", "start", "history"):
        assert "has conflict markers" in local.run(f"{task} --host local").err
    copy = local.deploy(status=2).err.partition("last good copy is ")[2].strip(".\n")
    assert lock.read_text() == text
    os.replace(copy, lock)
    assert "stays on its rolled-back version" in local.deploy().err and local.lock()["chat"]["generation"] == 3


def test_a_missing_secret_and_a_refused_flag_stop_only_what_needs_the_entry(local, chat, tiny, front):
    local.env["TOKEN"] = "hunter2"
    local.services()["other"] = other = tiny(env={"MY_TOKEN": "{{ lookup('env', 'TOKEN') }}"}, gate={"kind": "health"})
    local.hosts["local"]["rig_alerts"] = {"webhook": "http://127.0.0.1:9/{{ lookup('env', 'TOKEN') }}"}
    front()
    del local.env["TOKEN"]
    chat["args"]["port"], lock = 1, local.lock()
    for task in ("status", "key revoke laptop", "stop other", "start other", "prune --yes", "pause"):
        said = local.run(task).err
        assert "TOKEN is not set" in said and "cannot set 'port'" in said and "no longer in the inventory" not in said
    assert local.lock() == lock and not answers(url(other)) and "TOKEN is not set" in local.deploy(status=2).err


def test_a_server_whose_start_was_cut_off_is_found_and_stopped(local, tiny):
    """A job is killed as soon as it has asked for the new server, before it can note which process that is."""
    local.services()["chat"] = chat = tiny(gate={"kind": "health"})
    local.deploy()
    chat["args"]["top-k"] = 3
    deploy = local.start("deploy")
    job = eventually(lambda: Process.recorded(local.rig_root / "jobs/activation/pid"), every=0.002)
    children = f"/proc/{job.pid}/task/{job.pid}/children"
    eventually(
        lambda: any("llamarig: it waits" in files.read(f"/proc/{pid}/cmdline") for pid in files.read(children).split()),
        every=0,
    )
    os.kill(job.pid, signal.SIGKILL)
    finish(deploy)
    local.run("cancel")
    pid = eventually(lambda: local.status("chat")["state"] == "healthy" and local.status("chat")["pid"])
    assert "--top-k" not in Process.find(pid).argv
    local.run("stop")
    assert not tcp.accepts(f"127.0.0.1:{chat['port']}")


def test_a_read_only_project_is_refused_before_the_host_changes(local, chat):
    pid, chat["args"]["top-k"] = local.status("chat")["pid"], 4
    local.save()
    local.hosts, hosts = {}, local.hosts
    with read_only(local.root):
        assert "No host was changed" in local.run("deploy --host local", 2).err
        assert local.status("chat", "local")["pid"] == pid
        assert "was not updated" in local.run("rollback --host local").err and answers(url(chat))
    local.hosts = hosts


def test_a_wrapper_script_without_exec_leaves_no_orphan(local, tiny, tmp_path):
    wrapper = tmp_path / "llama-server"
    wrapper.write_text(f'#!/bin/sh\n{parts.server()} "$@" 2>&1 | cat\n')
    wrapper.chmod(0o755)
    local.services()["chat"] = entry = tiny(engine={"path": wrapper})
    local.deploy()
    local.crash()
    assert local.status("chat")["restarts"] == 1 and answers(url(entry))
    os.kill(local.watchdog(), signal.SIGKILL)
    os.kill(local.status("chat")["pid"], signal.SIGKILL)
    local.run("stop --host local")
    assert not answers(url(entry))


def test_deleted_folders_leave_no_service_down_or_doubled(local, chat):
    pid = local.status("chat")["pid"]
    for folder in ("logs", "run"):
        faults.delete_folder(local.rig_root / folder)
    eventually(lambda: local.run("status", None).status == 0)
    assert local.status("chat")["pid"] == pid
    eventually((local.rig_root / "run/chat.watch").exists, 10)  # which the gateways' routes go by
    local.crash()
    assert answers(url(chat)) and "model loaded" in local.run("logs").out


def test_cancel_calls_off_an_activation_and_a_build(local, chat, fork, tmp_path):
    slow = faults.held_up_server(parts.server(), "sleep 300", tmp_path)
    for engine, phase in (({"path": slow}, "loading"), (fork.engine(cmake={"WAIT_FOR": "/never"}), "compiling")):
        chat["engine"] = engine
        deploy = local.start("deploy --host local")
        assert any(phase in line for line in deploy.stdout)
        assert "changed  cancel" in local.run("cancel --host local").out and answers(url(chat))
        assert "was cancelled" in deploy.communicate(timeout=60)[1] and deploy.returncode == 1
    assert "no job is running" in local.run("cancel --host local").out
    assert local.report("status")["services"]["chat"]["generation"] == 2


def test_a_server_that_hangs_while_it_loads_is_given_up_with_no_controller(local, chat, tmp_path):
    frozen = faults.held_up_server(parts.server(), "kill -STOP $$", tmp_path)
    chat["engine"], chat["health"]["load_timeout"] = {"path": frozen}, 2
    deploy = local.start("deploy")
    assert any("loading" in line for line in deploy.stdout)
    deploy.kill()
    deploy.communicate()
    eventually(lambda: answers(url(chat)), 60)
    eventually(lambda: "had not loaded after 2 s" in local.run("history --timeline").out)


def test_ctrl_c_ends_a_tune(local, chat):
    tune = local.start("tune --host local --prompt 8 --tokens 8 --repeats 500 --budget 600", start_new_session=True)
    assert any("measuring" in line for line in tune.stdout)
    os.killpg(tune.pid, signal.SIGINT)
    assert "Interrupted" in tune.communicate(timeout=20)[1]
    eventually(lambda: local.run("status", None).status == 0, 30)
    assert "no job is running" in local.run("cancel --host local").out


def test_ctrl_c_prints_no_traceback_at_any_moment(local, chat):
    def has_loaded_our_code(child):
        """Until then, Ctrl-C meets Python alone. Invoke imports this library."""
        return child.poll() is not None or "_yaml" in files.read(f"/proc/{child.pid}/maps")

    for at, task in enumerate(("plan", "status --watch", "deploy", "logs --follow", "doctor") * 4):
        child = local.start(f"{task} --host local", start_new_session=True)
        eventually(functools.partial(has_loaded_our_code, child), every=0.002)
        for pause in (at * 0.04, 0.003):  # twice, as people do
            time.sleep(pause)
            os.killpg(child.pid, signal.SIGINT)
        assert "Traceback" not in child.communicate(timeout=20)[1]
    assert local.run("status").status == 0


def test_ctrl_c_at_a_question_ends_the_task_and_changes_nothing(local, chat):
    keyboard, terminal = os.openpty()
    with open(keyboard), open(terminal):
        child = local.start("rollback --host local", stdin=terminal)
        asked = ""
        while "[y/N]" not in asked:
            asked += (letter := child.stderr.read(1))
            assert letter, asked
        child.send_signal(signal.SIGINT)
        assert "Interrupted" in child.communicate(timeout=20)[1] and child.returncode == 1
    assert local.status("chat")["generation"] == 2
