"""The port of a service that names none."""

import dataclasses

import pytest

from harness import deployed
from harness.deployed import HERE, host, later
from llamarig.config.lock import HostRecord
from llamarig.planning import planner
from llamarig.protocol.facts import Listener

A, B = "a: {port: null}", "b: {port: null, model: /other.gguf}"
TAKEN = host(listeners=[Listener("0.0.0.0", 18100)])

CASES = {
    "each gets its own": ("", [], f"{A}, {B}", {"a": 18100, "b": 18101}),
    "not one that a program holds": ("", [TAKEN], A, {"a": 18101}),
    "not one that a service names": ("", [], f"{A}, b: {{port: 18100}}", {"a": 18101, "b": 18100}),
    "kept, now that it holds it": (A, [TAKEN], A, {"a": 18100}),
    "kept, when another comes before it": (A, [], f"{B}, {A}", {"b": 18101, "a": 18100}),
    "kept, when the one before it goes": (f"{A}, {B}", [], B, {"b": 18101}),
    "kept under a new name": (f"{A}, {B}", [], "c: {port: null, model: /other.gguf}", {"c": 18101}),
    "the one that it named until now": ("a: {port: 9000}", [], A, {"a": 9000}),
    "given up to a service that names it": (A, [], f"{A}, b: {{port: 18100}}", {"a": 18101, "b": 18100}),
    "parted when they no longer share": ("a: {share: x}, b: {share: x}", [], f"{A}, {B}", {"a": 8080, "b": 18100}),
}


def ports(probed):
    return {name: each.spec.port for name, each in planner.plan_services(deployed.inputs(probed)).items()}


@pytest.mark.parametrize("case", CASES)
def test_the_port(tmp_path, case):
    before, since, now, expected = CASES[case]
    assert ports(later(tmp_path, before, since, now)) == expected


def test_a_wiped_host_gets_the_port_in_the_lock_file(tmp_path):
    checkout = dataclasses.replace(HERE, host_record=HostRecord(ports={"b": 18100}))
    assert ports(later(tmp_path, "", [], f"{A}, {B}", checkout)) == {"a": 18101, "b": 18100}
