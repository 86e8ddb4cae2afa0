"""1,000 seeded faults for a whole lab under streaming clients, beside plain `Restart=always` units.

It runs in four parts, each on a fresh lab: `PARTS="1 2" ./run benchmark soak`. A part's result is kept for as long as
the agent's code is the same, and the summary is of all that are kept.
"""

import collections
import contextlib
import json
import os
import random
import statistics
import time

import soak_faults
import soak_lab
from common import say
from harness import parts
from llamarig.agent.system import processes
from llamarig.common import files
from llamarig.common.commands import wait_until
from llamarig.connections import agent

PARTS = [int(each) for each in os.environ.get("PARTS", "1 2 3 4").split()]
FAULTS = int(os.environ.get("FAULTS", "250"))  # of each part
RESULTS = parts.CACHE / "soak" / agent.digest()
WELL_WITHIN = 120
PLAIN_WELL_WITHIN = 4  # more, once llamarig's lab is; it loads in under a second


def endure(lab, fault, chance):
    pids, restarts, began = lab.pids(), lab.restarts_on_demand(), time.monotonic()
    with contextlib.ExitStack() as lab.tracers:
        strike = fault(lab, chance)
        wrong = strike.wrong or lab.wait_until_well(WELL_WITHIN)
        seconds = time.monotonic() - began
        plain = wait_until(lambda: lab.plain_answers(strike.plain), PLAIN_WELL_WITHIN, 0.5) if strike.plain else None
        if plain is False or fault is soak_faults.bad_update:
            soak_faults.mend_plain_unit(lab, strike.plain)
    changed = [place for place, pid in lab.pids().items() if pid != pids[place]]
    changed += [place for place, count in lab.restarts_on_demand().items() if (count or 0) > (restarts[place] or 0)]
    false_restarts = [" ".join(place) for place in changed if place not in strike.may_restart]
    if wrong or false_restarts:
        print(lab.project.run("history --timeline --since 3m", None).text, flush=True)
    if wrong:
        lab.project.run("deploy --host all", None)
        assert not (still := lab.wait_until_well(WELL_WITHIN)), still
    return {
        "kind": fault.__name__,
        "what": strike.what,
        "began": began,
        "ended": time.monotonic(),
        "seconds": seconds,
        "wrong": wrong,
        "false_restarts": false_restarts,
        "plain_recovered": plain,
        "may_fail": strike.may_fail,
    }


def run_part(number):
    """One host is spared what would end its watchdog, so that the memory is that of one process from start to end."""
    seeds, done = random.Random(number), []
    with soak_lab.running() as lab:
        spared, lab.exposed = ("h0", "h1") if number % 2 else ("h1", "h0")
        assert not (wrong := lab.wait_until_well(WELL_WITHIN)), wrong
        watchdog = lab.watchdog(spared)
        for at in range(1, FAULTS + 1):
            chance = random.Random(seeds.random())
            (fault,) = chance.choices(list(soak_faults.WEIGHTS), list(soak_faults.WEIGHTS.values()))
            done.append(each := endure(lab, fault, chance))
            assert watchdog.alive, f"the watchdog of {spared} has ended"
            each["watchdog_mib"] = processes.memory_mib("VmRSS", f"/proc/{watchdog.pid}/status")  # without its servers
            verdict = each["wrong"] or f"well after {each['seconds']:.1f} s"
            say(f"{number}.{at} {each['what']}", f"{verdict}; false restarts: {each['false_restarts'] or 'none'}")
    outcomes = collections.Counter(request.outcome for request in lab.requests)
    unexcused = [excuse for request in lab.requests if (excuse := without_excuse(request, done))]
    result = {"spared": spared, "faults": done, "requests": outcomes, "unexcused": unexcused}
    files.write_atomic(RESULTS / f"{number}.json", json.dumps(result))


def without_excuse(request, faults):
    """Describes a request that failed though no fault was on its path."""
    during = [each for each in faults if each["began"] <= request.ended and request.began <= each["ended"]]
    excused = [each for each in during if request.model in each["may_fail"]]
    if request.outcome == "garbage":
        excused = [each for each in excused if each["kind"] == "garbage"]
    if request.outcome == "answered" or (excused and request.outcome not in ("wrong model", "hung")):
        return ""
    return f"{request.model}: {request.outcome}, during {[each['what'] for each in during]}"


def summarise(results):
    faults = [each for result in results.values() for each in result["faults"]]
    say("parts", sorted(results))
    say("recovered", f"{sum(not each['wrong'] for each in faults)} of {len(faults)}")
    say("false restarts", sum(len(each["false_restarts"]) for each in faults))
    for kind in (fault.__name__ for fault in soak_faults.WEIGHTS):
        if found := [each for each in faults if each["kind"] == kind]:
            seconds = [each["seconds"] for each in found]
            plain = [each["plain_recovered"] for each in found if each["plain_recovered"] is not None]
            say(
                kind,
                f"{sum(not each['wrong'] for each in found)} of {len(found)}, median {statistics.median(seconds):.0f} "
                f"s, worst {max(seconds):.0f} s; Restart=always {sum(plain)} of {len(plain)}",
            )
    outcomes = collections.Counter()
    for result in results.values():
        outcomes.update(result["requests"])
    say("requests", dict(outcomes))
    say("failed with no fault on their path", [each for result in results.values() for each in result["unexcused"]])
    for number, result in sorted(results.items()):
        mib = [each["watchdog_mib"] for each in result["faults"]]
        say(f"part {number}: MiB of the watchdog of {result['spared']}, every 25th fault", [mib[0], *mib[24::25]])


for part in PARTS:
    run_part(part)
summarise({int(file.stem): json.loads(file.read_text()) for file in RESULTS.glob("*.json")})
