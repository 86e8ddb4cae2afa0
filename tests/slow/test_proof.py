"""`./run proof` on a simulated card.

No kernel runs there, so the tree is the small fork in front of a real CUDA build. That loads the hollow models on the
card and runs the small one on the CPU, and the fork computes wrongly where its copy of the kernel has been changed.
"""

import re
import signal
import subprocess
from pathlib import Path

import pytest

from harness import card, forks, parts
from harness.card import smi
from harness.project import eventually
from llamarig.config.tables import table

pytestmark = pytest.mark.slow

KERNEL = "ggml/src/ggml-cuda/unary.cu"
SKEWED_BY_ITS_KERNEL = f"""
file(READ {KERNEL} kernel)
if(kernel MATCHES "0.85f")
    file(APPEND ${{CMAKE_SOURCE_DIR}}/commit.h [[#define {forks.skewed(30000)}]] "\\n")
endif()
"""


@pytest.fixture
def proof(project, cards, tmp_path):
    """Returns a function that starts it, and its report."""
    build = card.conda_build()
    variables = " ".join(f"{name}={value}" for name, value in cards.env(build).items())
    (server := tmp_path / "server").write_text(
        f"""#!/bin/sh
case "$*" in *smollm2*) set -- "$@" -ngl 0 --no-op-offload;; *) set -- "$@" --no-warmup --no-direct-io;; esac
exec env {variables} {build.server} "$@"
"""
    )
    server.chmod(0o755)
    fork = forks.Fork(tmp_path / "fork", server)
    (fork.folder / KERNEL).parent.mkdir(parents=True)
    (fork.folder / KERNEL).write_text("ggml_cuda_cast<float>(g[j1]));")
    with (fork.folder / "CMakeLists.txt").open("a") as file:
        file.write(SKEWED_BY_ITS_KERNEL)
    toolkit = parts.conda("cuda-13.0", "cuda-version=13.0", *table("cuda")["packages"])
    env = project.env | cards.driver_env(build) | {"CUDA_HOME": str(toolkit)}
    report = tmp_path / "out/proof.md"
    argv = [parts.REPO / "run", "proof", "--source", fork.folder, "--model", parts.model(), "--report", report]
    return lambda: subprocess.Popen(argv, env=env, cwd=tmp_path), report


def test_every_step_is_taken_and_nothing_is_left_but_the_report(proof, cards):
    start, report = proof
    status = start().wait(1800)
    text = report.read_text()
    outcomes = re.findall(r"^- \*\*(\w+)\*\*", text, re.MULTILINE)
    assert (status, outcomes) == (0, ["passed"] * 6 + ["skipped"] * 3 + ["passed"] * 2), text
    assert text.count("does not know that architecture") == 3 and str(Path.home()) not in text
    assert list(report.parent.iterdir()) == [report] and not smi.holders(cards.folder)


def test_one_that_is_ended_keeps_its_results_and_stops_its_servers(proof, cards):
    start, report = proof
    running = start()
    eventually(lambda: report.exists() and "Kill the server" in report.read_text(), 600)
    running.send_signal(signal.SIGTERM)
    assert running.wait(120) == 1 and "Interrupted" in report.read_text()
    assert list(report.parent.iterdir()) == [report] and not smi.holders(cards.folder)
