"""Whatever happens in whatever order, nothing is lost, nothing opens, and no dead model is called healthy."""

import pytest

from harness import random_steps
from harness.watched_lab import watched_lab


@pytest.fixture
def lab(network, tmp_path):
    with watched_lab(network, tmp_path) as made:
        yield made


def test_the_promises_hold_after_every_step(lab):
    random_steps.walk(lab, seed=1, count=25)
    random_steps.repair(lab)
    lab.check()
    lab.check_request("lazy")
    assert lab.counts["status exited 1"] and lab.counts["answers checked"] and lab.counts["answered on demand"]

    # Each check can fail.
    (lab.root / "models/notes.txt").unlink()
    with pytest.raises(AssertionError, match="files are gone"):
        lab.check_files()
    lab.must_be_paused = True
    with pytest.raises(AssertionError, match="a server runs"):
        lab.check_servers()
    lab.must_be_paused = False
    lab.project.run("stop --host box --service lazy")
    with pytest.raises(AssertionError, match="lazy is not loaded"):
        lab.check_request("lazy")
    lab.project.run("stop --host box --service own")
    with pytest.raises(AssertionError, match="own does not answer"):
        lab.check_status()
    lab.keyed, lab.host["rig_api_key"] = True, False
    lab.project.deploy()
    with pytest.raises(AssertionError, match="is open"):
        lab.check_ports()
    lab.project.run("key revoke laptop")
    with pytest.raises(AssertionError, match="laptop is gone"):
        lab.check_keys()
