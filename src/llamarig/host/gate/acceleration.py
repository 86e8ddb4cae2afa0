"""Proves that a server uses its GPU and its drafter. It answers correctly without either, only slowly."""

import contextlib
import glob
import os
import re

from llamarig.host import nvidia, signatures
from llamarig.host.api import Api
from llamarig.host.gate import answers
from llamarig.host.gate.verdict import Wrong
from llamarig.host.processes import Process
from llamarig.host.records.spec import Spec
from llamarig.host.records.state import Figures

DEVICES = {
    "cuda": ("/dev/nvidia", "/dev/dxg"),
    "rocm": ("/dev/kfd", "/dev/dxg"),
    "vulkan": ("/dev/dri/", "/dev/nvidia", "/dev/dxg"),
}
GPU_BUFFER = re.compile(r"(?:CUDA|ROCm|Vulkan)\d+ (?:model )?buffer size = +[1-9]")
REPETITIVE = "Repeat this line ten times: " + "The quick brown fox jumps over the lazy dog by the river bank. " * 12


def on_gpu(spec: Spec, process: Process, log: str) -> bool | None:
    """None where nothing tells."""
    if signatures.shows("cpu-fallback", log):
        return False
    family = process.family()
    holders = nvidia.memory_by_pid() if spec.backend == "cuda" else None
    if GPU_BUFFER.search(log) or any(pid in (holders or {}) for pid in family):
        return True
    # WSL2 and nested containers list no processes, or list them under other PIDs.
    opened = _open_files(family)
    return any(path.startswith(DEVICES[spec.backend]) for path in opened) if opened else None


def check_gpu(spec: Spec, process: Process, log: str) -> list[str]:
    """Returns warnings."""
    proof = spec.backend == "cpu" or on_gpu(spec, process, log)
    if proof is False:
        known = signatures.match(log) or signatures.table()["cpu-fallback"]
        raise Wrong("it was planned for the GPU and runs on the CPU", f"{known.cause} {known.remedy}")
    return [] if proof else [f"{spec.name}: nothing on this host shows whether it runs on the GPU."]


def check_drafts(api: Api, figures: Figures) -> list[str]:
    """Returns warnings."""
    if api.spec.gate.drafts == "no":
        return []
    figures.draft_acceptance = acceptance(api)
    if figures.draft_acceptance is not None:
        return []
    if api.spec.gate.drafts == "must":
        raise Wrong(
            "it was asked to draft and drafted nothing", "Check spec-type, and that the drafter suits the model."
        )
    return [f"{api.spec.name}: n-gram speculation drafted nothing on a repetitive prompt."]


def acceptance(api: Api) -> float | None:
    reply = answers.ask(api, REPETITIVE, {"max_tokens": 96, "ignore_eos": True})
    drafted = reply.get("timings", "draft_n")
    return float((reply.get("timings", "draft_n_accepted") or 0) / drafted) if drafted else None


def _open_files(pids: list[int]) -> list[str]:
    found = []
    for descriptor in (path for pid in pids for path in glob.glob(f"/proc/{pid}/fd/*")):
        with contextlib.suppress(OSError):
            found.append(os.readlink(descriptor))
    return found
