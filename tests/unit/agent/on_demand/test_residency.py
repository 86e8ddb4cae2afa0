"""The transitions of the record of loaded models, on a clock that the test moves."""

import json

import pytest

from llamarig.agent.on_demand import residency
from llamarig.agent.on_demand.residency import Need, Residency, Stored
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import processes
from llamarig.protocol.state import Proof

PROOF = Proof("boot 1 1")
STEPS = {
    "admit": lambda models: models.admit("a"),
    "put-back": lambda models: models.admit("a", is_put_back=True),
    "adopt": lambda models: models.adopt("a"),
    "ready": lambda models: models.mark_ready("a", PROOF),
    "restarted": lambda models: models.mark_loading("a"),
    "used": lambda models: models.mark_used("a", models.now),
    "used-long-ago": lambda models: models.mark_used("a", 1),
    "fails": lambda models: models.refuse("a", 30, "It crashed.", ""),
    "blocked": lambda models: models.refuse("a", 10, "No room.", "", "no-room"),
    "expire": lambda models: models.expire_obstacles(),
    **{
        reason: lambda models, reason=reason: models.ask_to_unload("a", reason) for reason in ("idle", "asked", "fault")
    },
    "room": lambda models: models.make_room(["a"], {"GPU 0": int(models.now)}),
    "cancel": lambda models: models.cancel_unload("a"),
    "release": lambda models: models.release("a"),
    "trial": lambda models: models.begin_trial(["a"]),
    "candidate": lambda models: models.reserve_for_candidate(Need("new", 1)),
    "evict": lambda models: models.evict_for_candidate(["a"]),
    "candidate-ends": lambda models: models.release_candidate(),
    "give-up": lambda models: models.drop_evicted(["a"]),
    "removed": lambda models: models.keep_only(["b"]),
    "kept": lambda models: models.keep_only(["a"]),
}


def described(models):
    words = []
    if model := models.loaded.get("a"):
        words += [f"ready@{model.ready_at}" if model.ready_at and model.proof else "loading", f"used@{model.used_at}"]
        words += [model.unload_reason, "put-back" * model.is_put_back]
    if failure := models.failures.get("a"):
        words += [failure.state, "refusing" * bool(models.recent_failure("a"))]
    words += [f"evicted@{at}" for at in models.evicted.values()] + [f"due={mib}" for mib in models.due_mib.values()]
    return " ".join(filter(None, [*words, "candidate" * bool(models.candidate), "settling" * models.is_settling]))


# The clock starts at 100, and a number is that many seconds.
@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("admit", "loading used@100"),
        ("admit 3 ready", "ready@103 used@100"),
        ("admit ready 5 used used-long-ago", "ready@100 used@105"),
        ("admit ready restarted", "loading used@100"),
        ("ready restarted used idle cancel release evict", ""),
        ("adopt", "loading used@100"),
        ("admit ready 5 adopt", "ready@100 used@100"),
        ("admit idle", "loading used@100 idle"),
        ("admit idle asked", "loading used@100 idle"),
        ("admit asked room", "loading used@100 room due=100"),
        ("admit room 1 room idle", "loading used@100 room due=100"),
        ("admit room fault", "loading used@100 fault due=100"),
        ("admit fault room", "loading used@100 fault due=100"),
        ("admit idle cancel", "loading used@100"),
        ("admit fault cancel", "loading used@100 fault"),
        ("admit room release 4", "due=100 settling"),
        ("admit release 5", ""),
        ("admit room release admit", "loading used@100"),
        ("fails 29", "failing refusing"),
        ("fails 30 expire", "failing"),
        ("fails 30 admit", "loading used@130 failing"),
        ("fails 30 admit ready", "ready@130 used@130"),
        ("fails admit restarted", "loading used@100"),
        ("blocked 9 expire", "blocked refusing"),
        ("blocked 10 expire", ""),
        ("fails candidate trial", ""),
        ("admit 2 used 5 trial", "evicted@102"),
        ("admit 2 used trial 5 put-back", "loading used@102 put-back"),
        ("admit trial 5 admit", "loading used@105"),
        ("admit trial give-up", ""),
        ("admit candidate evict", "loading used@100 room evicted@100 candidate"),
        ("admit idle evict", "loading used@100 idle"),
        ("candidate candidate-ends", "settling"),
        ("admit evict removed", ""),
        ("admit evict kept", "loading used@100 room evicted@100"),
    ],
)
def test_transitions(steps, expected):
    now = 100
    models = Residency(Stored(), lambda: now)
    for step in steps.split():
        if step.isdigit():
            now += int(step)
        else:
            STEPS[step](models)
    assert described(models) == expected


@pytest.mark.parametrize(("boot", "loaded"), [(processes.boot_id(), ["a"]), ("earlier", [])], ids=["this", "earlier"])
def test_the_file_keeps_its_keys_and_holds_for_one_boot(tmp_path, boot, loaded):
    rig = Rig(str(tmp_path), "")
    rig.create()
    model = {"since": 1, "used": 2, "ready": 3, "proof": None, "leaving": "idle", "is_put_back": False}
    stored = {"stays": {"a": model}, "unable": {}, "guest": None, "displaced": {"b": 1}, "freed": 0, "due_mib": {}}
    (file := tmp_path / "run/residency.json").write_text(json.dumps(stored | {"boot": boot}))
    with residency.changing(rig) as models:
        assert list(models.loaded) == loaded
    assert (json.loads(file.read_text()) == stored | {"boot": boot}) == bool(loaded)
