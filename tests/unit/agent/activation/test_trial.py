"""Whole activations, with real processes that do as they are told: all of a change serves afterwards, or none of it."""

import contextlib
import dataclasses
import os
import time

import pytest

from harness.project import free_port
from harness.scripted_host import HEALTH
from llamarig.agent import runtimes
from llamarig.agent.activation import draining, recovery
from llamarig.agent.runtimes.base import Runtime
from llamarig.common.errors import PutOff, RigError
from llamarig.protocol.activation import BeginPause, Deploy, Rollback, Start, Stop, Update
from llamarig.protocol.foreign import ForeignLaunch, ForeignServer, Replacement
from llamarig.protocol.spec import Gate, OwnCheck
from llamarig.protocol.state import KEPT_GENERATIONS, Change, Source, Trial

NEW, BROKEN = ("--version", "2"), ("--fault", "nonsense")


def test_a_change_becomes_a_generation_and_a_restart_does_not(box):
    source = Source("digest", "me@laptop:/lab", "box")
    box.activate(Deploy(sources={"a": source}), start=[box.spec("a")], locked={"a": 6})
    assert box.rig.state().latest == Change("deploy", started=["a"])
    box.activate(start=[new := box.spec("a", *NEW)])
    server, activated = box.process("a"), box.record("a").activated
    box.activate(Start("restart"), start=[new])
    record = box.record("a")
    assert [(old.number, old.replaces, old.is_gated) for old in record.generations] == [(7, 0, True), (8, 7, True)]
    assert box.process("a") != server and record.proof.process == box.process("a").identity
    assert record.activated > activated and record.source == source and box.events("a") == ["Restarted by me."]
    assert box.rig.state().latest == Change("deploy", replaced=["a"]) and not box.rig.state().trial


@pytest.mark.parametrize("fault", ["nonsense", "exits"])
def test_if_one_fails_its_gate_all_the_old_ones_come_back(box, fault):
    box.activate(start=[box.spec("a"), box.spec("b"), box.spec("gone")])
    with pytest.raises(RigError, match="previous generation of a, b, gone is serving again"):
        box.activate(start=[box.spec("a", *NEW), box.spec("c"), box.spec("b", "--fault", fault)], remove=["gone"])
    assert [box.flags(name) for name in ("a", "b", "gone", "c")] == [[], [], [], None]
    state = box.rig.state()
    assert {name: record.current.number for name, record in state.services.items()} == {"a": 1, "b": 1, "gone": 1}
    assert not state.trial and box.reported("a").state == "healthy" and "A deploy by me failed" in box.events("")[0]


def test_a_trial_whose_job_died_is_undone(box, monkeypatch):
    box.activate(start=[old := box.spec("a")])
    runtimes.runtime_for(box.rig, old).stop()
    with box.rig.changing_state() as state:
        state.trial = Trial(["a"], [new := box.spec("a", *NEW)])
    runtimes.runtime_for(box.rig, new).start()
    monkeypatch.setattr(recovery.control, "remove_sudo_rules", (without_rights := []).append)
    recovery.undo_abandoned(box.rig)
    assert box.flags("a") == [] and box.incidents("a") == ["interrupted"] and not box.rig.state().trial
    assert without_rights == [[]]


def test_a_rollback_holds_the_service_and_skips_the_generation_that_it_left(box):
    for flags in ((), NEW, ("--version", "3")):
        box.activate(start=[box.spec("a", *flags)])
    box.activate(Rollback("rollback", {"a": 2}), start=[box.spec("a", *NEW)])
    record = box.record("a")
    assert (record.current.number, record.current.replaces, record.held_inputs) == (4, 1, "a --version 3")
    box.activate(start=[box.spec("a")])
    assert not box.record("a").held_inputs


def test_the_history_is_bounded(box):
    for version in range(KEPT_GENERATIONS + 2):
        box.activate(park=[box.spec("a", "--version", str(version))])
    assert [generation.number for generation in box.record("a").generations] == list(range(3, KEPT_GENERATIONS + 3))


def test_a_removed_service_keeps_its_history_and_a_renamed_one_hands_it_on(box):
    box.activate(start=[box.spec("a"), box.spec("b")])
    box.activate(Deploy(renamed={"c": "b"}), start=[box.spec("c")], remove=["a", "b"])
    state = box.rig.state()
    assert (list(state.services), list(state.restored), box.record("c").current.number) == (["c"], ["a"], 2)
    assert state.latest == Change("deploy", replaced=["c"], removed=["a"]) and not box.process("a")
    box.activate(start=[box.spec("a", *NEW)])
    assert box.record("a").current.number == 2 and not box.rig.state().restored


def test_an_alternative_is_checked_and_left_stopped_and_one_that_fails_undoes_nothing(box):
    a, b, c = (box.spec(name, *flags, share="gpu") for name, flags in (("a", ()), ("b", ()), ("c", BROKEN)))
    with pytest.raises(RigError, match="All else was deployed"):
        box.activate(start=[a], park=[b, c], check=["b", "c"])
    assert [box.flags(name) for name in "abc"] == [[], None, None] and "c" not in box.rig.state().services
    assert box.record("b").stopped and box.record("b").current.is_gated
    box.activate(Start("switch"), start=[b], stop=["a"])
    assert box.rig.state().latest == Change("switch", started=["b"], stopped=["a"]) and not box.process("a")


@pytest.mark.parametrize(
    ("work", "error"),
    [
        (lambda box: {"start": [box.spec("a", *NEW)], "expected": {"a": 5}}, "changed on the host meanwhile"),
        (lambda box: {"start": [box.spec("b", port=box.specs[0].port)]}, "which is that of a"),
        (lambda box: {"start": [box.spec("a", artefacts=["engines/gone"])]}, "which is gone"),
        (lambda box: {"purpose": BeginPause(0, suspend=[])}, "changed meanwhile"),
    ],
    ids=["another generation", "another's port", "a missing file", "a pause that misses one"],
)
def test_what_cannot_work_is_refused_before_anything_stops(box, work, error):
    box.activate(start=[box.spec("a")])
    server = box.process("a")
    with pytest.raises(RigError, match=error):
        box.activate(**work(box))
    assert box.process("a") == server


def test_an_update_that_is_too_late_stops_nothing_and_a_revert_starts_nothing_that_was_stopped(box):
    box.activate(start=[spec := box.spec("a")])
    server = box.process("a")
    with pytest.raises(PutOff):
        box.activate(Update("rebuild", within=0), start=[spec])
    assert box.process("a") == server
    box.activate(Stop("stop"), stop=["a"])
    with pytest.raises(RigError, match="meanwhile"):
        box.activate(Rollback("revert"), start=[spec], expected={"a": 1})


def test_an_update_that_only_tries_leaves_no_trace(box):
    box.activate(start=[spec := box.spec("a")])
    phases = box.activate(Update("rebuild", only_tries=True), start=[spec])
    assert phases[-1] == "restoring what served before" and box.process("a") and not box.events("a")


def test_running_requests_get_their_time(box):
    box.activate(start=[spec := box.spec("a")])
    box.script("a", "busy")
    began = time.monotonic()
    box.activate(Stop("stop"), stop=["a"])
    assert time.monotonic() - began >= spec.health.drain and box.record("a").stopped and not box.process("a")


def test_what_is_deployed_in_a_pause_meets_its_gate_when_that_ends(box):
    box.activate(start=[box.spec("a")])
    box.activate(BeginPause(3600, ["a"]))
    box.activate(start=[new := box.spec("a", *NEW)])
    pause = box.rig.state().pause
    assert not (box.process("a") or box.record("a").current.is_gated) and 3500 < pause.until - time.time() <= 3600
    with pytest.raises(RigError, match="paused"):
        box.activate(Deploy(compare=True), start=[box.spec("a")])
    box.script("a", "nonsense")
    with pytest.raises(RigError, match="stays paused"):
        box.activate(Start("start"), start=[new], resume=pause)
    box.script("a", "")
    box.activate(Start("start"), start=[new], resume=pause)
    assert box.flags("a") == list(NEW) and box.record("a").current.is_gated and not box.rig.state().pause


def test_a_model_on_demand_stays_loaded_only_if_it_was_loaded_or_is_named(watched):
    watched.activate(start=[a := watched.on_demand("a"), watched.on_demand("b")])
    assert not (watched.process("a") or watched.process("b"))
    watched.activate(Start("start", load=["a"]), start=[a])
    assert watched.reported("a").state == "healthy"
    watched.activate(start=[watched.on_demand("a", *NEW), watched.on_demand("b", *NEW)])
    assert (watched.flags("a"), watched.flags("b"), watched.reported("a").state) == (list(NEW), None, "healthy")


@pytest.mark.parametrize("flags", [(), BROKEN], ids=["passes", "fails"])
def test_a_model_that_makes_room_for_a_gate_is_put_back(watched, flags):
    watched.activate(start=[watched.on_demand("a", share="gpu")])
    watched.load("a")
    server = watched.process("a")
    with pytest.raises(RigError) if flags else contextlib.nullcontext():
        watched.activate(start=[watched.on_demand("b", *flags, share="gpu")])
    assert watched.reported("a").state == "healthy" and watched.process("a") != server
    assert not (watched.process("b") or watched.incidents("a") or watched.models().candidate)


def test_the_users_own_check_must_pass(box):
    with pytest.raises(RigError, match="exited with status 1"):
        box.activate(start=[box.spec("a", own_check=OwnCheck(["false"]))])


def test_a_port_that_is_given_up_can_be_taken_in_the_same_change(box):
    box.activate(start=[a := box.spec("a")])
    box.activate(start=[box.spec("b", port=a.port)], stop=["a"])
    assert box.process("b") and not box.process("a")


def test_a_foreign_server_is_measured_for_its_successor_before_anything_stops(box):
    silent = ForeignLaunch(ForeignServer(bind="127.0.0.1", port=free_port(), pids=[os.getpid()]))
    with pytest.raises(RigError, match=r"does not answer.*Nothing was stopped"):
        box.activate(Deploy(replace=[Replacement(silent, successor="a")]), start=[box.spec("a")])


def test_an_idle_generation_is_installed_and_started_to_be_compared(box, monkeypatch):
    box.activate(start=[old := box.on_demand("a", gate=Gate("health"))])
    installed = []
    monkeypatch.setattr(Runtime, "install", lambda runtime: installed.append(runtime.spec))
    box.activate(Deploy(compare=True), start=[new := box.on_demand("a", *NEW, gate=Gate("health"))])
    assert installed == [old, new] and box.log("a") == ["start", "start", "start --version 2"]


def test_an_undo_gives_a_new_monitor_only_to_the_models_of_its_trial(box):
    box.activate(start=[box.on_demand("a"), box.on_demand("b")])
    before = {name: box.record(name).activated for name in "ab"}
    with pytest.raises(RigError, match="Requests load the previous generation of a,"):
        box.activate(start=[box.on_demand("a", *BROKEN)])
    assert [box.record(name).activated > before[name] for name in "ab"] == [True, False]


@pytest.mark.parametrize("script", ["busy", "busy new-requests"], ids=["stuck", "asked on its own port without end"])
def test_a_change_does_not_wait_out_the_limit_for_a_server_that_will_not_finish(box, script):
    box.activate(start=[spec := box.spec("a", health=dataclasses.replace(HEALTH, drain_limit=30))])
    box.script("a", script)
    began = time.monotonic()
    assert not draining.wait(runtimes.runtime_for(box.rig, spec), is_urgent=False)
    assert time.monotonic() - began < spec.health.drain_limit
