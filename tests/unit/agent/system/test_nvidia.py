"""The agent's query of the cards, against drivers that know different fields."""

import pytest

from llamarig.agent.system import nvidia
from llamarig.common import files

SMI = """#!/bin/sh
echo >> "$0.calls"
case $1 in *,{unknown},*) echo 'Field "{unknown}" is not a valid field to query.'; exit 2 ;; esac
echo "0, RTX 5090, 12.0, 32607, 31031, {version}, GPU-a"
"""


@pytest.mark.parametrize(
    ("unknown", "version", "expected", "calls"),
    [
        ("kmd_version", "580.95.05", "580.95.05", 1),
        ("nothing", "610.47 [Deprecated; will be removed in CUDA 14.0. Use KMD Version instead]", "610.47", 1),
        ("driver_version", "700.10", "700.10", 2),
        ("compute_cap", "470.82", "driver-too-old", 1),
    ],
)
def test_the_version_is_read_by_either_name(tmp_path, monkeypatch, unknown, version, expected, calls):
    files.write_atomic(tmp_path / "nvidia-smi", SMI.format(unknown=unknown, version=version), 0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    cards = nvidia.query()
    assert (cards.problem or cards.driver) == expected
    assert len(files.read(tmp_path / "nvidia-smi.calls")) == calls
