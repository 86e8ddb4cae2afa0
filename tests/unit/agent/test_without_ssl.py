"""A Python that was built by hand may lack ssl. Only a gateway, reports to one, and servers with TLS need it."""

import subprocess
import sys

SCRIPT = """
import sys
sys.modules["ssl"] = sys.modules["_ssl"] = None
import llamarig.agent.operations, llamarig.agent.watchdog.loop
from llamarig.agent.runtimes import api
from llamarig.protocol.spec import Launch, Spec
print(repr(api.certificate(Spec("chat", "127.0.0.1", 1, Launch("process", [])))))
"""


def test_the_agent_loads_and_looks_at_a_plain_server():
    ran = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=60)
    assert (ran.stdout, ran.stderr) == ("''\n", "")
