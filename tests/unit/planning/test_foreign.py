"""What a server that llamarig did not start means for a plan."""

import pytest

from harness import deployed
from harness.deployed import FILES
from harness.situations import facts, header
from llamarig.agent.runtimes.foreign import ports
from llamarig.common import files
from llamarig.common.errors import RigError
from llamarig.planning import planner
from llamarig.planning.fit.sizing import Sizes
from llamarig.planning.foreign import boot_conflicts
from llamarig.planning.plan import Scope
from llamarig.protocol.cards import Gpu, Holder, Nvidia
from llamarig.protocol.foreign import ForeignServer, Supervisor

UNIT = Supervisor("unit", "llm.service")
FULL_CARD = Nvidia([Gpu(0, "RTX 3090", 86, 24576, 4000)], "580.95.05", uuids={"GPU-a": 0})


def plan_beside(folder, port, holders):
    foreign = [ForeignServer(supervisor=UNIT, bind="0.0.0.0", port=port, pids=[7, 8])]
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


@pytest.mark.parametrize(("port", "warnings"), [(8080, 1), (9931, 0), (0, 1)])
def test_a_stopped_unit_is_a_rival_if_it_may_take_our_port(tmp_path, port, warnings):
    host = facts("3090", foreign=[ForeignServer(supervisor=UNIT, port=port)], paths=FILES)
    assert len(boot_conflicts(deployed.probe(tmp_path, "a: {port: 8080}", host))) == warnings


@pytest.mark.parametrize(
    ("settings", "port"),
    [
        ("ExecStart=/gone/llama serve \\\n  --port 81", 81),
        ("ExecStart=/gone/llama-server --port 81\nExecStart=\nExecStart=/gone/llama-server --port=82", 82),
        ('Environment=A=1 "LLAMA_ARG_PORT=83"\nExecStart=/gone/llama serve', 83),
        ("EnvironmentFile=-FOLDER/env\nExecStart=/gone/llama-server --port ${PORT}", 84),
        ("ExecStart=/usr/bin/docker run -p 127.0.0.1:85:9000 --name llama-server image --port 9000", 85),
        ("ExecStart=/usr/bin/docker run --network host --name llama-server image", 8080),
        ("ExecStart=/gone/llama-swap --config a.yaml", 8080),
        ("ExecStart=/gone/llama-server --port $UNSET", 0),
        ("ExecStart=/gone/llama serve", 0),
    ],
)
def test_the_port_of_a_stopped_unit(tmp_path, settings, port):
    (tmp_path / "env").write_text("PORT='84'\n")
    assert ports.of_unit(settings.replace("FOLDER", str(tmp_path)), UNIT) == port


def test_a_script_is_not_run_for_its_default_port(tmp_path):
    files.write_atomic(tmp_path / "llama-server", '#!/bin/sh\ntouch "$0.ran"\n', 0o755)
    assert ports.of_unit(f"ExecStart={tmp_path}/llama-server", UNIT) == 0
    assert not (tmp_path / "llama-server.ran").exists()
