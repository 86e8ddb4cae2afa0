"""The tests of the agent once more, on the oldest Python and on the newest. A local host runs on the controller's."""

import pytest

from harness import parts

pytestmark = pytest.mark.slow

LOCAL = ("downloads", "emergencies", "host_command", "on_demand", "services", "watchdog")


@pytest.mark.parametrize("version", parts.PYTHONS)
def test_they_pass(tmp_path, version):
    python = tmp_path / "venv/bin/python"
    parts.run(parts.python(version), "-m", "venv", tmp_path / "venv")
    parts.run(python, "-m", "pip", "install", "--prefer-binary", "-e", f"{parts.REPO}[dev]")
    files = ["tests/unit/agent", "tests/unit/common", *(f"tests/local/test_{name}.py" for name in LOCAL)]
    parts.run(python, "-m", "pytest", "--quiet", f"--basetemp={tmp_path}/t", "tests/gateway", *files, cwd=parts.REPO)
