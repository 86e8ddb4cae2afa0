"""When the cards alone prove that a model cannot load."""

import pytest

from llamarig.agent.activation.gate import memory
from llamarig.agent.system import nvidia
from llamarig.protocol.cards import Gpu, Nvidia
from llamarig.protocol.spec import Footprint, Launch, Spec

WHOLE = Footprint(gpu_weights_mib=17000, gpu_mib=21000)


@pytest.mark.parametrize(
    ("footprint", "free", "short"),
    [
        (WHOLE, [18000], True),
        (WHOLE, [0], True),
        (WHOLE, [10000, 10999], True),
        (WHOLE, [10000, 11000], False),
        (WHOLE, [None], False),  # a Spark
        (WHOLE, [100, None], False),
        (WHOLE, [], False),  # nvidia-smi failed
        (Footprint(gpu_mib=21000, placed_by_server=True), [100], False),
        (Footprint(), [0], False),  # with RPC workers
        (None, [100], False),
    ],
)
def test_a_shortage_is_named_only_where_it_is_certain(monkeypatch, footprint, free, short):
    gpus = [Gpu(index, "a card", 86, free_mib=mib) for index, mib in enumerate(free)]
    monkeypatch.setattr(nvidia, "query", lambda: Nvidia(gpus))
    found = memory.shortage(Spec("chat", "127.0.0.1", 1, Launch("process", []), backend="cuda", footprint=footprint))
    assert (found and found.name) == ("gpu-memory-at-load" if short else None)
