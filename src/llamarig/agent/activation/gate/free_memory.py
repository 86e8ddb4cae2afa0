"""Tells from the cards that a model cannot load.

A server that runs out of GPU memory may crash before its log has said so, since another thread writes that log.
"""

from llamarig.agent.system import nvidia
from llamarig.common import signatures
from llamarig.common.signatures import Signature
from llamarig.protocol.spec import Spec


def shortage(spec: Spec) -> Signature | None:
    """Only where it is certain. Ask just before the server starts, while it holds nothing itself."""
    planned = spec.footprint
    if spec.backend != "cuda" or not planned or planned.placed_by_server:
        return None
    gpus = nvidia.query().gpus
    figures = [gpu.free_mib for gpu in gpus if gpu.free_mib is not None]
    if not gpus or len(figures) < len(gpus) or planned.gpu_mib <= sum(figures):
        return None
    return signatures.table()["gpu-memory-at-load"]
