"""Who gets room and who gives it up, on a card of 24,000 MiB."""

import pytest

from llamarig.agent.on_demand import needs
from llamarig.agent.on_demand.eviction import Room
from llamarig.agent.on_demand.residency import LoadedModel, Need, Residency, Stored
from llamarig.agent.on_demand.scheduling import Round
from llamarig.protocol.cards import Cards, Gpu, Nvidia
from llamarig.protocol.spec import Demand, Footprint, Launch, Spec
from llamarig.protocol.state import Figures, Generation

GPU, NOW = "GPU 0", 1000
SIZES = {"tiny": 1000, "small": 6000, "medium": 10000, "twin": 10000, "large": 20000}
NEEDS = {
    name: Need(name, port, mib={GPU: mib}, certain_mib={GPU: mib}, gpu="known")
    for port, (name, mib) in enumerate(SIZES.items())
} | {
    "left": Need("left", 10, share="pair", mib={"RAM": 1}),
    "right": Need("right", 11, share="pair", mib={"RAM": 1}),
    "other card": Need("other card", 12, mib={"GPU 1": 9000}, gpu="known"),
    "unmeasured": Need("unmeasured", 13, gpu="unknown"),
}


def room(loaded, taken=0, **more):
    free = {GPU: 24000 - taken - sum(SIZES.get(name, 0) for name in loaded), "GPU 1": 9000, "RAM": 9000}
    return Room(free, needs=NEEDS, loaded={name: NEEDS[name].mib for name in loaded}, **more)


@pytest.mark.parametrize(
    ("loaded", "asked", "victims"),
    [
        (["small", "medium"], "tiny", []),
        (["small", "medium"], "twin", ["small"]),
        (["medium", "small"], "twin", ["medium"]),
        (["small", "medium"], "large", ["small", "medium"]),
        (["tiny", "medium"], "large", ["medium"]),
        (["other card", "left", "medium"], "large", ["medium"]),
        (["medium", "left"], "right", ["left"]),
        (["left", "tiny", "other card"], "unmeasured", ["tiny", "other card"]),
        (["left", "unmeasured"], "tiny", ["unmeasured"]),
    ],
)
def test_the_least_recently_used_go_and_so_do_rivals(loaded, asked, victims):
    assert room(loaded).victims(NEEDS[asked], first_to_go=loaded) == victims


def stay(ready=100, quiet=50, **more):
    """The seconds since it was ready, and since it was used."""
    return LoadedModel(0, NOW - quiet, ready and NOW - ready, **more)


def at_now(**stored):
    return Residency(Stored(**stored), lambda: NOW)


def arranged(stays, waiting, busy=(), freed=0, due=0, in_trial=False, **of_room):
    """`waiting` has the seconds for which each has."""
    loads = at_now(loaded=dict(stays), freed_at=freed and NOW - freed, due_mib={GPU: due})
    turns = Round(loads, dict.fromkeys(NEEDS, Demand(turn=30)), busy, in_trial)
    turns.admit_next({name: NOW - seconds for name, seconds in waiting.items()}, room(stays, **of_room))
    said = [f"{name} loads" for name in loads.loaded if name not in stays]
    said += [f"{name} leaves" for name, each in loads.loaded.items() if each.unload_reason]
    return said + [each.cause for each in loads.failures.values()]


CASES = {
    "there is room": ({"medium": stay()}, {"twin": 0}, {}, ["twin loads"]),
    "a quiet one yields at once": ({"medium": stay(quiet=0.01)}, {"large": 0}, {}, ["medium leaves"]),
    "a busy one keeps its turn": ({"medium": stay(quiet=0)}, {"large": 29}, {"busy": ["medium"]}, []),
    "and no more": ({"medium": stay(quiet=0)}, {"large": 30}, {"busy": ["medium"]}, ["medium leaves"]),
    "its turn begins when it serves": ({"medium": stay(5, 0)}, {"large": 90}, {"busy": ["medium"]}, []),
    "however long it loads": ({"medium": stay(0, 0)}, {"large": 900}, {"busy": ["medium"]}, []),
    "unless its waiters have left": ({"medium": stay(0, 3)}, {"large": 900}, {}, ["medium leaves"]),
    "a gap between requests is no rest": ({"medium": stay(quiet=1)}, {"large": 10}, {}, []),
    "a longer one is": ({"medium": stay(quiet=2)}, {"large": 10}, {}, ["medium leaves"]),
    "none goes before all can": ({"small": stay(), "medium": stay(quiet=0)}, {"large": 5}, {"busy": ["medium"]}, []),
    "first come, first served": ({}, {"large": 1, "medium": 2}, {}, ["medium loads"]),
    "a small one does not slip in": ({"medium": stay(quiet=0)}, {"large": 5, "small": 1}, {"busy": ["medium"]}, []),
    "but one elsewhere does": (
        {"medium": stay(quiet=0)},
        {"large": 5, "other card": 1},
        {"busy": ["medium"]},
        ["other card loads"],
    ),
    "asked for while it leaves": ({"tiny": stay(unload_reason="idle")}, {"tiny": 1}, {}, ["tiny leaves"]),
    "memory that is slow to come free": (
        {"small": stay()},
        {"medium": 2},
        {"taken": 9000, "freed": 1, "due": 18000},
        [],
    ),
    "or never does": ({"small": stay()}, {"medium": 9}, {"taken": 9000, "freed": 6, "due": 18000}, ["small leaves"]),
    "no refusal while it may": ({}, {"large": 0}, {"taken": 10000, "freed": 1}, []),
    "no wait for what was never there": (
        {},
        {"large": 2},
        {"keep_free": {GPU: 5000}, "freed": 1, "due": 19000},
        ["large loads"],
    ),
    "a game has the card, and nobody goes in vain": (
        {"tiny": stay()},
        {"large": 9},
        {"taken": 10000, "others": {"game (PID 7)": 10000}},
        ["It needs 20,000 MiB of GPU 0, and at most 14,000 can be freed. game (PID 7) holds 10,000 MiB."],
    ),
    "a gate has the room": ({}, {"large": 9, "tiny": 1}, {"taken": 10000, "in_trial": True}, ["tiny loads"]),
    "an always loaded rival": (
        {},
        {"left": 1},
        {"fixed": [NEEDS["right"]]},
        ["right, which is always loaded, has its port or its share."],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_turns(case):
    stays, waiting, circumstances, expected = CASES[case]
    assert arranged(stays, waiting, **circumstances) == expected


@pytest.mark.parametrize(
    ("idle", "its_stay", "busy", "leaving"),
    [
        (40, stay(), [], "idle"),
        (60, stay(), [], ""),
        (None, stay(), [], ""),
        (40, stay(), ["tiny"], ""),
        (40, stay(ready=10), [], ""),
        (40, stay(ready=0), [], ""),
    ],
)
def test_it_is_unloaded_after_idle_seconds(idle, its_stay, busy, leaving):
    Round(models := at_now(loaded={"tiny": its_stay}), {"tiny": Demand(idle)}, busy).unload_idle_models()
    assert models.loaded["tiny"].unload_reason == leaving


def test_what_a_trial_displaced_comes_back_only_where_nothing_has_to_go():
    loads = at_now(loaded={"medium": stay()}, evicted={"large": 3, "small": 2, "twin": 1})
    while loads.evicted:
        Round(loads, {}, []).put_back_next(room(loads.loaded))
    assert [(name, each.unload_reason) for name, each in loads.loaded.items()] == [("medium", ""), ("small", "")]


CARD = Nvidia([Gpu(0, "RTX 3090", 86, 24000, 24000)], uuids={"a": 0})
SPARK = Nvidia([Gpu(0, "GB10", 121)], uuids={"a": 0})
MEASURED = Figures(gpu_mib={"a": 10000}, ram_mib=500)
EXPECTED = Footprint(expected_mib={GPU: 9000, "RAM": 100})


@pytest.mark.parametrize(
    ("cards", "figures", "footprint", "mib", "certain", "gpu"),
    [
        (CARD, MEASURED, EXPECTED, {GPU: 10000, "RAM": 500}, {GPU: 9500}, "known"),
        (SPARK, MEASURED, EXPECTED, {"RAM": 10500}, {"RAM": 9500}, "known"),
        (CARD, MEASURED, Footprint(spare_mib=1024), {GPU: 10000, "RAM": 500}, {}, "known"),  # it fits itself
        (CARD, MEASURED, Footprint(0, 15000, True, expected_mib={GPU: 16000}), {GPU: 16000, "RAM": 500}, {}, "known"),
        (CARD, Figures(ram_mib=500), EXPECTED, {GPU: 9000, "RAM": 500}, {}, "known"),  # as under WSL2
        (CARD, Figures(gpu_mib={"a card that is gone": 1}), None, {}, {}, "unknown"),
    ],
)
def test_what_a_service_needs(cards, figures, footprint, mib, certain, gpu):
    spec = Spec("chat", "", 1, Launch("process", []), backend="cuda", footprint=footprint)
    need = needs.of_generation(Generation(1, 0, "", "", spec, figures), Cards(cards))
    assert (need.mib, need.certain_mib, need.gpu) == (mib, certain, gpu)
