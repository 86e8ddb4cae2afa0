"""What a build is given, and when a service keeps the one that it has."""

import dataclasses
import json

import pytest
import yaml

from harness.situations import draft, facts, serving, situation
from llamarig.agent.jobs import build
from llamarig.agent.jobs.context import Context
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import toolchain
from llamarig.common import signatures
from llamarig.common.errors import RigError
from llamarig.planning.engine import builds, cuda
from llamarig.planning.provision.host import steps_for
from llamarig.planning.service import known_bad
from llamarig.protocol.facts import Toolkit
from llamarig.protocol.pins import EnginePin, Pins


def drafted(found, commit="a"):
    return draft(found, pins=Pins(EnginePin(draft(found).request.choice.wanted, commit * 40)))


@pytest.mark.parametrize(
    ("host", "entry", "artefacts", "toolkit"),
    [  # as the first release named them
        (
            facts("spark", "13.0"),
            "{role: gemma4-26b-turbo}",
            ["engines/atomic-a7be4ded756d"],
            "CUDA 13.0 at /usr/local/cuda-13.0",
        ),
        (
            facts("3090", "12.4", "550.54", compilers={"g++": 14, "/usr/bin/g++-13": 13}),
            "{role: qwen36-27b-dflash-precision}",
            ["engines/beellama-105e412c14ac"],
            "CUDA 12.4 at /usr/local/cuda-12.4",
        ),
        (
            facts("5090"),
            "{role: qwen36-27b-q5}",
            ["engines/llama-cpp-cfbe7ab6c39e", "toolkits/cuda-13.0"],
            "CUDA 13.0 at /home/me/rig/toolkits/cuda-13.0",
        ),
        (
            facts("5090", driver="570.1", gcc=15),
            "{role: qwen36-27b-mtp-spark}",
            ["engines/llama-cpp-82b7619cf6b8", "toolkits/cuda-12.8"],
            "CUDA 12.8 at /home/me/rig/toolkits/cuda-12.8",
        ),
        (
            facts("3090", "12.9", glibc="2.41"),
            "{args: -c 512}",
            ["engines/llama-cpp-7f33bedff2e9"],
            "CUDA 12.9 at /usr/local/cuda-12.9",
        ),
        (facts(), "{backend: rocm, args: -ctk q5_0}", ["engines/llama-cpp-ccb4ddea7743"], ""),
        (facts(), "{backend: vulkan}", ["engines/llama-cpp-061e71380cd0"], ""),
    ],
)
def test_a_build_of_the_first_release_serves_until_the_next_commit(tmp_path, host, entry, artefacts, toolkit):
    spec = drafted(situation(tmp_path, entry, host)).spec
    found = situation(tmp_path, entry, serving(host, dataclasses.replace(spec, artefacts=artefacts, toolkit=toolkit)))
    kept, newer = drafted(found), drafted(found, "b")
    assert (kept.jobs, kept.spec.artefacts, kept.spec.toolkit) == ([], artefacts, toolkit)
    assert {"-DLLAMA_OPENSSL=ON", "-DLLAMA_USE_PREBUILT_UI=OFF"} <= set(newer.jobs[0].work.cmake)


@pytest.mark.parametrize(
    ("host", "entry", "builds_again"),
    [
        (facts("3090", "12.9"), "{args: -c 512}", False),
        (facts("3090", "12.9 13.0"), "{}", False),
        (facts("3090", "12.9", glibc="2.41", gcc=15), "{}", False),
        (facts("4090", "12.9"), "{}", True),
        (facts("3090", "12.9", driver="570.1"), "{}", True),
        (facts("3090", "13.0"), "{}", True),
        (facts("3090", "12.9"), "{args: -ctk q5_0}", True),
        (facts("3090", "12.9"), "{engine: {base: llama.cpp, cuda: '13.0'}}", True),
        (facts("3090", "12.9"), "{engine: {base: llama.cpp, cmake: -DGGML_CUDA_FORCE_MMQ=ON}}", True),
    ],
)
def test_only_what_is_required_causes_a_build(tmp_path, monkeypatch, host, entry, builds_again):
    built = drafted(situation(tmp_path, "{}", facts("3090", "12.9"))).spec
    monkeypatch.setitem(builds.DEFAULTS, "A_LATER_DEFAULT", "ON")
    assert bool(drafted(situation(tmp_path, entry, serving(host, built))).jobs) == builds_again


@pytest.mark.parametrize(
    ("toolkit", "glibc", "trial", "private"),
    [
        ("12.4", "2.41", None, True),
        ("12.9", "2.41", None, True),
        ("13.0", "2.41", None, False),
        ("13.0", "2.43", None, True),
        ("12.4", "2.41", "", False),
        ("13.0", "2.39", "error: no such header", True),
    ],
)
def test_a_toolkit_must_suit_the_c_library(tmp_path, toolkit, glibc, trial, private):
    found = situation(tmp_path, "{}", facts("3090", toolkit, glibc=glibc))
    found.toolkit_errors.update({} if trial is None else {f"/usr/local/cuda-{toolkit}": trial})
    supplied = draft(found).supplied
    own = {
        f"-DCMAKE_{name}_COMPILER={supplied.toolkit.root}/bin/x86_64-conda-linux-gnu-g++"
        for name in ("CXX", "CUDA_HOST")
    }
    assert (bool(supplied.toolkit.private), own <= set(supplied.cmake)) == (private, private)


@pytest.mark.parametrize(
    ("entry", "all_kernels"),
    [
        ("{engine: atomic, args: -ctk turbo4 -ctv turbo4}", False),
        ("{engine: atomic, args: -ctk q5_0 -ctv q4_1}", True),
        ("{engine: beellama, args: -ctk q5_0 -ctv q4_1}", False),
        ("{engine: beellama, args: -ctk q4_0 -ctv q8_0}", True),
        ("{engine: beellama-0.3, args: -ctk turbo4 -ctv turbo4}", True),
        ("{args: -ctk q5_0 -ctv q4_1}", False),
        ("{engine: {base: llama.cpp, cmake: {GGML_CUDA_FA_QUANTS: f16-f16}}, args: -ctk q5_0 -ctv q4_1}", True),
        ("{engine: {base: llama.cpp, cmake: {GGML_CUDA_FA_ALL_QUANTS: on}}, args: -c 512}", True),
    ],
)
def test_all_kernels_are_built_only_where_the_fork_lacks_the_pair(tmp_path, entry, all_kernels):
    found = situation(tmp_path, entry, facts("3090", "13.0"))
    assert ("-DGGML_CUDA_FA_ALL_QUANTS=ON" in draft(found).supplied.cmake) == all_kernels
    assert known_bad.check(draft(found), {}, found) == []


def test_mainline_is_given_the_pairs_that_the_host_uses(tmp_path):
    found = several(tmp_path, facts("3090", "13.0"), "{args: -ctk q5_0 -ctv q4_1}", "{args: -ctk q8_0 -ctkd q4_0}")
    supplied = planned(found)[0].supplied
    assert supplied.jobs[0].work.cache_pairs == ["q4_0-f16", "q5_0-q4_1", "q8_0-f16"]
    assert supplied.artefacts[0].endswith(".q4_0-f16.q5_0-q4_1.q8_0-f16")


def test_the_tree_says_which_kernels_it_builds_anyway_and_which_it_has(tmp_path):
    (kernels := tmp_path / "ggml/src/ggml-cuda/template-instances").mkdir(parents=True)
    (kernels / "fattn-vec-instance-f4_new-q8_0.cu").touch()
    (tmp_path / "ggml/CMakeLists.txt").write_text('set   (GGML_CUDA_FA_QUANTS "f16-f16;f8-f8" CACHE STRING "")')
    found = several(tmp_path, facts("3090", "13.0"), "{args: -ctk f4_new -ctv q8_0}", "{args: -ctk f32}")
    job = Context(Rig(str(tmp_path), ""))
    options = build._kernel_options(job, planned(found)[0].jobs[0].work, tmp_path)
    assert options == ["-DGGML_CUDA_FA_QUANTS=f16-f16;f8-f8;f4_new-q8_0"]
    assert ["cache types f32-f16" in warning for warning in job.status.warnings] == [True]


@pytest.mark.parametrize("kind", ["f8_e4m3", "f4_new"])
def test_an_image_is_not_refused_a_cache_type_that_came_with_its_kernel_or_may_have(tmp_path, kind):
    found = situation(tmp_path, f"{{runtime: compose, args: -ctk {kind} -ctv {kind}}}", facts("3090"))
    assert known_bad.check(draft(found), {}, found) == []


BEE, KVARN = "{engine: beellama}", "{engine: beellama, args: -ctk kvarn4 -ctv kvarn4}"


@pytest.mark.parametrize(
    ("entries", "option"),
    [
        (("{role: qwen36-27b-dflash-precision}",), ["OFF"]),
        ((BEE, KVARN), []),
        (("{engine: beellama, env: {LLAMA_ARG_CACHE_TYPE_K: KVARN4}}",), []),
        (("{engine: {base: beellama, cmake: {GGML_CUDA_KVARN: on}}}",), ["ON"]),
    ],
)
def test_optional_kernels_are_left_out_unless_a_service_of_the_host_uses_them(tmp_path, entries, option):
    cmake = planned(several(tmp_path, facts("3090", "13.0"), *entries))[0].supplied.cmake
    assert [each.partition("=")[2] for each in cmake if "KVARN" in each] == option


@pytest.mark.parametrize(
    ("pattern", "cause"), [("on", "belongs under `cmake`"), ("False", "belongs under `cmake`"), ("k(", "no regular")]
)
def test_optional_kernels_need_a_pattern(tmp_path, pattern, cause):
    entry = f"{{engine: {{base: beellama, optional_kernels: {{GGML_CUDA_KVARN: {pattern}}}}}}}"
    with pytest.raises(RigError, match=cause):
        situation(tmp_path, entry, facts("3090"))


def several(tmp_path, host, *entries):
    """A host with the services s0, s1, ..."""
    services = {
        f"s{at}": {"port": 8080 + at, "model": "/m.gguf"} | yaml.safe_load(entry) for at, entry in enumerate(entries)
    }
    return situation(tmp_path, "{}", host, rig_services=services)


def planned(found):
    wanted = {name: draft(found, name).request.choice.wanted for name in found.host.services}
    return [draft(found, name, pins=Pins(EnginePin(wanted[name], "a" * 40))) for name in wanted]


PLAIN, TLS = "{args: -c 512}", "{args: --ssl-cert-file /c --ssl-key-file /k}"
PAIR, OTHER_PAIR, ALL = "{args: -ctk q5_0 -ctv q4_1}", "{args: -ctk q8_0 -ctv q5_1}", "{args: -ctk no-name}"


@pytest.mark.parametrize(
    ("entries", "count"),
    [
        ((PLAIN, PAIR, OTHER_PAIR, TLS), 1),
        ((PAIR, ALL), 1),
        (("{engine: atomic, args: -ctk turbo4 -ctv turbo4}", "{engine: atomic, args: -ctk q5_0}"), 1),
        ((PAIR, "{engine: atomic}"), 2),
        ((PAIR, "{backend: cpu}"), 2),
        ((PAIR, "{engine: {base: llama.cpp, cmake: -DGGML_CUDA_FORCE_MMQ=ON}}"), 2),
    ],
)
def test_services_that_can_share_a_build_do(tmp_path, entries, count):
    assert len({each.jobs[0].id for each in planned(several(tmp_path, facts("3090", "13.0"), *entries))}) == count


def test_another_engines_needs_add_nothing_to_a_build(tmp_path):
    alone = planned(several(tmp_path, facts("3090", "13.0"), PLAIN))[0]
    beside = planned(several(tmp_path, facts("3090", "13.0"), PLAIN, "{engine: atomic, args: -ctk q5_0}"))[0]
    assert alone.supplied == beside.supplied


@pytest.mark.parametrize(
    ("built_for", "entry", "will_do"),
    [
        (PAIR, PLAIN, True),
        (PAIR, PAIR, True),
        (ALL, PAIR, True),
        (TLS, PLAIN, True),
        (KVARN, BEE, True),
        (BEE, BEE, True),
        (PAIR, OTHER_PAIR, False),
        (PAIR, ALL, False),
        (PLAIN, TLS, True),
        (BEE, KVARN, False),
    ],
)
def test_a_new_service_takes_a_build_on_the_host_that_has_what_it_needs(tmp_path, built_for, entry, will_do):
    host = facts("3090", "13.0")
    built = planned(several(tmp_path, host, built_for))[0].spec
    first, second = planned(several(tmp_path, serving(host, built), built_for, entry))
    assert (first.jobs, first.spec.artefacts) == ([], built.artefacts)
    assert (second.jobs == [], second.spec.artefacts == built.artefacts) == (will_do, will_do)


@pytest.mark.parametrize(("card", "told"), [("spark", True), ("5090", False)])
def test_ik_is_told_the_cpu_of_a_spark(tmp_path, card, told):
    cmake = draft(situation(tmp_path, "{engine: ik_llama.cpp}", facts(card, "13.0"))).supplied.cmake
    assert ({f"-DCMAKE_{each}_FLAGS=-march=armv8.2-a+dotprod+fp16" for each in ("C", "CXX")} <= set(cmake)) == told


@pytest.mark.parametrize(
    ("toolkits", "cmake", "titles"),
    [("13.0", {}, ["install libssl-dev"]), ("", {}, []), ("13.0", {"LLAMA_OPENSSL": "off"}, [])],
)
def test_openssl_comes_from_the_system_or_with_a_private_toolkit_unless_it_is_off(tmp_path, toolkits, cmake, titles):
    found = situation(tmp_path, {"engine": {"base": "llama.cpp", "cmake": cmake}}, facts("3090", toolkits, paths={}))
    assert [step.title for step in steps_for([draft(found)], found) if step.optional] == titles


def test_a_missing_libcuda_is_blamed_on_the_driver():
    said = "llama-server: error while loading shared libraries: libcuda.so.1: cannot open shared object file"
    assert "Install the driver" in signatures.match(said).remedy
    assert signatures.match(said.replace("libcuda", "libgomp")).name == "libraries"


def test_a_toolkit_that_is_found_twice_is_passed_over_once(tmp_path):
    found = situation(tmp_path, "{args: -c 512}", facts("5090", "12.4"))
    twice = [*found.facts.toolkits, dataclasses.replace(found.facts.toolkits[0], root="/usr/local")]
    chosen = cuda.choose(draft(found).request.choice.engine, dataclasses.replace(found.facts, toolkits=twice), "", {})
    assert chosen.why == "CUDA 12.4 is too old for the GPU"


@pytest.mark.parametrize(
    ("version", "came_with", "driver", "driver_cuda", "why_not"),
    [
        ("13.5", 0, "610.43", "", "CUDA 13.5 needs driver 620"),
        ("13.9", 650, "640.1", "", "CUDA 13.9 needs driver 650"),
        ("13.9", 650, "650.1", "", None),
        ("13.9", 0, "640.1", "13.8", "CUDA 13.9 needs a newer driver"),
        ("13.9", 0, "650.1", "13.9", None),
    ],
)
def test_a_toolkit_that_no_table_knows_is_judged_by_what_it_and_the_driver_say(
    tmp_path, version, came_with, driver, driver_cuda, why_not
):
    host = facts("5090", driver=driver, driver_cuda=driver_cuda)
    host.toolkits.append(Toolkit("/opt/cuda", version, driver=came_with))
    chosen = draft(situation(tmp_path, "{}", host)).supplied.toolkit
    assert (chosen.why if chosen.private else None) == why_not


def test_a_toolkit_names_the_driver_that_came_with_it(tmp_path):
    (nvcc := tmp_path / "bin/nvcc").parent.mkdir()
    nvcc.write_text("#!/bin/sh\necho release 13.9, V13.9.1")
    nvcc.chmod(0o755)
    parts = {"cuda": {"version": "13.9.0"}, "nvidia_driver": {"name": "NVIDIA Linux Driver", "version": "650.10.03"}}
    (tmp_path / "version.json").write_text(json.dumps(parts, indent=3))
    assert toolchain._toolkit(tmp_path).driver == 650
