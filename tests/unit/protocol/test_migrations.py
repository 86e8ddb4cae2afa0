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
from llamarig.protocol import migrations
from llamarig.protocol.spec import Kind, Launch, Spec

FORMATS = sorted(Path(__file__).parent.glob("format-*"))
ENTRY = "{model: 'lab/tiny:Q8_0', engine: {git: 'https://example.com/fork.git', ref: main}, args: -c 512}"


def holds(opened, stored):
    """Returns whether all that was stored is there. What a spec's `llama` said is in its `kind`."""
    if isinstance(stored, dict):
        return all(key in opened and holds(opened[key], stored[key]) for key in stored.keys() - {"llama"})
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


def stored_state():
    return Rig(str(FORMATS[0]), "").state()


def test_an_unchanged_inventory_still_means_the_stored_service_and_its_build(tmp_path):
    """Or an upgrade of llamarig would build every engine again, and end every hold."""
    state, probed = stored_state(), situations.situation(tmp_path, ENTRY, situations.facts())
    record, service = state.services["chat"], probed.host.service("chat")
    record.held_inputs = record.current.spec.inputs
    assert migrations.has_old_digests(state)
    assert migrations.replace_digests(state, {migrations.old_entry_digest(service): service.inputs})
    assert record.held_inputs == record.current.spec.inputs == service.inputs
    stored = record.current.spec
    probed = situations.situation(tmp_path, ENTRY, situations.facts(state=state, artefacts=stored.artefacts))
    planned = situations.draft(probed, pins=stored.pins)
    assert (planned.spec.launch, planned.jobs) == (stored.launch, [])


def test_a_stored_build_without_tls_is_not_taken_for_a_service_that_needs_it(tmp_path):
    stored = stored_state().serving("chat")
    entry = ENTRY.replace("-c 512", "--ssl-cert-file /c --ssl-key-file /k")
    probed = situations.situation(tmp_path, entry, situations.facts(artefacts=stored.artefacts))
    assert [job.kind for job in situations.draft(probed, pins=stored.pins).jobs] == ["Build"]


def test_a_new_field_changes_no_stored_digest(tmp_path):
    def grown(value):
        later = dataclasses.make_dataclass("Later", [("added", int, 0)], bases=(type(value),), frozen=True)
        return later(**{field.name: getattr(value, field.name) for field in dataclasses.fields(value)})

    service = situations.situation(tmp_path, ENTRY, situations.facts()).host.service("chat")
    later = grown(dataclasses.replace(service, models={"model": grown(service.models["model"])}))
    assert later.inputs == service.inputs == "3e1bd0ecfeb47f26"
    pin = stored_state().serving("chat").pins.models["model"]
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
def test_a_spec_without_a_kind_gets_one_and_loses_its_edition(name, llama, kind):
    spec = Spec(name, "127.0.0.1", 8080, Launch("process", ["server"]), kind=kind)
    stored = json.loads(wire.dumps(spec)) | {"llama": llama, "edition": 2}
    del stored["kind"]
    migrated = migrations.state({"services": {}, "trial": {"names": [], "candidates": [stored]}})
    assert migrated["trial"]["candidates"] == [json.loads(wire.dumps(spec))]


def test_the_latest_change_is_worked_out_from_the_generations():
    assert (stored_state().latest.reason, stored_state().latest.replaced[0]) == ("rebuild", "chat")
