"""Which versions hold, between the lock file, the host, the other services and unfinished jobs."""

import dataclasses

import pytest

from harness.situations import facts, situation
from llamarig.config.engines import Engine
from llamarig.config.lock import Locked
from llamarig.planning import pins
from llamarig.planning.engine.selection import Choice
from llamarig.protocol.pins import EnginePin, ModelPin, PinnedFile, Pins
from llamarig.protocol.spec import Launch, Spec
from llamarig.protocol.state import Generation, Record, State

URL = "https://example.com/fork.git"
MAIN = f"{URL}#main"


def built(commit, wanted=MAIN):
    return Pins(EnginePin(wanted, commit))


def model(wanted, revision, sha256="same"):
    return ModelPin(wanted, "o/r", revision, [PinnedFile("m.gguf", 1, sha256)])


def service(folder, entry):
    return situation(folder, entry, facts()).host.service("chat")


@pytest.mark.parametrize(
    ("locked", "serving", "expected"),
    [
        ({}, {}, {}),
        ({"a": (1, "lock")}, {}, {"a": (1, "lock")}),  # the host was wiped
        ({}, {"a": (3, "host")}, {"a": (3, "host")}),  # the lock file was deleted
        ({"a": (2, "lock")}, {"a": (3, "host")}, {"a": (3, "host")}),  # another checkout has updated it
        ({"a": (3, "lock")}, {"a": (3, "host")}, {"a": (3, "lock")}),  # the user has edited the lock file
        ({"a": (4, "lock")}, {"a": (3, "host")}, {"a": (4, "lock")}),  # the host is from a backup
        ({"a": (5, "lock")}, {"b": (1, "host")}, {"a": (5, "lock"), "b": (1, "host")}),
    ],
)
def test_the_lock_file_holds_unless_the_host_has_moved_past_it(locked, serving, expected):
    def as_locked(entries):
        return {name: Locked(number, built(commit)) for name, (number, commit) in entries.items()}

    records = {}
    for name, (number, commit) in serving.items():
        spec = Spec(name, "127.0.0.1", 8080, Launch("process", []), pins=built(commit))
        records[name] = Record([Generation(number, 0, "me", "deploy", spec)])
    assert pins.reconciled(as_locked(locked), facts(state=State(services=records))) == as_locked(expected)


@pytest.mark.parametrize(
    ("locked", "of_jobs", "expected"),
    [
        ({}, [], None),
        ({"other": built("theirs"), "chat": built("own")}, [built("job")], "own"),
        ({"other": built("theirs")}, [built("job")], "theirs"),
        ({}, [built("job")], "job"),
        ({"chat": built("own", f"{URL}#dev")}, [], None),  # the inventory names another branch now
        ({"chat": built("own", f"{URL}#dev"), "other": built("theirs")}, [], "theirs"),
        ({"chat": Pins()}, [built("job")], "job"),  # it ran the user's own binary
    ],
)
def test_an_engines_version(tmp_path, locked, of_jobs, expected):
    sources = pins.candidates(
        service(tmp_path, "{}"), {name: Locked(1, each) for name, each in locked.items()}, of_jobs
    )
    pin = pins.engine(Choice("fork", Engine(git=URL, ref="main"), "process", "cpu", []), sources)
    assert (pin.version if pin else None) == expected


@pytest.mark.parametrize(
    ("entry", "sources", "expected"),
    [
        ("{model: 'o/r:Q8_0'}", [], {}),
        ("{model: 'o/r:q8_0'}", [{"model": ("o/r:Q8_0", "1")}, {"model": ("o/r:Q8_0", "2")}], {"model": "1"}),
        ("{model: 'o/r:Q8_0'}", [{"model": ("o/r:Q4_0", "1")}, {"model": ("o/r:Q8_0", "2")}], {"model": "2"}),
        ("{model: 'o/r@v2:Q8_0'}", [{"model": ("o/r:Q8_0", "1")}], {}),
        ("{model: o/r}", [{"drafter": ("o/r", "1")}], {}),  # as a drafter, that name means another file
        ("{model: o/r}", [{"model": ("o/r", "1"), "drafter": ("o/d", "1")}], {"model": "1"}),
        (
            "{model: o/r, drafter: o/d}",
            [{"model": ("o/r", "1")}, {"drafter": ("o/d", "2")}],
            {"model": "1", "drafter": "2"},
        ),
        ("{model: /m.gguf}", [{"model": ("o/r", "1")}], {}),
    ],
)
def test_a_models_revision(tmp_path, entry, sources, expected):
    known = [Pins(models={part: model(*pin) for part, pin in source.items()}) for source in sources]
    assert {part: pin.revision for part, pin in pins.models(service(tmp_path, entry), known).items()} == expected


@pytest.mark.parametrize(
    ("model_bytes", "drafter_bytes", "expected"),
    [
        ("same", "same", {"model": "1", "drafter": "1"}),
        ("new", "same", {"model": "2", "drafter": "1"}),
        ("same", "new", {"model": "1", "drafter": "2"}),
    ],
)
def test_a_refresh_moves_only_what_has_other_bytes(tmp_path, model_bytes, drafter_bytes, expected):
    old = {"model": model("o/r", "1"), "drafter": model("o/d", "1")}
    newest = {"model": model("o/r", "2", model_bytes), "drafter": model("o/d", "2", drafter_bytes)}
    found = pins.refreshed(service(tmp_path, "{model: o/r, drafter: o/d}"), old, newest)
    assert {part: pin.revision for part, pin in found.items()} == expected


def test_another_image_gets_no_projector(tmp_path):
    named = {"model": dataclasses.replace(model("o/r", "1"), companions={"mmproj": [PinnedFile("mmproj.gguf", 1)]})}
    assert list(pins.with_companions(service(tmp_path, "{model: o/r}"), named)) == ["model", "mmproj"]
    other = service(tmp_path, "{model: o/r, engine: {image: vllm/vllm-openai}, command: serve}")
    assert pins.with_companions(other, named) == named
