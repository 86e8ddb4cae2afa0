"""Whether `rebuild` rejects faulty builds of the real llama.cpp tree, and promotes harmless ones.

PARTS names those to run, with commas. `slow`, `quiet` and `versions` need an idle machine, and the others do not.
`busy` keeps a core spinning, unless SPIN=0 says that other work does that.
On a machine with an NVIDIA card, the builds are for that.
"""

import collections
import contextlib
import itertools
import json
import os
import shutil
import sys
import tempfile
import threading
import time
from pathlib import Path

import requests

import seeded_faults
from common import say
from harness import parts
from harness.project import Project, free_port, http, url

HAS_A_GPU = bool(shutil.which("nvidia-smi"))
HARMLESS = int(os.environ.get("HARMLESS", "17"))  # commits, in each of `quiet` and `busy`
CONDA_BUILDS = os.environ.get("BUILDS", "7423,7700,7880,8224,8606,8646,9222")
COMMENTED = ("README.md", "src/llama-vocab.cpp", "README.md", "ggml/src/ggml-cpu/vec.cpp", "src/llama-batch.cpp")
QUICK_KERNELS = "target_compile_options(ggml-cpu PRIVATE -O3)\ntarget_compile_options(ggml-base PRIVATE -O3)\n"
CLIENT_PAUSE, MOST_REQUESTS = 5, 5000


class Lab:
    """This machine, with one model behind a gateway, and a client that asks every few seconds."""

    def __init__(self, folder, threads, conda=None):
        self.project, self.tree, root = Project(folder / "project"), folder / "fork", folder / "rig"
        self.replies, self._ended = collections.Counter(), threading.Event()
        cmake = {"LLAMA_BUILD_UI": "OFF"} if HAS_A_GPU else parts.QUICK_BUILD
        engine = {"conda": f"llama.cpp =={conda} cpu*"} if conda else {"git": self.tree, "cmake": cmake}
        args = {"ctx-size": 16384 if HAS_A_GPU else 4096, "parallel": 2, "threads": threads}
        self.entry = {"engine": engine, "model": parts.model(), "port": free_port(), "args": args}
        self.entry["gate"] = {"kind": "chat" if HAS_A_GPU else "completion"}
        host = {"ansible_connection": "local", "rig_runtime": "process", "rig_root": root}
        self.project.hosts["local"] = host | {"rig_services": {"chat": self.entry}}
        if not HAS_A_GPU:  # a GPU's machine may reach no package index
            self.project.env |= parts.offline_pip()
            self.project.hosts["local"]["rig_gateway"] = {"port": free_port()}
        if not conda:
            parts.run("git", "clone", parts.source(), self.tree)
            if not HAS_A_GPU:
                self.commit("Optimise the kernels", "CMakeLists.txt", QUICK_KERNELS)
        self.project.run("provision")
        (parts.CACHE / "ccache").mkdir(exist_ok=True)
        (root / "cache/ccache").symlink_to(parts.CACHE / "ccache")

    def __enter__(self):
        self.project.run("deploy", timeout=7200)
        if gateway := self.project.hosts["local"].get("rig_gateway"):
            key = self.project.run("key add client").out.strip()
            threading.Thread(target=self._ask, args=(url(gateway), key), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._ended.set()
        say("the client's replies, by status", dict(self.replies))
        self.project.run("destroy --yes", None)

    def _ask(self, address, key):
        for _ in range(MOST_REQUESTS):
            if self._ended.wait(CLIENT_PAUSE):
                return
            body = {"model": "chat", "prompt": "Once upon a", "max_tokens": 2}
            try:
                self.replies[http("POST", f"{address}/v1/completions", key, json=body, timeout=900).status_code] += 1
            except requests.RequestException as error:
                self.replies[type(error).__name__] += 1

    def commit(self, subject, file="README.md", added="\n"):
        with (self.tree / file).open("a") as opened:
            opened.write(added)
        parts.git(self.tree, "commit", "--all", "--message", subject)
        return parts.git(self.tree, "rev-parse", "HEAD")

    def update(self, what, *words):
        """Says how it went, and returns `promoted`, `rejected` or `unclear`."""
        began = time.monotonic()
        report = json.loads(self.project.run([*(words or ["rebuild"]), "--json"], None, timeout=7200).out)
        changes = report["hosts"]["local"]
        error = changes.get("error", "")
        outcome = "promoted" if not error else "unclear" if "is not rejected" in error else "rejected"
        assert not error or outcome == "unclear" or "failed its gate" in error, error
        rows = {name: f"{old} -> {new}" for table in changes["tables"] for name, old, new in table["rows"]}
        say(what, json.dumps([outcome, round(time.monotonic() - began), error[:300], rows]))
        return outcome


def faulty(lab, faults):
    outcomes, good = collections.Counter(), parts.git(lab.tree, "rev-parse", "HEAD")
    for fault in faults:
        fault.apply(lab.tree)
        lab.commit(fault.name)
        outcomes[outcome := lab.update(fault.name + " (held out)" * fault.held_out)] += 1
        parts.git(lab.tree, "reset", "--hard", good)
        if outcome == "promoted":
            lab.project.run(f"rebuild --ref {good} --accept --force", timeout=7200)
    return outcomes


def harmless(lab):
    outcomes = collections.Counter()
    for at in range(HARMLESS):
        file = COMMENTED[at % len(COMMENTED)]
        lab.commit(f"Harmless {at}", file, f"int harmless_{at}_{len(file)}() {{ return {at}; }}\n")
        outcomes[lab.update(f"a function more in {file}")] += 1
    return outcomes


def versions(folder, builds):
    """Each is compared with the one before it. So one that is not promoted is deployed, which compares nothing."""
    outcomes = collections.Counter()
    with Lab(folder, 1, conda=builds[0]) as lab:
        for before, build in itertools.pairwise(builds):
            outcomes[outcome := lab.update(f"{before} to {build}", "rebuild", "--ref", f"=={build} cpu*")] += 1
            if outcome != "promoted":
                lab.entry["engine"] = {"conda": f"llama.cpp =={build} cpu*"}
                lab.project.run("deploy", timeout=7200)
    return outcomes


def bisect(lab):
    commits, fault, breakable = [], seeded_faults.WRONG[10], lab.tree / "src/llama-io.cpp"
    whole = breakable.read_text()
    for at in range(64):
        if at == 41:
            fault.apply(lab.tree)
        breakable.write_text("#error half merged\n" if at in (30, 31, 32) else whole)
        commits.append(lab.commit(f"Change {at}"))
    began, said = time.monotonic(), lab.project.run("rebuild --bisect", timeout=7200).out
    say("it found the faulty commit", f"fails the gate is {commits[41][:10]}" in said)
    say("the one before it serves", commits[40][:10] in lab.project.status("chat")["build"])
    say("builds that compile", said.count(") passes.") + said.count(") fails."))
    say("builds that do not", said.count(") does not compile."))
    say("seconds", round(time.monotonic() - began))


def run(part, folder):
    if part == "versions":
        return say(part, dict(versions(folder, CONDA_BUILDS.split(","))))
    threads = 2 if part in ("slow", "quiet") else 1
    with contextlib.ExitStack() as stack:
        if part == "busy" and os.environ.get("SPIN") != "0":
            spinning = "import time\nend = time.time() + 7200\nwhile time.time() < end: pass"
            stack.enter_context(parts.running(sys.executable, "-c", spinning))
        with Lab(folder, threads) as lab:
            if part == "bisect":
                return bisect(lab)
            if part == "wrong":
                return say(part, dict(faulty(lab, seeded_faults.WRONG_ON_CUDA if HAS_A_GPU else seeded_faults.WRONG)))
            if part == "slow":
                return say(part, dict(faulty(lab, seeded_faults.SLOW)))
            return say(part, dict(harmless(lab)))


if __name__ == "__main__":
    for name in os.environ.get("PARTS", "wrong,slow,quiet,busy,versions,bisect").split(","):
        with tempfile.TemporaryDirectory() as temporary:
            run(name, Path(temporary))
