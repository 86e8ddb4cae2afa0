"""What a server that llamarig did not start means for a plan."""

import pytest

from harness import deployed
from harness.deployed import FILES
from harness.situations import facts, header
from llamarig.common.errors import RigError
from llamarig.planning import planner
from llamarig.planning.fit.sizing import Sizes
from llamarig.planning.plan import Scope
from llamarig.protocol.cards import Gpu, Holder, Nvidia
from llamarig.protocol.foreign import ForeignServer, Keeper

UNIT = Keeper("unit", "llm.service")
FULL_CARD = Nvidia([Gpu(0, "RTX 3090", 86, 24576, 4000)], "580.95.05", uuids={"GPU-a": 0})


def plan_beside(folder, port, holders):
    foreign = [ForeignServer(keeper=UNIT, bind="0.0.0.0", port=port, pids=[7, 8])]
    host = facts("3090", nvidia=FULL_CARD, holders=holders, foreign=foreign, paths=FILES)
    probed = deployed.probe(folder, "a: {args: -c 4096 -ngl 99}", host)
    sizes = Sizes(headers={"/m.gguf": header("27b", 16)})
    return planner.make_plan(deployed.inputs(probed, Scope(strict=False), sizes=sizes))


@pytest.mark.parametrize("holders", [[Holder(8, "GPU-a", 20000)], []])
def test_the_memory_of_one_that_has_our_port_counts_as_free(tmp_path, holders):
    assert not plan_beside(tmp_path, 8080, holders).warnings


@pytest.mark.parametrize(("port", "pid"), [(8081, 8), (8080, 9)])
def test_the_memory_of_any_other_program_does_not(tmp_path, port, pid):
    with pytest.raises(RigError, match="does not fit"):
        plan_beside(tmp_path, port, [Holder(pid, "GPU-a", 20000)])
