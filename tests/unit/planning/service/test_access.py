"""An earlier generation with today's name, address and key is what a deploy of it would be today."""

import dataclasses
import itertools

import pytest
import yaml

from harness import situations
from llamarig.planning.service import access

SETTINGS = [{"rig_bind": "127.0.0.1"}, {"rig_bind": "0.0.0.0"}, {"rig_bind": "10.0.0.5", "rig_api_key": False}]
ENTRIES = {
    "unit": {"engine": {"path": "/bin/server"}, "args": {"top-k": 3}},
    "process": {"engine": {"path": "/bin/server"}, "runtime": "process"},
    "container": {"engine": {"image": "lab/server"}, "env": {"NOTE": "$HOME"}, "model": "/$m.gguf"},
    "other image": {"engine": {"image": "lab/vllm"}, "command": "--port {port} --served-model-name {name}"},
}


def comparable(launch):
    if launch.runtime != "compose":
        return launch
    return dataclasses.replace(launch, definition=yaml.safe_load(launch.definition))


@pytest.mark.parametrize("kind", ENTRIES)
@pytest.mark.parametrize(("before", "after"), list(itertools.permutations(SETTINGS, 2)))
def test_it_equals_a_fresh_rendering(tmp_path, kind, before, after):
    then, now = (situations.situation(tmp_path, ENTRIES[kind], situations.facts(), **each) for each in (before, after))
    renamed = dataclasses.replace(now.host.services["chat"], name="lab/renamed")
    now = dataclasses.replace(now, host=dataclasses.replace(now.host, services={"chat": renamed}))
    old, today = situations.draft(then).spec, situations.draft(now).spec
    carried = access.carried_over(old, today, now)
    assert comparable(carried.launch) == comparable(today.launch)
    assert (carried.name, carried.bind, carried.keyed) == (today.name, today.bind, today.keyed)
