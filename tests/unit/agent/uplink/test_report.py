"""What a host tells the gateway of a service."""

import os

import pytest

from llamarig.agent.store import health_records
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import processes
from llamarig.agent.system.processes import Process
from llamarig.agent.uplink import lease, report
from llamarig.common import files
from llamarig.protocol.health import Watch
from llamarig.protocol.spec import Launch, Spec
from llamarig.protocol.state import Figures, Generation, Proof, Record, Trial

ME = Process.find(os.getpid())
RUNS = Proof(f"{processes.boot_id()} {ME.pid} {ME.started}")
ENDED = Proof(f"{processes.boot_id()} {ME.pid} {ME.started - 1}")


def host(tmp_path, watch, trial=None, **fields):
    rig = Rig(str(tmp_path), "test")
    rig.create()
    spec = Spec("chat", "0.0.0.0", 8080, Launch("process", []))
    with rig.changing_state() as state:
        generation = Generation(1, 0, "", "deploy", spec, Figures(slots=2, slot_context=512))
        state.services["chat"] = Record([generation], **fields)
        state.trial = trial
    health_records.write_watch(rig, "chat", watch)
    return rig


def lines(rig):
    services = report.compose(rig).services.items()
    return [f"{name} {each.state} {each.slots or 0} {each.context or 0}" for name, each in services]


@pytest.mark.parametrize(
    ("record", "watch", "word"),
    [
        ({"proof": RUNS}, Watch(state="loading"), "healthy"),  # its gate has just passed
        ({"proof": RUNS, "activated": 5}, Watch(state="failing", streak=1), "healthy"),  # the note is of the last
        ({"proof": ENDED}, Watch(state="loading"), "loading"),
        ({"proof": ENDED}, Watch(state="healthy", proof=RUNS), "healthy"),
        ({}, Watch(state="sleeping"), "healthy"),
        ({"proof": Proof()}, Watch(), "loading"),
        ({"proof": ENDED}, Watch(state="failing", streak=1), "failing"),
        ({"proof": RUNS}, Watch(state="blocked"), "blocked"),
        ({"proof": ENDED}, Watch(state="failing"), None),  # the watchdog cannot check it
        ({"proof": ENDED}, Watch(state="stopped"), "stopped"),
        ({"stopped": True}, Watch(state="healthy"), "stopped"),
    ],
)
def test_the_word_for_a_service(tmp_path, record, watch, word):
    assert lines(host(tmp_path, watch, **record)) == [f"chat {word} 2 512"]


def test_a_lease_counts_for_as_long_as_it_is_held(tmp_path):
    rig = host(tmp_path, Watch(state="healthy"))
    with lease.held(rig, ["chat", "new"]):
        assert lines(rig) == ["chat changing 2 512", "new changing 0 0"]
    assert lines(rig) == ["chat healthy 2 512"]


@pytest.mark.parametrize(
    ("proof", "is_being_undone", "word"),
    [(ENDED, False, "loading"), (RUNS, True, "changing"), (RUNS, False, "healthy")],
)
def test_a_trial_whose_job_has_died(tmp_path, proof, is_being_undone, word):
    rig = host(tmp_path, Watch(state="healthy"), Trial(["chat"], []), proof=proof)
    with files.locked(*[rig.activation_lock] if is_being_undone else []):
        assert lines(rig) == [f"chat {word} 2 512"]
