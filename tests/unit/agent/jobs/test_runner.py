"""Two parties that want a job, or a service, at the same moment."""

import contextlib
import threading

import pytest

from llamarig.agent.activation import replacement
from llamarig.agent.jobs import libraries, runner, space
from llamarig.agent.jobs.context import Context
from llamarig.agent.operations import HostOperations
from llamarig.agent.store.controller_lock import Claim
from llamarig.agent.store.rig import Rig
from llamarig.common import files
from llamarig.common.errors import RigError
from llamarig.protocol.activation import (
    Activation,
    Rollback,
    Start,
)
from llamarig.protocol.jobs import HubAccess, Job, Pull
from llamarig.protocol.spec import Launch, Spec, WatchdogSettings
from llamarig.protocol.state import Generation, Record

SPEC = Spec("chat", "127.0.0.1", 1, Launch("process", ["/nonexistent"]))


@pytest.fixture
def rig(tmp_path):
    (made := Rig(str(tmp_path), "")).create()
    with made.changing_state() as state:
        state.services["chat"] = Record([Generation(2, 0, "me", "deploy", SPEC)])
    return made


def test_of_several_who_submit_one_job_one_starts_it_and_nobody_waits(rig, monkeypatch):
    monkeypatch.setattr(rig, "command", lambda *_: ["sleep", "2"])
    job, together, started = Job.create(Activation("me", Start("start")), "start", None), threading.Barrier(8), []

    def submit():
        together.wait()
        started.append(runner.submit(rig, job, HubAccess(), []))

    threads = [threading.Thread(target=submit) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(started) == [False] * 7 + [True]


def test_an_activation_that_was_planned_from_an_earlier_generation_is_refused(rig):
    with pytest.raises(RigError, match="changed on the host meanwhile"):
        replacement.run(Context(rig), Activation("the watchdog", Rollback("revert"), [SPEC], expected={"chat": 1}))


def test_the_state_is_not_written_during_an_activation(rig):
    operations = HostOperations(rig, Claim(rig), "", [])
    writer = threading.Thread(target=operations.ensure_watchdog, args=(WatchdogSettings("box"), ""))
    with files.locked(rig.activation_lock):
        writer.start()
        writer.join(0.5)
        assert rig.state().watchdog.host == ""
    writer.join()
    assert rig.state().watchdog.host == "box"


@pytest.mark.parametrize(("fills_disk", "fits"), [(True, False), (False, True)])
def test_what_another_job_has_yet_to_write_is_not_free(rig, monkeypatch, fills_disk, fits):
    monkeypatch.setattr(rig, "command", lambda *_: ["sleep", "2"])
    monkeypatch.setattr(files, "free_bytes", lambda _: 10 << 30)
    other = Job.create(Pull("image"), "pull", "image")
    runner.submit(rig, other, HubAccess(), [])
    Context(rig, runner.folder(rig, other.id)).phase("working", 8 << 30, "bytes", fills_disk=fills_disk)
    with contextlib.nullcontext() if fits else pytest.raises(RigError, match=r"2\.00 GiB is free"):
        space.require(Context(rig), 4 << 30, "a model")


@pytest.mark.parametrize(
    "library", [libraries.HUB, libraries.CONDA, libraries.GGUF, libraries.GATEWAY], ids=lambda each: each.name
)
def test_a_librarys_pins_are_of_its_version_and_each_has_a_hash(library):
    entries = library.pins.read_text().replace("\\\n", "").splitlines()[1:]
    assert {each.replace("_", "-") for each in library.requirements} <= {entry.split()[0] for entry in entries}
    assert all("==" in entry and "--hash=sha256:" in entry for entry in entries)


@pytest.mark.parametrize("text", ["", "[]", '{"finished": "yes"}'])
def test_a_job_whose_status_is_damaged_counts_as_killed(rig, text):
    files.write_atomic(runner.folder(rig, "any") / "status.json", text)
    assert "was killed" in runner.wait(rig, "any").failure.cause
