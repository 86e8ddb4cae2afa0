"""What changes where SELinux is enforcing."""

import pytest
import yaml

from harness.situations import draft, facts, serving, situation
from llamarig.common.errors import RigError
from llamarig.planning.service import cautions, refusals
from llamarig.protocol.facts import Docker

ROOT = {"uid": 0, "selinux": True, "root": "/root/.local/share/llamarig"}


def outcome(tmp_path, host, entry="{}"):
    found = situation(tmp_path, entry, host)
    try:
        refusals.check(draft(found), host)
    except RigError:
        return "refused"
    return "warned" if "SELinux" in " ".join(cautions.warnings_for(draft(found), found)) else "fine"


@pytest.mark.parametrize(
    ("changes", "entry", "expected"),
    [
        ({}, "{}", "refused"),
        ({"root": "/opt/llamarig"}, "{}", "warned"),
        ({"uid": 1000}, "{}", "fine"),
        ({"selinux": False}, "{}", "fine"),
        ({}, "{runtime: compose}", "fine"),
    ],
)
def test_only_roots_units_are_confined(tmp_path, changes, entry, expected):
    assert outcome(tmp_path, facts(**ROOT | changes), entry) == expected


def test_a_host_that_serves_all_the_same_is_left_to_it(tmp_path):
    host = facts(**ROOT)
    assert outcome(tmp_path, serving(host, draft(situation(tmp_path, "{}", host)).spec)) == "fine"


def test_a_container_may_read_its_mounts(tmp_path):
    def definition(selinux):
        host = facts(docker=Docker(True, True, selinux=selinux))
        return draft(situation(tmp_path, "{runtime: compose}", host)).spec.launch.definition

    assert "label=disable" in yaml.safe_load(definition(True))["services"]["server"]["security_opt"]
    assert '    security_opt: ["no-new-privileges:true"]\n' in definition(False)  # as it was released
