"""What a host does by itself about updates: it repairs, and it reminds."""

import datetime
import errno
import time
from types import SimpleNamespace

import pytest

from harness.project import eventually
from llamarig.agent.jobs import runner
from llamarig.agent.store import health_records
from llamarig.agent.store.rig import Rig
from llamarig.agent.watchdog import reminders, repairs
from llamarig.common.errors import InputError
from llamarig.common.times import Window
from llamarig.protocol.activation import (
    Activation,
    Stop,
)
from llamarig.protocol.health import Watch
from llamarig.protocol.jobs import HubAccess, Job
from llamarig.protocol.spec import Launch, Spec, WatchdogSettings
from llamarig.protocol.state import Generation, Record, ScheduledUpdate, State, Trial

SPEC = Spec("chat", "127.0.0.1", 1, Launch("process", ["/nonexistent"]))


class Alerts(list):
    send = list.append

    def announce(self, _kind, message):
        self.append(message)


@pytest.fixture
def rig(tmp_path):
    (made := Rig(str(tmp_path), "")).create()
    with made.changing_state() as state:
        updated = Generation(2, time.time(), "me", "rebuild", SPEC, replaces=1)
        state.services["chat"] = Record([Generation(1, 0, "me", "deploy", SPEC), updated])
    return made


def test_the_watchdogs_revert_is_not_taken_for_a_controllers_activation(rig, monkeypatch):
    monkeypatch.setattr(rig, "command", lambda *_: ["sleep", "2"])
    record, incident = (
        rig.state().services["chat"],
        health_records.add_incident(rig, SPEC, 2, "crash", "It exited.", [], ""),
    )
    assert "goes back" in repairs.revert_if_due(rig, record, Watch(failures=3), incident)
    assert not repairs.revert_if_due(rig, record, Watch(failures=4), incident)
    (repairing := repairs.Repairs(rig, Alerts())).ensure_running()
    eventually(lambda: runner.unfinished(rig))
    repairing.stop()
    assert runner.submit(rig, Job.create(Activation("me", Stop("stop")), "stop", None), HubAccess(), [])
    assert sorted(job.title for job in runner.unfinished(rig)) == ["revert chat", "stop"]


def test_an_undo_that_fails_is_alerted_once_and_tried_until_it_is_done(rig, monkeypatch):
    with rig.changing_state() as state:
        state.trial = Trial(["gone"], [])
    faults, real, alerts = (
        [OSError(errno.EIO, "Input/output error", "state.json")] * 2,
        repairs.recovery.restore,
        Alerts(),
    )

    def restore(rig):
        if faults:
            raise faults.pop()
        return real(rig)

    monkeypatch.setattr(repairs.recovery, "restore", restore)
    monkeypatch.setattr(repairs, "FIRST_PAUSE", 0.01)
    repairing = repairs.Repairs(rig, alerts)
    eventually(lambda: repairing.step() or len(alerts) == 2, every=0.01)
    assert "could not undo the interrupted change to gone, and keeps trying. state.json: Input/output" in alerts[0]
    assert "has now been able" in alerts[1] and not faults and not rig.state().trial


def test_a_low_disk_is_alerted_once_for_each_shortage(rig, monkeypatch):
    alerts = Alerts()
    for free_gib in (30, 19, 18, 21, 19, 30, 5):
        usage = SimpleNamespace(total=1000 << 30, free=free_gib << 30)
        monkeypatch.setattr(reminders.shutil, "disk_usage", lambda _, usage=usage: usage)
        reminders.Reminders(rig, alerts).check_disk(State(watchdog=WatchdogSettings()))  # each time a new watchdog
    assert [each.split(" MiB")[0] for each in alerts] == ["Only 19,456", "Only 5,120"]


def test_a_missed_run_is_alerted_once(rig):
    alerts, now = Alerts(), time.time()
    for due in (now + 60, now - 60, now - 60, now - 30):
        schedule = ScheduledUpdate("every day at 04:17", "me@laptop:/lab", due)
        reminders.Reminders(rig, alerts).check_schedule(State(schedule=schedule))
    assert len(alerts) == 2 and "every day at 04:17 from me@laptop:/lab" in alerts[0]


@pytest.mark.parametrize(
    ("typed", "inside", "outside", "minutes"),
    [
        ("02:00-06:00", ["02:00", "05:59"], ["01:59", "06:00"], 240),
        (" 23:30 \N{EN DASH} 1:00", ["23:30", "00:00", "00:59"], ["01:00", "12:00"], 90),
    ],
)
def test_a_window(typed, inside, outside, minutes):
    window = Window.parse(typed)
    assert [each for each in inside + outside if window.contains(datetime.time.fromisoformat(each))] == inside
    assert window.minutes == minutes


@pytest.mark.parametrize("typed", ["", "02:00", "2-6", "02:00-24:00", "02:00-02:00", "02:00-03:00-04:00"])
def test_what_is_no_window(typed):
    with pytest.raises(InputError, match="as in 02:00-06:00"):
        Window.parse(typed)
