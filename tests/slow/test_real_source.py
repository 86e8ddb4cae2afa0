"""The real llama.cpp tree, built by llamarig."""

import re

import pytest

from harness import forks, machines, parts, situations
from harness.project import answers, eventually
from llamarig.agent.jobs import build
from llamarig.agent.jobs.context import Context
from llamarig.agent.store.rig import Rig
from llamarig.config.tables import table
from llamarig.protocol.facts import Toolkit

pytestmark = pytest.mark.slow

CACHE = f"home/rig/{machines.DEFAULT_ROOT}/cache/ccache"
WORKER = "rpc:main:big"
BOTH = (("big", "main"), (WORKER, "lender"))


def commits(project):
    return [project.lock(host)[name]["pins"]["engine"]["version"] for name, host in BOTH]


def pids(project):
    return [project.status(name, host)["pid"] for name, host in BOTH]


def test_it_is_built_served_and_then_split_over_two_hosts(project, boot, network, remote_tiny):
    main, lender = boot(), boot()
    url = f"http://{main.address}:8080"
    args = {"no-mmap": True, "n-gpu-layers": 15, "draft-max": 4}
    parts.run("git", "clone", parts.source(), fork := project.root / "fork")
    with forks.served(fork, network.address) as remote:
        engine = {"git": remote, "ref": "main", "cmake": parts.QUICK_BUILD | {"GGML_RPC": "ON"}}
        project.hosts["main"] = main.variables(rig_services={"big": remote_tiny(8080, engine=engine, args=args)})
        project.services()["big"]["health"] = {"interval": 1}
        assert "`--no-mmap` becomes `--load-mode none`" in project.run("deploy --host main", timeout=3600).out
        key = main.api_key()
        assert answers(url, key)

        # The second build is real too, but need not compile it all again.
        project.hosts["lender"] = lender.variables(rig_rpc={"bind": lender.address})
        project.services()["big"]["rpc"] = ["lender"]
        project.run("provision --host lender")
        parts.run("cp", "-a", main.root / CACHE, lender.root / CACHE)
        assert "no authentication" in project.run("plan --host main").out
        assert project.report("fit --host main")["devices"]["RPC lender"]["used_mib"] > 50
        project.run("deploy --host main", timeout=3600)

        first = parts.git(fork, "rev-parse", "HEAD")
        parts.git(fork, "commit", "--allow-empty", "--message", "Next")
        project.run("rebuild --host all", timeout=3600)
        assert commits(project) == [parts.git(fork, "rev-parse", "HEAD")] * 2
    project.run("rollback --host main")

    assert answers(url, key) and commits(project) == [first, first]
    assert project.status(WORKER, "lender")["memory_mib"] > 60  # it holds its half of the layers
    before = pids(project)
    deployed = project.run("deploy --host all").out
    assert re.findall(r"changed=(\d+)", deployed) == ["0", "0"], deployed
    assert pids(project) == before and commits(project) == [first, first]

    lender.cut_power()
    lender.boot()
    eventually(lambda: answers(url, key), 120)
    project.run("stop --host lender")
    eventually(lambda: project.status("big", "main")["state"] == "blocked", 60)
    project.run("start --host lender")
    eventually(lambda: answers(url, key), 120)


@pytest.mark.parametrize(
    ("card", "code"), [("3090", "sm_86"), ("4090", "sm_89"), ("5090", "sm_120a"), ("spark", "sm_121a")]
)
def test_it_configures_with_our_options_and_compiles_a_kernel(tmp_path, card, code):
    toolkit = parts.conda("cuda-13.0", "cuda-version=13.0", *table("cuda")["packages"])
    host = situations.facts(card)
    host.toolkits.append(Toolkit(str(toolkit), "13.0"))
    entry = {
        "role": "qwen36-27b-q5",
        "engine": {"base": "llama.cpp", "cmake": parts.QUICK_BUILD},
        "args": "-ctk q5_0 -ctv q4_1",
    }
    source = parts.source(parts.NEWEST_SOURCE)
    work = situations.draft(situations.situation(tmp_path, entry, host)).jobs[0].work
    kernels = build._kernel_options(Context(Rig(str(tmp_path), "")), work, source)
    parts.run("cmake", "-S", source, "-B", tmp_path, *work.cmake, *kernels)
    targets = parts.run("ninja", "-C", tmp_path, "-t", "targets", "all")
    pairs = set(re.findall(r"fattn-vec-instance-([\w-]+)\.cu\.o", targets))
    assert pairs >= {"q5_0-q4_1", "f16-f16", "bf16-bf16", "q8_0-q8_0", "q4_0-q4_0"} and len(pairs) < 10
    kernel = re.search(r"^\S*/scale\.cu\.o(?=:)", targets, re.MULTILINE)[0]
    parts.run("ninja", "-C", tmp_path, kernel)
    assert re.findall(r"sm_\w+", parts.run(toolkit / "bin/cuobjdump", "--list-elf", tmp_path / kernel)) == [code]
