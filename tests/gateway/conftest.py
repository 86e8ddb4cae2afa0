"""Real HAProxy on the gateway's own files, in front of scripted servers."""

import os
import re

import pytest

from harness import haproxies, scripted_gateway

VERSIONS = [
    haproxies.DEBIAN,
    *haproxies.NEWER_DEBIANS,
    *haproxies.OWN,
]


@pytest.fixture(params=VERSIONS)
def haproxy(request, tmp_path, monkeypatch):
    program = haproxies.install(request.param, tmp_path / "bin")
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
    return program


@pytest.fixture
def gateway(haproxy, tmp_path):
    """ann and bob have keys."""
    with scripted_gateway.Gateway(tmp_path / "rig", haproxy) as running:
        yield running
        faults = re.findall(r".*(?:Lua(?! script)|Current worker .* exited|bogus).*", running.log)
    assert not faults
