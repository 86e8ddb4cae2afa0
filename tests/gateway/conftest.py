"""The real gateway, in front of scripted servers."""

import pytest

from harness import scripted_gateway


@pytest.fixture
def gateway(tmp_path):
    """ann and bob have keys."""
    with scripted_gateway.Gateway(tmp_path / "rig") as running:
        yield running
    assert not any(fault in running.log for fault in ("Traceback", "Warning", "never retrieved")), running.log
