"""Checks that a model is on the GPU as planned. From RAM it would answer correctly too, only slowly."""

import re
from dataclasses import dataclass

from llamarig.agent.activation.gate.verdict import CheckFailed
from llamarig.agent.system import gpus, machine
from llamarig.agent.system.processes import Process
from llamarig.common import signatures
from llamarig.protocol import shortcomings
from llamarig.protocol.cards import by_card
from llamarig.protocol.spec import Spec

# On these, too little on the GPU fails the gate. Under Vulkan, a part may be on a card whose memory cannot be read.
MEASURABLE_BACKENDS = ("cuda", "rocm")
GPU_BUFFER = re.compile(r"(?:CUDA|ROCm|Vulkan)\d+ (?:model )?buffer size = +[1-9]")
OFFLOADED = re.compile(r"offloaded (\d+)/([1-9]\d*) layers to GPU")  # newer builds say this only when verbose


@dataclass(frozen=True)
class Placement:
    on_gpu: bool | None  # None if it cannot be determined
    mib: dict[str, int]  # by the card's UUID
    short_share: float | None  # the share of the planned memory that is on the GPU; None if all is


def observe(spec: Spec, process: Process, log: str) -> Placement:
    family = process.family()
    mib = by_card(gpus.held_by(family, gpus.holders())) if spec.backend != "cpu" else {}
    if signatures.shows("cpu-fallback", log):
        on_gpu: bool | None = False
    elif mib or GPU_BUFFER.search(log):
        on_gpu = True
    else:  # WSL2 and nested containers list no processes, or list them under other PIDs
        opened = process.open_files()
        on_gpu = any(path.startswith(machine.GPU_DEVICES[spec.backend]) for path in opened) if opened else None
    return Placement(on_gpu, mib, short_share(spec, sum(mib.values()), log))


def short_share(spec: Spec, held_mib: int, log: str) -> float | None:
    """Returns the share of the plan that is on the GPU, if certainly below 1. `held_mib` includes working memory."""
    planned = spec.footprint
    if not planned:
        return None
    share = 1.0
    if 0 < held_mib < planned.gpu_mib:
        share = held_mib / planned.gpu_mib
    if planned.placed_by_server and (matches := OFFLOADED.findall(log)):
        offloaded, layers = matches[-1]
        share = min(share, int(offloaded) / int(layers))
    return max(0.01, share) if share < 1 else None


def check(spec: Spec, actual: Placement, log: str) -> list[str]:
    """Raises CheckFailed if too little is on the GPU, and returns warnings. Layers that the server places only warn."""
    if actual.on_gpu is False:
        signature = signatures.match(log) or signatures.table()["cpu-fallback"]
        raise CheckFailed("it was planned for the GPU and runs on the CPU", f"{signature.cause} {signature.remedy}")
    planned = spec.footprint
    held = sum(actual.mib.values())
    is_measurable = spec.backend in MEASURABLE_BACKENDS
    if planned and is_measurable and not planned.placed_by_server and 0 < held < planned.gpu_weights_mib:
        raise CheckFailed(
            f"only about {held / planned.gpu_mib:.0%} of it is on the GPU: it holds {held:,} MiB there, and its flags "
            f"place {planned.gpu_mib:,} MiB",
            "Check that this engine reads n-gpu-layers, device and override-tensor as llama.cpp does. "
            f"To accept it, add `allow: [{shortcomings.PARTLY_ON_GPU}]`.",
        )
    return _warnings(spec, actual, log)


def _warnings(spec: Spec, actual: Placement, log: str) -> list[str]:
    if actual.short_share:
        return [f"{spec.name}: {shortcomings.partly_on_gpu(actual.short_share)} {shortcomings.PARTLY_ON_GPU_REMEDY}"]
    if not actual.on_gpu:
        return [f"{spec.name}: nothing on this host shows whether it runs on the GPU."]
    if (
        spec.footprint
        and spec.footprint.placed_by_server
        and not any(actual.mib.values())
        and not OFFLOADED.search(log)
    ):
        return [
            f"{spec.name}: nothing on this host shows how much of it is on the GPU. `n-gpu-layers: all` makes sure."
        ]
    return []
