"""Whose a service is, what may be removed, and what `status`, `doctor` and `prune` make of a host."""

import dataclasses

import pytest

from harness import deployed
from harness.deployed import HERE, host, later, record, seen, stopped
from llamarig.config.coverage import Coverage
from llamarig.config.lock import HostRecord, Locked
from llamarig.planning import differences, findings, leftovers, ownership, planner
from llamarig.planning.plan import Plan, Scope
from llamarig.planning.probed import Checkout
from llamarig.planning.provision.step import Command, Step
from llamarig.protocol.cards import Nvidia
from llamarig.protocol.jobs import Download, Job, StoredItem
from llamarig.protocol.pins import ModelPin, PinnedFile, Pins
from llamarig.protocol.state import Generation, Source

A, CHANGED = "a: {args: -c 512}", "a: {args: -c 1024}"
A_AND_B = A + ", b: {port: 8081}"
THERE = Checkout("you@desk:/lab")
FIRST_RELEASE = record("a", source=None)
UNSEEN = "me@laptop:/lab deployed it, from an inventory that this checkout has not seen."
HAS_CHANGED = "The inventory has changed since it was deployed."


@pytest.mark.parametrize(
    ("since", "now", "checkout", "strangers", "dropped"),
    [
        ([], CHANGED, HERE, {}, []),
        ([], "", HERE, {}, ["a"]),
        ([], A, THERE, {}, []),  # it says the same
        ([], CHANGED, THERE, {"a": HERE.name}, []),
        ([], "", THERE, {"a": HERE.name}, []),
        ([], "", dataclasses.replace(THERE, takes_over=True), {}, ["a"]),
        (
            [record("a", source=Source("x", HERE.name, "box"))],
            "",
            Checkout(host_record=HostRecord({"a": "x"})),
            {},
            ["a"],
        ),
        ([record("a", source=Source("x", HERE.name, "another name"))], "", HERE, {"a": HERE.name}, []),
        ([FIRST_RELEASE], A, HERE, {}, []),
        ([FIRST_RELEASE], CHANGED, HERE, {"a": "me"}, []),
        ([FIRST_RELEASE], "", Checkout(locked={"a": Locked(1, Pins())}), {}, ["a"]),
        ([FIRST_RELEASE], "", Checkout(locked={"a": Locked(0, Pins())}), {"a": "me"}, []),
    ],
)
def test_whose_it_is(tmp_path, since, now, checkout, strangers, dropped):
    probed = later(tmp_path, A, since, now, checkout)
    assert (ownership.unknown_services(probed), ownership.dropped(probed)) == (strangers, dropped)
    assert len(ownership.refusals(probed, "")) == (1 if strangers and now else 0)
    assert len(planner.left_alone(probed)) == (1 if strangers and not now else 0)
    assert ownership.refusals(probed, "another") == []


@pytest.mark.parametrize(("locked", "strangers"), [(1, {"a": "you"}), (2, {}), (3, {})])
def test_a_lock_of_the_first_release_must_have_seen_the_last_deploy(tmp_path, locked, strangers):
    spec = later(tmp_path, A, [], A).facts.state.serving("a")
    generations = [
        Generation(1, 0, "me", "deploy", spec),
        Generation(2, 0, "you", "deploy", spec),
        Generation(3, 0, "me", "rebuild", spec),
    ]
    since = [record("a", source=None, generations=generations)]
    checkout = Checkout(locked={"a": Locked(locked, Pins())})
    assert ownership.unknown_services(later(tmp_path, A, since, "", checkout)) == strangers


KNEW_THE_FILE = dataclasses.replace(HERE, host_record=HostRecord(files=["box.yml"]))


@pytest.mark.parametrize(
    ("coverage", "checkout", "said"),
    [
        (Coverage(), HERE, ""),
        (Coverage(lists_services=False), HERE, "box runs a, and its inventory entry has no rig_services."),
        (Coverage(unread={"a": "hosts.yml:4"}), HERE, "hosts.yml:4: a is not under rig_services"),
        (Coverage(encrypted=["box.yml"]), HERE, "a may be listed in box.yml, which is encrypted."),
        (Coverage(encrypted=["box.yml"]), KNEW_THE_FILE, "box.yml held settings of box and is now encrypted."),
        (Coverage(encrypted=["vault.yml"]), KNEW_THE_FILE, ""),
        (Coverage(False, encrypted=["box.yml"]), dataclasses.replace(KNEW_THE_FILE, takes_over=True), ""),
    ],
)
def test_silence_is_no_order_to_delete(tmp_path, coverage, checkout, said):
    probed = later(tmp_path, A, [], "", checkout)
    probed = dataclasses.replace(probed, host=dataclasses.replace(probed.host, coverage=coverage))
    assert [error.cause[: len(said)] for error in ownership.refusals(probed, "")] == ([said] if said else [])


@pytest.mark.parametrize(
    ("checkout", "has_lock", "now", "expected"),
    [
        (HERE, False, "a: {port: 9000}", "/old"),
        (THERE, False, A, ""),
        (THERE, True, A, "/old"),
        (THERE, True, "a: {port: 9000}", ""),  # a copy of the project, which is to be a second lab
    ],
)
def test_a_former_rig_root(tmp_path, checkout, has_lock, now, expected):
    old = deployed.after_deploy(deployed.probe(tmp_path, A)).state
    if has_lock:
        checkout = dataclasses.replace(checkout, host_record=HostRecord({"a": old.services["a"].source.digest}))
    assert ownership.former_root(later(tmp_path, "", [host(other_rigs={"/old": old})], now, checkout)) == expected


@pytest.mark.parametrize(("deployer_of_b", "expected"), [(HERE, "/old"), (THERE, "")])
def test_a_rig_on_other_ports_is_a_former_one_only_if_this_checkout_deployed_all(tmp_path, deployer_of_b, expected):
    source = Source("x", deployer_of_b.name, "box")
    old = later(tmp_path, A_AND_B, [record("b", source=source)], A_AND_B).facts.state
    checkout = dataclasses.replace(HERE, host_record=HostRecord({"b": "x"}))
    probed = later(tmp_path, "", [host(other_rigs={"/old": old})], "a: {port: 9000}", checkout)
    assert ownership.former_root(probed) == expected


@pytest.mark.parametrize(
    ("since", "now", "more", "said"),
    [
        ([], A, {}, ""),
        ([], CHANGED, {}, HAS_CHANGED),
        ([], A, {"rig_bind": "10.0.0.5"}, HAS_CHANGED),
        ([], A, {"rig_runtime": "process"}, HAS_CHANGED),
        ([], A, {"rig_runtime": "systemd"}, ""),
        ([], "", {}, "It is no longer in the inventory."),
        ([], CHANGED, {"checkout": THERE}, UNSEEN),
        ([seen("a", definition="[Unit]")], A, {}, "Its unit or Compose file was edited on the host."),
    ],
)
def test_drift(tmp_path, since, now, more, said):
    assert differences.drift("a", later(tmp_path, A, since, now, **more)) == said


def test_a_hold_is_told_with_the_way_out_of_it(tmp_path):
    since = [
        host(disk_free_mib=99999),
        record("a", held_inputs=deployed.probe(tmp_path, CHANGED).host.service("a").inputs),
    ]
    (finding,) = findings.about_host(later(tmp_path, A, since, CHANGED))
    assert finding.what == "a stays on its rolled-back version." and "deploy --host box --force" in finding.remedy
    assert differences.drift("a", later(tmp_path, A, since, CHANGED)) == "It is held after a rollback."
    assert differences.drift("a", later(tmp_path, A, since, CHANGED, rig_api_key=False)) == HAS_CHANGED


def failed_check(facts):
    facts.state.services["a"].current.figures.checks.update({"image": False, "long input": True, "tools": False})
    return facts


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        (host(), []),
        (stopped("a"), []),
        (seen("a", state="failing", reason="It hung."), [("problem", "a is failing. It hung.")]),
        (seen("a", gpu_share=0.5), [("warning", "a: Only about 50% of it is on the GPU")]),
        (seen("a", definition="[Unit]"), [("warning", "a: Its unit or Compose file was edited")]),
        (failed_check, [("warning", "a: It has a projector, and fails on images.")]),
        (host(watchdog=""), [("problem", "The watchdog is not running.")]),
        (host(disk_free_mib=10239), [("warning", "Only 10.0 GiB of disk is free")]),
        (host(disk_free_mib=0, python=""), []),
        (host(nvidia=Nvidia(problem="driver-mismatch")), [("problem", "")]),
    ],
)
def test_what_doctor_finds_on_a_host(tmp_path, event, expected):
    found = findings.about_host(later(tmp_path, A, [host(disk_free_mib=10240), event], A))
    assert [each.level for each in found] == [level for level, _ in expected]
    assert all(each.what.startswith(what) for each, (_, what) in zip(found, expected, strict=True))


RUNNABLE = Step("install x", [Command(["true"])])


@pytest.mark.parametrize(
    ("step", "changes", "level", "remedy"),
    [
        (RUNNABLE, {}, "warning", "Run `provision`."),
        (RUNNABLE, {"commands": {}}, "problem", "Do it as root."),
        (RUNNABLE, {"commands": {}, "uid": 0}, "warning", "Run `provision`."),
        (dataclasses.replace(RUNNABLE, runs_as="user"), {"commands": {}}, "warning", "Run `provision`."),
        (Step("install x"), {}, "problem", "Do it as root."),
        (Step("install x", optional=True), {}, "warning", "Do it as root."),
    ],
)
def test_a_step_is_a_problem_where_llamarig_cannot_take_it(tmp_path, step, changes, level, remedy):
    (found,) = findings.about_plan(Plan({}, Scope(), provision=[step]), later(tmp_path, "", [host(**changes)], ""))
    assert (found.level, found.remedy) == (level, remedy)


@pytest.mark.parametrize(
    ("free", "said"), [(2048, []), (2047, ["The downloads need 2.0 GiB, which is more than is free."])]
)
def test_downloads_must_fit_on_the_disk(tmp_path, free, said):
    job = Job.create(Download(ModelPin("o/r", "o/r", "1", [PinnedFile("m.gguf", 2**31)])), "download", "m")
    found = findings.about_plan(Plan({}, Scope(), jobs=[job]), later(tmp_path, "", [host(disk_free_mib=free)], ""))
    assert [each.what for each in found] == said


HUB = "a: {model: 'o/r:Q8_0'}"


@pytest.mark.parametrize(
    ("now", "leftover", "wanted"),
    [
        (A, StoredItem("engines/x", 1), False),
        (CHANGED, StoredItem("engines/x", 1), True),  # a deploy that was cut off may have built it
        (A_AND_B, StoredItem("engines/x", 1), True),
        (CHANGED, StoredItem("engines/x", 1, has_served=True), False),
        (HUB, StoredItem("cache/x", 1), False),
        (HUB, StoredItem("models/o/r/1/m-q8_0.gguf", 1), True),
        (HUB, StoredItem("models/o/r/1/m-Q4_0.gguf", 1), False),
        (HUB, StoredItem("models/o/r/1/mmproj-F16.gguf", 1), True),
        (HUB, StoredItem("models/o/r/1/model.safetensors", 1), True),
        (HUB, StoredItem("models/o/other/1/m-Q8_0.gguf", 1), False),
        ("a: {model: o/r/m-00001-of-00002.gguf}", StoredItem("models/o/r/1/m-00002-of-00002.gguf", 1), True),
        ("a: {model: o/r/m.gguf}", StoredItem("models/o/r/1/n.gguf", 1), False),
    ],
)
def test_what_prune_keeps_for_the_inventory(tmp_path, now, leftover, wanted):
    assert leftovers.is_wanted(leftover, later(tmp_path, A, [], now)) == wanted


def test_prune_keeps_every_model_where_the_services_could_not_be_read(tmp_path):
    probed = later(tmp_path, A, [], "")
    unclear = dataclasses.replace(
        probed, host=dataclasses.replace(probed.host, coverage=Coverage(lists_services=False))
    )
    model = StoredItem("models/o/r/1/m.gguf", 1)
    assert (leftovers.is_wanted(model, probed), leftovers.is_wanted(model, unclear)) == (False, True)


def test_a_checkout_without_the_users_own_check_does_not_say_the_same(tmp_path):
    plain, checked = (deployed.probe(tmp_path, each) for each in ("a: {}", "a: {gate: {command: [check]}}"))
    assert len({ownership.source("a", each.host, each.checkout).digest for each in (plain, checked)}) == 2
