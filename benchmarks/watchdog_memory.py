"""The watchdog of a gateway's host, through 900 crashes and 90 deploys: far more than its history keeps."""

import os
import signal
import time

import soak_lab
from common import entry, lab, say
from harness.project import eventually
from llamarig.agent.system import processes
from llamarig.agent.watchdog.checker import STABLE_INTERVALS

CRASHES = 900
MODELS = {"one": 8080, "two": 8081}
HEALTH = {"interval": 0.1, "drain": 1}
SIGNALS = (signal.SIGKILL, signal.SIGSEGV, signal.SIGABRT)  # an incident like the last would only be counted


def crash(name, how):
    pattern = rf"^\S*llama-server .*--port {MODELS[name]}"
    (pid,) = box.processes(pattern)
    os.kill(pid, how)
    eventually(lambda: pid not in box.processes(pattern))
    eventually(lambda: soak_lab.ask(box.address, soak_lab.GATEWAY_PORT, key, name, 60) == "answered", 120)
    time.sleep(STABLE_INTERVALS * HEALTH["interval"])  # crashes in quicker succession are met with long pauses


with lab(1) as (project, (box,), _):
    project.hosts["h0"]["rig_gateway"] = {"port": soak_lab.GATEWAY_PORT}
    for name, port in MODELS.items():
        project.services()[name] = entry(port, health=HEALTH, gate={"kind": "completion"}, runtime="process")
        project.services()[name]["args"]["reverse-prompt"] = "."
    project.deploy()
    key = project.run("key add client").out.strip()
    (watchdog,) = box.processes("agent/current watchdog")
    for at in range(1, CRASHES + 1):
        name = list(MODELS)[at % len(MODELS)]
        crash(name, SIGNALS[at % len(SIGNALS)])
        if at % 20 in (0, 1):
            project.services()[name]["args"]["seed"] = at
            project.deploy()
        if at == 1 or at % 50 == 0:
            assert box.processes("agent/current watchdog") == [watchdog]
            say(f"MiB after crash {at}", processes.memory_mib("VmRSS", f"/proc/{watchdog}/status"))
