"""A deployed server beside the same command started by hand. Both are new, since a used cache slows a server down."""

import shlex
import statistics

from common import entry, lab, say, timed
from harness.project import eventually, http

BODY = {"prompt": "Once upon a time", "max_tokens": 12, "ignore_eos": True, "temperature": 0}
DEPLOYED, BY_HAND = 8080, 8081


def seconds(port):
    return timed(lambda: http("POST", f"http://{box.address}:{port}/v1/completions", json=BODY).raise_for_status())


with lab(1) as (project, (box,), _):
    project.hosts["h0"]["rig_api_key"] = False
    project.services()["chat"] = entry(DEPLOYED, gate={"kind": "health"})
    project.run("deploy --host h0")
    command = shlex.join(project.report("plan")["services"]["chat"]["argv"]).replace(str(DEPLOYED), str(BY_HAND))
    box.sh(f"setsid {command} >/dev/null 2>&1 & sleep 3", "rig")
    eventually(lambda: http("GET", f"http://{box.address}:{BY_HAND}/health").ok)
    ratios = []
    for _ in range(60):
        first, second, third, fourth = map(seconds, (DEPLOYED, BY_HAND, BY_HAND, DEPLOYED))
        ratios.append((second + third) / (first + fourth))
    say("deployed over by hand, in tokens/s; quartiles", [round(each, 3) for each in statistics.quantiles(ratios)])
