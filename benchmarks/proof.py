"""`./run proof`: the whole product on this machine's GPU, with a report that can be attached to a bug.

It needs no root and no network, and changes no setting of the card. Without a card it rehearses on the CPU, and
leaves out what is about a card's memory.
"""

import base64
import contextlib
import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import llamarig
import seeded_faults
from harness import hollow, parts
from harness.project import answers, eventually, http, url
from llamarig.agent.activation.gate import common_requests
from llamarig.planning.fit import budget
from proof_lab import BUILD_SECONDS, Lab, Report, Skipped

LOAD_SECONDS = 600
TOOLS = ("git", "cmake", "ninja", "c++", "ccache")
DENSE = {"model": (hollow.qwen3(), "Q2_K")}
MODELS = {
    "Qwen3 32B": DENSE,
    "Qwen3.6 27B, with its projector": {
        "model": (hollow.qwen36(), "Q2_K"),
        "mmproj": (hollow.qwen36_projector(), "BF16"),
    },
    "Qwen3.6 35B-A3B": {"model": (hollow.qwen36(moe=True), "Q2_K")},
    "Gemma 4 26B-A4B": {"model": (hollow.gemma4(), "Q2_K")},
}
TIGHT_MIB = 14000  # of the card, that is left for the trial of the largest context
HOLD_MEMORY = """
import ctypes, sys, time
cuda, context, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
assert not (cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) or cuda.cuCtxSetCurrent(context))
assert not cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(int(sys.argv[1]) << 20))
print("held", flush=True)
time.sleep(3600)
"""


def build_and_gate(lab):
    small = lab.entry({"ctx-size": 8192, "parallel": 2}, model=lab.model)
    lab.want(small=small)
    plan = lab.project.report("plan")
    steps, planned = plan["steps"], plan["services"]["small"]
    assert steps[0].startswith("build"), f"This would need root: {steps[0]}. Do that by hand, and run again."
    toolkit = planned.get("toolkit", "the CPU")
    assert "/rig/toolkits/" not in toolkit, f"Install a CUDA toolkit, or this would download {toolkit}."
    lab.deploy()
    assert answers(url(small)), "It does not answer."
    return f"Built for {toolkit.partition(' at ')[0]}."


def comes_back(lab, fault):
    pid = lab.project.status("small")["pid"]
    address = url(lab.project.services()["small"])
    began = time.monotonic()
    os.kill(pid, fault)
    eventually(lambda: lab.project.status("small")["pid"] not in (None, pid) and answers(address), 120)
    return f"Another answered after {time.monotonic() - began:.1f} s."


def update(lab):
    """Returns the error of a `rebuild`, if it has one, and how far the new build diverged."""
    changes = json.loads(lab.project.run("rebuild --json", None, timeout=BUILD_SECONDS).out)["hosts"]["local"]
    rows = [row for table in changes.get("tables", []) for row in table["rows"] if row[0].startswith("divergence")]
    return changes.get("error", ""), max((new for _, _, new in rows if new != "-"), key=float, default="not measured")


def promotes_a_harmless_commit(lab):
    lab.commit("Change nothing")
    error, divergence = update(lab)
    assert not error, error
    return f"Its largest divergence is {divergence}."


def rejects_a_bad_kernel(lab):
    fault = (seeded_faults.WRONG_ON_CUDA if lab.card else seeded_faults.WRONG)[1]
    file = lab.tree / fault.file
    if not (file.exists() and fault.after in file.read_text()):
        raise Skipped(f"{fault.file} does not have the line that the fault is made for.")
    fault.apply(lab.tree)
    lab.commit(fault.name)
    try:
        error, divergence = update(lab)
    finally:
        parts.git(lab.tree, "reset", "--hard", "HEAD~")
    assert "failed its gate" in error and "diverge" in error, (
        error or f"It was promoted, at a divergence of {divergence}."
    )
    assert answers(url(lab.project.services()["small"])), "The old build does not answer."
    return f"{fault.name}, and its largest divergence is {divergence}."


def use(entry):
    """Sends what makes a server take the most: a long prompt, and a large image if it takes one."""
    bodies = {"/completion": {"prompt": [300] * 4000, "n_predict": 8}}
    if "mmproj" in entry:
        image = f"data:image/png;base64,{base64.b64encode(common_requests.red_png(2048, 2048)).decode()}"
        content = [{"type": "image_url", "image_url": {"url": image}}]
        bodies["/v1/chat/completions"] = {"messages": [{"role": "user", "content": content}], "max_tokens": 1}
    for path, body in bodies.items():
        reply = http("POST", url(entry) + path, json=body, timeout=LOAD_SECONDS)
        assert reply.ok, reply.text


def fit_is_right(lab, files, context=32768):
    entry = lab.hollow_entry(files, {"ctx-size": context})
    lab.clear()
    lab.want(big=entry)
    service, card = lab.fit()
    if not service["fits"]:
        raise Skipped(f"It needs {card['used_mib']:,} MiB, and the card has {card['capacity_mib']:,}.")
    predicted = card["used_mib"] - (service["host_ram_mib"] if lab.card["total_mib"] is None else 0)
    lab.deploy()
    loaded = lab.project.status("big")["gpu_mib"]
    use(entry)
    used = lab.project.status("big")["gpu_mib"]
    if not used:
        raise Skipped("It works, and nvidia-smi does not say how much it holds.")
    figures = f"`fit` said {predicted:,.0f} MiB. It took {loaded:,} to load, and {used:,} after use."
    assert used <= predicted + budget.MARGIN_MIB, f"{figures} That is more than the margin allows."
    return f"{figures} That is {predicted / used - 1:+.1%}."


def the_largest_context_works(lab):
    entry = lab.hollow_entry(DENSE, {"ctx-size": 4096})
    if lab.card["total_mib"] is None:
        raise Skipped("Unified memory is not filled on purpose, since that can freeze the machine.")
    lab.clear()
    lab.want(big=entry)
    with holding(lab.fit()[1]["capacity_mib"] - TIGHT_MIB, lab.card):
        largest = lab.fit()[0]["max_ctx"]
        if not largest:
            raise Skipped("The model is too large for this card.")
        return f"At {largest:,} tokens, {fit_is_right(lab, DENSE, largest)}"


@contextlib.contextmanager
def holding(mib, card):
    """Another program holds that much of the card meanwhile."""
    if mib <= 0:
        yield
        return
    env = os.environ | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": str(card["index"])}
    with parts.running(sys.executable, "-c", HOLD_MEMORY, mib, env=env, stdout=subprocess.PIPE, text=True) as holder:
        assert holder.stdout.readline() == "held\n", "Could not take a part of the card."
        yield


def swaps(lab):
    """By `switch`, since a gateway would need root to be installed."""
    lab.clear()
    services = {name: lab.entry({"ctx-size": 4096}, model=lab.model, share="card") for name in ("one", "other")}
    if lab.card:
        lab.want(big=(big := lab.hollow_entry(DENSE, {"ctx-size": 4096}) | {"share": "card"}))
        services["other"] = big if lab.fit()[0]["fits"] else services["other"]
    lab.want(**services)
    lab.deploy()
    seconds = []
    for name in ("other", "one"):
        began = time.monotonic()
        lab.project.run(f"switch --host local --to {name}", timeout=LOAD_SECONDS)
        seconds.append(time.monotonic() - began)
        assert [each for each, state in lab.project.states().items() if state == "healthy"] == [name]
    assert answers(url(services["one"])), "The small model does not answer."
    return f"To {Path(services['other']['model']).name} took {seconds[0]:.1f} s, and back {seconds[1]:.1f} s."


def prove(lab, report):
    host = lab.host
    cards = ", ".join(gpu["name"] for gpu in host["gpus"]) or "no card, so this is a rehearsal on the CPU"
    system = platform.freedesktop_os_release().get("PRETTY_NAME", "Linux")
    report.add(f"# llamarig {llamarig.__version__} on {cards}\n")
    report.add(f"{system}, {host['cpu']}, {host['cores']} cores, {host['memory_mib']:,} MiB.")
    report.add(f"The driver is {host['driver']}." if host["driver"] else "There is no driver.")
    report.add(f"The small model is {lab.model.name}. The others are hollow: real shapes, with zeros for weights.\n")
    if not report.step("Build the tree, and pass the gate", build_and_gate, lab):
        return
    report.step("Kill the server", comes_back, lab, signal.SIGKILL)
    report.step("Freeze the server", comes_back, lab, signal.SIGSTOP)
    report.step("Promote a harmless commit", promotes_a_harmless_commit, lab)
    report.step("Reject a bad kernel", rejects_a_bad_kernel, lab)
    for name, files in MODELS.items():
        report.step(f"Compare `fit` with what {name} takes", fit_is_right, lab, files)
    report.step("Use the largest context that `fit` allows on a nearly full card", the_largest_context_works, lab)
    report.step("Swap two models", swaps, lab)


def main(source, model, file):
    problems = [f"{tool} is not installed." for tool in TOOLS if not shutil.which(tool)]
    if not (source / "CMakeLists.txt").exists():
        problems.append(f"{source} is no llama.cpp tree: it has no CMakeLists.txt.")
    if not model.is_file():
        problems.append(f"There is no model at {model}.")
    if file.is_relative_to(source):
        problems.append("The report would lie in the tree that is to be copied. Name another place with --report.")
    if problems:
        print(*problems, sep="\n", file=sys.stderr)
        return 2
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    began = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="llamarig-proof-", dir=file.parent) as folder:
        parts.CACHE = parts.PARTS = Path(folder, "cache")  # the hollow models go with the rest
        report, lab = Report(file, {folder: "PROOF", Path.home(): "~"}), Lab(Path(folder), source, model)
        try:
            prove(lab, report)
        except KeyboardInterrupt:
            report.failures += 1
            report.add("- **Interrupted.**")
        finally:
            lab.project.run("cancel --host local", None)
            lab.project.run("destroy --host local --yes", None)
    report.add(f"\n{report.failures} failed, in {(time.monotonic() - began) / 60:.1f} minutes.")
    print(f"The report is {file}")
    return int(bool(report.failures))


if __name__ == "__main__":
    source, model, file = (Path(word).expanduser().resolve() for word in sys.argv[1:])
    file.parent.mkdir(parents=True, exist_ok=True)
    sys.exit(main(source, model, file))
