"""What a release stored opens whole in every later one. The files of a released format are never edited."""

import dataclasses
import json
from pathlib import Path

import pytest

from harness import situations
from llamarig.agent.gateway import registry_store
from llamarig.agent.store.rig import Rig
from llamarig.common import wire
from llamarig.config.lock import Lock
from llamarig.protocol.spec import Kind, Launch, Spec

FORMATS = sorted(Path(__file__).parent.glob("format-*"))
ENTRY = "{model: 'lab/tiny:Q8_0', engine: {git: 'https://example.com/fork.git', ref: main}, args: -c 512}"


def holds(opened, stored):
    if isinstance(stored, dict):
        return all(key in opened and holds(opened[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(opened) == len(stored) and all(map(holds, opened, stored))
    return opened == stored


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_the_state_and_the_lock_open_whole(folder):
    state, lock = Rig(str(folder), "").state(), Lock(folder / "llamarig.lock")
    assert holds(json.loads(wire.dumps(state)), json.loads((folder / "state.json").read_text()))
    assert holds(
        json.loads(wire.dumps(lock.services("box"))), json.loads((folder / "llamarig.lock").read_text())["hosts"]["box"]
    )


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_the_gateways_registry_opens_whole(folder):
    reading = registry_store.store(Rig(str(folder), "")).read()
    stored = json.loads((folder / "services/rig-gateway/registry.json").read_text())
    opened = json.loads(wire.dumps(reading.value))
    assert not reading.fault and reading.value.people.live().keys() == stored["keys"].keys() != set()
    assert holds(opened | {"keys": opened["people"]["keys"]}, stored)


def test_an_unchanged_inventory_still_means_the_stored_service(tmp_path):
    """Or an upgrade of llamarig would restart every model, and end every hold."""
    stored = Rig(str(FORMATS[0]), "").state().serving("chat")
    spec = situations.draft(situations.situation(tmp_path, ENTRY, situations.facts()), pins=stored.pins).spec
    assert (spec.launch, spec.inputs) == (stored.launch, stored.inputs)


def test_a_new_field_changes_no_stored_digest(tmp_path):
    def grown(value):
        later = dataclasses.make_dataclass("Later", [("added", int, 0)], bases=(type(value),), frozen=True)
        return later(**vars(value))

    stored = Rig(str(FORMATS[0]), "").state().serving("chat")
    service = situations.situation(tmp_path, ENTRY, situations.facts()).host.service("chat")
    service = dataclasses.replace(service, models={"model": grown(service.models["model"])})
    assert grown(service).inputs == stored.inputs
    pin = stored.pins.models["model"]
    assert dataclasses.replace(pin, files=list(map(grown, pin.files))).content == pin.content == "0bd9b053dfb3"


@pytest.mark.parametrize(
    ("name", "llama", "kind"),
    [
        ("chat", True, Kind.MODEL),
        ("vllm", False, Kind.OTHER_IMAGE),
        ("rig-gateway", False, Kind.GATEWAY),
        ("rpc:spark:big", False, Kind.RPC_WORKER),
    ],
)
def test_a_record_without_a_kind_gets_one_and_an_earlier_release_can_still_read_it(name, llama, kind):
    spec = Spec(name, "127.0.0.1", 8080, Launch("process", ["server"]), kind=kind)
    stored = json.loads(wire.dumps(spec))
    assert stored["llama"] is llama and wire.decode(Spec, stored) == spec
    del stored["kind"]
    assert wire.decode(Spec, stored).kind is kind
