"""A host's ports."""

import pytest

from harness.ansible_repo import write
from llamarig.common.errors import InputError
from llamarig.config.project import Project


def test_the_gateway_and_the_metrics_cannot_share_a_port(tmp_path):
    box = "{rig_gateway: {port: 8000}, rig_metrics: {port: 8000}}"
    write(tmp_path, {"inventory/hosts.yml": f"all: {{hosts: {{box: {box}}}}}"})
    with pytest.raises(InputError, match="rig_gateway and rig_metrics both use port 8000 on box"):
        Project(tmp_path).host("box")
