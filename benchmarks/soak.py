"""100 random faults for two models under streaming load, beside plain `Restart=always` units given the same ones."""

import collections
import contextlib
import os
import random
import signal
import statistics
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import requests

from common import entry, lab, say
from harness import faults, machines, parts
from harness.project import http
from llamarig.agent.jobs import convert
from llamarig.agent.system.processes import Process
from llamarig.common.commands import wait_until

KINDS = ("SIGKILL", "SIGSEGV", "SIGTERM", "SIGSTOP", "hang")
HANGS = KINDS[3:]
QUICK = {"interval": 0.5, "hang_after": 4}  # so that the run takes minutes; the defaults are measured first
QUIET_SECONDS = 11  # between two faults of one service; sooner, the watchdog would back off as from a crash loop
PATIENCE = QUICK["hang_after"] + 15 + 5
BODY = {"prompt": "Once upon a time", "max_tokens": 24, "stream": True, "ignore_eos": True}


def stream(port, tokens=24):
    with contextlib.suppress(requests.RequestException):
        return (
            "[DONE]"
            in http(
                "POST", f"http://{box.address}:{port}/v1/completions", json=BODY | {"max_tokens": tokens}, timeout=6
            ).text
        )
    return False


def load(port):
    for _ in range(5000):
        if done.wait(2):
            return
        stream(port)


def server(port):
    return next(iter(box.processes(rf"^\S+llama-server .*--port {port}")), None)


def strike(port, kind, patience):
    """Seconds until a new process began and until it answered; None if none did."""
    pid, began = server(port), time.monotonic()
    with parts.running(sys.executable, faults.__file__, kind, pid) if kind == "hang" else contextlib.nullcontext():
        if kind != "hang":
            os.kill(pid, getattr(signal, kind))
        if wait_until(lambda: server(port) not in (None, pid), patience, 0.1):
            restarted = time.monotonic() - began
            if wait_until(lambda: stream(port, 1), 30, 0.2):
                return restarted, time.monotonic() - began
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)  # as its owner would in the morning
    wait_until(lambda: stream(port, 1), 30, 0.2)
    return None


def endure(port, kinds, quiet):
    outcomes = []
    for kind in kinds:
        time.sleep(quiet)
        outcomes.append((kind, strike(port, kind, PATIENCE)))
        memory.append(watchdog().memory_mib())
    return outcomes


def watchdog():
    return Process.find(box.processes("agent/current watchdog")[0])


def restarts():
    return sum(each["restarts"] for each in project.report("status", None)["services"].values())


def summarise(label, outcomes):
    say(f"{label}: recovered", f"{sum(bool(times) for _, times in outcomes)} of {len(outcomes)}")
    groups = collections.defaultdict(list)
    for kind, times in outcomes:
        groups["hangs" if kind in HANGS else kind if kind == "SIGTERM" else "crashes"] += [times] if times else []
    for group, found in groups.items():
        figures = [
            f"median {statistics.median(each):.1f} s, worst {max(each):.1f} s" for each in zip(*found, strict=True)
        ]
        say(f"{label}: {len(found)} {group}; new process, and first answer", figures)


unquantised = parts.cached(
    parts.PARTS / "smollm2-f32.gguf",
    lambda staged: convert.convert(parts.snapshot(parts.MODEL_REPO), staged, "F32", "x"),
)
models, done, memory = [machines.inside(each) for each in (parts.model(), unquantised)], threading.Event(), []
with lab(1) as (project, (box,), _), ThreadPoolExecutor(8) as pool:
    project.hosts["h0"]["rig_api_key"] = False
    project.services().update({f"m{at}": entry(8080 + at, model=model) for at, model in enumerate(models)})
    project.run("deploy --host h0")
    try:
        loads = [pool.submit(load, port) for port in (8080, 8081)]
        time.sleep(10)
        before = watchdog().cpu_seconds()
        default_hang = pool.submit(lambda: (time.sleep(30), strike(8080, "hang", 100))[1])
        time.sleep(120)
        say("default settings: watchdog, % of a core", (watchdog().cpu_seconds() - before) / 1.2)
        say("default settings: a hang, new process and first answer, s", default_hang.result())

        for at, (service, model) in enumerate(zip(project.services().values(), models, strict=True)):
            service["health"] = QUICK
            command = f"{machines.inside(parts.server())} -m {model} -c 2048 -t 1 --host 0.0.0.0 --port {8090 + at}"
            box.sh(f"systemd-run -p Restart=always -p StartLimitIntervalSec=0 {command}")
        project.run("deploy --host h0")
        loads += [pool.submit(load, port) for port in (8090, 8091)]
        time.sleep(5)
        chance, counted = random.Random(4), restarts()
        plans = [chance.choices(KINDS, k=50) for _ in models]
        ours = [pool.submit(endure, 8080 + at, plan, QUIET_SECONDS) for at, plan in enumerate(plans)]
        plain = [pool.submit(endure, 8090 + at, plan, 1) for at, plan in enumerate(plans)]
        for label, runs in (("llamarig", ours), ("Restart=always", plain)):
            summarise(label, [outcome for run in runs for outcome in run.result()])
        say("restarts beyond the faults", restarts() - counted - 100)
        say(
            "watchdog MiB after the first, 20th and last fault, and at most",
            (memory[0], memory[19], memory[-1], max(memory)),
        )
    finally:
        done.set()
