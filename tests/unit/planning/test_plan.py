"""What was deployed, what has happened since, and what the inventory says now: the steps that follow."""

import dataclasses

import pytest

from harness import deployed
from harness.deployed import host, later, record, seen, started, state, stopped
from llamarig.planning import planner
from llamarig.planning.plan import Scope, compare
from llamarig.protocol.state import Source, Trial

A, A_CHANGED = "a: {args: -c 512}", "a: {args: -c 1024}"
B = "b: {port: 8081, model: /other.gguf}"
X, X_CHANGED = "x: {share: gpu}", "x: {share: gpu, args: -c 1024}"
Y, Y_CHANGED = "y: {share: gpu, model: /other.gguf}", "y: {share: gpu, model: /other.gguf, args: -c 1024}"
LAZY = "a: {load: on_demand}"
WATCHDOG = "run the watchdog, under systemd"
THEIRS = Source("another digest", "you@desk:/lab", "box")


def plan_for(probed, scope=None):
    inputs = deployed.inputs(probed, scope)
    return compare(planner.plan_services(inputs), probed, inputs.scope)


CASES = {
    "nothing at all": ("", [], "", []),
    "new": ("", [], A, [WATCHDOG, "start a: it is new"]),
    "new, beside another": (A, [], f"{A}, {B}", ["start b: it is new"]),
    "unchanged": (A, [], A, []),
    "unchanged, in other words": (A, [], "a: {args: {ctx-size: 512}}", []),
    "a flag": (f"{A}, {B}", [], f"{A_CHANGED}, {B}", ["start a: --ctx-size 512 -> 1024"]),
    "a flag that is dropped": (A, [], "a: {args: --jinja}", ["start a: --ctx-size 512 -> unset, --jinja unset -> set"]),
    "the port": ("a: {}", [], "a: {port: 9000}", ["start a: --port 8080 -> 9000"]),
    "a secret": ("a: {env: {HF_TOKEN: one}}", [], "a: {env: {HF_TOKEN: two}}", ["start a: $HF_TOKEN changed"]),
    "the runtime": (f"a: {{}}, {B}", [], f"a: {{runtime: process}}, {B}", ["start a: runtime systemd -> process"]),
    "a file on the host": (A, [host(paths=deployed.FILES | {"/m.gguf": "2 2"})], A, ["start a: /m.gguf changed"]),
    "only how it is watched": ("a: {}", [], "a: {health: {interval: 9}}", ["update the record of a, with no restart"]),
    "crashed": (A, [seen("a", state="stopped")], A, ["start a: it is stopped"]),
    "failing": (A, [seen("a", state="failing")], A, ["start a: it is failing"]),
    "loading": (A, [seen("a", state="loading")], A, []),
    "asleep": (A, [seen("a", state="sleeping")], A, []),
    "now on demand": ("a: {}", [], "a: {load: on_demand}", ["check a, to load it on demand: load always -> on_demand"]),
    "idle": (LAZY, [seen("a", state="idle", definition="")], LAZY, []),
    "another idle time": (LAZY, [], "a: {load: on_demand, idle: never}", ["update the record of a, with no restart"]),
    "no longer on demand": (LAZY, [seen("a", state="idle")], "a: {}", ["start a: load on_demand -> always"]),
    "a whole share, now on demand": (
        f"{X}, {Y}",
        [],
        "x: {share: gpu, load: on_demand}, y: {share: gpu, model: /other.gguf, load: on_demand}",
        [f"check {name}, to load it on demand: load always -> on_demand" for name in "xy"],
    ),
    "half activated": (
        f"{A}, {B}",
        [state(trial=Trial(["a"], []))],
        f"{A}, {B}",
        ["start a: an activation of it has not finished"],
    ),
    "its download changed": (A, [seen("a", downloads_changed=True)], A, ["start a: its model's files have changed"]),
    "stopped by the user": (A, [stopped("a")], A, []),
    "stopped and changed": (A, [stopped("a")], A_CHANGED, ["make a ready, and leave it stopped"]),
    "removed": (f"{A}, {B}", [], A, ["remove b"]),
    "another checkout's": (f"{A}, {B}", [record("b", source=THEIRS)], A, []),
    "renamed": (A, [], "c: {args: -c 512}", ["rename a to c", "start c: it is new"]),
    "renamed and changed": (A, [], "c: {args: -c 1024}", ["rename a to c", "start c: it is new"]),
    "renamed while stopped": (
        A,
        [stopped("a")],
        "c: {args: -c 512}",
        ["rename a to c", "make c ready, and leave it stopped"],
    ),
    "replaced on its port": (A, [], "c: {model: /other.gguf}", ["remove a", "start c: it is new"]),
    "new alternatives": (
        "",
        [],
        f"{X}, {Y}",
        [WATCHDOG, "start x: it is new", "check that y answers, and leave it stopped"],
    ),
    "unchanged alternatives": (f"{X}, {Y}", [], f"{X}, {Y}", []),
    "a switch is kept": (f"{X}, {Y}", [stopped("x"), started("y")], f"{X}, {Y}", []),
    "the running alternative changes": (f"{X}, {Y}", [], f"{X_CHANGED}, {Y}", ["start x: --ctx-size unset -> 1024"]),
    "the idle one displaces it": (
        f"{X}, {Y}, {B}",
        [],
        f"{X}, {Y_CHANGED}, {B}",
        ["restart x, to check an alternative in its place", "check that y answers, and leave it stopped"],
    ),
    "a share that is stopped whole": (
        f"{X}, {Y}",
        [stopped("x")],
        f"{X}, {Y_CHANGED}",
        ["make y ready, and leave it stopped"],
    ),
    "two that run become alternatives": (
        f"a: {{}}, {B}",
        [],
        "a: {share: gpu}, b: {share: gpu, port: 8081, model: /other.gguf}",
        [
            "stop b, as an alternative runs in its place",
            "update the record of a, with no restart",
            "update the record of b, with no restart",
        ],
    ),
    "the running alternative is removed": (f"{X}, {Y}", [], Y, ["remove x", "start y: it is stopped"]),
    "the idle alternative is removed": (f"{X}, {Y}", [stopped("x")], X, ["remove y"]),
    "no watchdog": (A, [host(watchdog="")], A, [WATCHDOG]),
    "an older watchdog": (A, [host(agent_digest="newer")], A, [WATCHDOG]),
    "only plain processes": (
        "",
        [],
        "a: {runtime: process}",
        ["run the watchdog, under process", "start a: it is new"],
    ),
    "no lingering": (A, [host(linger=False)], A, ["enable lingering, so that services outlive the login"]),
}


@pytest.mark.parametrize("case", CASES)
def test_steps(tmp_path, case):
    before, since, now, expected = CASES[case]
    plan = plan_for(later(tmp_path, before, since, now))
    assert plan.steps() == expected
    assert plan.is_empty == (not expected)


def test_an_edited_unit_is_put_back(tmp_path):
    assert "edited on the host" in plan_for(later(tmp_path, A, [seen("a", definition="[Unit]")], A)).start["a"]


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"rig_alerts": {"webhook": "https://ntfy.sh/lab"}}, [WATCHDOG]),
        ({"rig_metrics": {"port": 9100}}, [WATCHDOG]),
        ({"rig_packages": "htop"}, ["install htop"]),
        ({"rig_gateway": {"port": 8000}}, ["start rig-gateway: it is new"]),
        ({"rig_bind": "10.0.0.5"}, ["start a: --host 0.0.0.0 -> 10.0.0.5"]),
    ],
)
def test_a_hosts_variable_changes(tmp_path, variables, expected):
    assert plan_for(later(tmp_path, A, [], A, **variables)).steps() == expected


@pytest.mark.parametrize(
    ("now", "only", "expected"),
    [
        (f"{A_CHANGED}, c: {{port: 8082}}", "a", ["start a: --ctx-size 512 -> 1024"]),
        (f"{A_CHANGED}, c: {{port: 8082}}", "c", ["start c: it is new"]),
        (A_CHANGED, "b", ["remove b"]),
        ("c: {args: -c 512}", "c", ["rename a to c", "start c: it is new"]),
    ],
)
def test_a_plan_for_one_service_leaves_the_others(tmp_path, now, only, expected):
    plan = plan_for(later(tmp_path, f"{A}, {B}", [], now), Scope(only=only))
    assert plan.steps() == expected
    assert ("a" in plan.remove) == bool(plan.renamed)


RELEASE = "update the record of a, with no restart"


@pytest.mark.parametrize(
    ("now", "scope", "held", "expected"),
    [
        (A_CHANGED, Scope(), ["a"], []),
        (A_CHANGED, Scope(force=True), [], ["start a: --ctx-size 512 -> 1024", RELEASE]),
        (A_CHANGED, Scope(updating=True), [], ["start a: --ctx-size 512 -> 1024", RELEASE]),
        ("a: {args: -c 2048}", Scope(), [], ["start a: --ctx-size 512 -> 2048", RELEASE]),
        (A, Scope(), [], [RELEASE]),
        ("c: {args: -c 1024}", Scope(), ["c"], ["rename a to c", "start c: it is new"]),
    ],
)
def test_after_a_rollback_from_a_change(tmp_path, now, scope, held, expected):
    rolled_back_from = deployed.probe(tmp_path, A_CHANGED).host.services["a"].inputs
    plan = plan_for(later(tmp_path, A, [record("a", held_inputs=rolled_back_from)], now), scope)
    assert (plan.held, plan.steps()) == (held, expected)
    assert all(plan.services[name].spec.launch.argv[-2:] == ["--ctx-size", "512"] for name in held)


def test_two_services_share_a_build_and_lost_files_are_made_again(tmp_path):
    built = "a: {engine: llama.cpp}, b: {engine: llama.cpp, port: 8081}"
    probed = later(tmp_path, built, [], built)
    assert plan_for(probed).jobs == []
    plan = plan_for(dataclasses.replace(probed, facts=host(artefacts=[])(probed.facts)))
    assert [job.title for job in plan.jobs] == ["build llama.cpp (unresolved) for cpu"]
    assert plan.start == dict.fromkeys("ab", "its files are gone or cut short")


def test_an_optional_step_alone_is_nothing_to_do(tmp_path):
    locking = "a: {args: --mlock}"
    plan = plan_for(later(tmp_path, locking, [host(memlock_mib=8)], locking))
    assert plan.steps() == ["let me's services lock memory"]
    assert plan.is_empty and not plan.activates
