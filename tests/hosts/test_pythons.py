"""The agent on the oldest Python and on the newest. Both are conda's, which lack some of the module `os`."""

import pytest

from harness import machines, parts
from harness.project import answers

IMPORT_ALL = """
import importlib, pkgutil, sys
sys.path.insert(0, sys.argv[1])
import llamarig
for module in pkgutil.walk_packages(llamarig.__path__, "llamarig."):
    if module.name not in ("llamarig.agent.jobs.convert", "llamarig.common.hub_client"):  # these need libraries
        try:
            print(importlib.import_module(module.name).__name__)
        except ModuleNotFoundError as error:  # the gateway's own process has these two
            assert ".gateway." in module.name and error.name in ("aiohttp", "msgspec"), error
"""


@pytest.mark.parametrize("version", parts.PYTHONS)
def test_it_deploys_and_watches(project, boot, remote_tiny, version):
    python = machines.inside(parts.python(version))
    box = boot()
    project.hosts["box"] = box.variables(ansible_python_interpreter=python)
    project.services()["chat"] = remote_tiny(8080)
    project.deploy()
    assert box.search(f"pgrep --full '^{python}.* watchdog'")
    imported = box.sh(f"{python} -W error -I - {box.rig_root}/agent/current", "rig", stdin=IMPORT_ALL)
    assert "llamarig.agent.watchdog.loop" in imported.split()

    pid = project.status("chat")["pid"]
    box.sh(f"kill -KILL {pid}")
    project.replaced(pid)
    assert answers(f"http://{box.address}:8080", box.api_key())
    assert [incident["kind"] for incident in project.incidents("chat")] == ["crash"]
