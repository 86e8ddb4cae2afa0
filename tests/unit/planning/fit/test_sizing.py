"""Services against a host's memory: what the server adapts, what llamarig chooses, and what the user is told."""

import dataclasses
import re
from unittest import mock

import pytest

from harness import deployed
from harness.deployed import FILES
from harness.situations import facts, header
from llamarig.config import flags
from llamarig.config.engines import Engine
from llamarig.planning import planner
from llamarig.planning.fit import advice, choices, footprint, loading, memory, sizing
from llamarig.planning.fit.budget import Budget
from llamarig.planning.fit.estimate import CERTAIN, LOADED, RAM, Subject
from llamarig.protocol.cards import Gpu, Holder, Nvidia
from llamarig.protocol.facts import ServiceFacts
from llamarig.protocol.spec import Footprint
from llamarig.protocol.state import Figures

# Its cache is 16 MiB for 1,024 tokens. On a GPU, its buffers and CUDA's context take 608 MiB.
SHAPE = {"block_count": 4, "context_length": 32768, "embedding_length": 4096, "vocab_size": 128000}
SHAPE |= {"attention.head_count": 32, "attention.head_count_kv": 8}
MODEL = header(("llama", SHAPE), 4)
ONE, TWO = {"A": 1}, {"A": 1, "B": 1}


def subject(line, devices=ONE, model=MODEL, **more):
    usual = {"auto_fit": True, "context_mib": {"A": 350, "B": 350}}
    return Subject(flags.parse(f"-np 1 {line}"), {"model": model}, Engine(), devices, **usual | more)


@pytest.mark.parametrize(
    ("line", "free", "context", "weights_on_gpu"),
    [
        ("", 24000, 32768, 4096),
        ("", 1024 + 4096 + 608 + 256, 16384, 4096),
        ("--fit-target 0", 4096 + 608 + 256, 16384, 4096),
        ("", 1024 + 4096 + 608, 4096, 3072),
        ("--fit-ctx 8192", 1024 + 4096 + 608, 8192, 3072),
        ("-c 32768", 1024 + 4096 + 608, 32768, 3072),
        ("-ngl 99", 1024 + 4096 + 608, 4096, 4096),
        ("", 100, 4096, 0),
    ],
)
def test_the_server_shrinks_the_context_first_and_then_moves_layers(line, free, context, weights_on_gpu):
    found = loading.predict(subject(line), {"A": free})
    assert (found.context, found.mib(("weights",), "A")) == (context, weights_on_gpu)
    assert found.gpu_share == pytest.approx(weights_on_gpu / 4096)


def test_a_builds_own_defaults_count():
    usual, own = (
        loading.predict(subject("-c 1024", defaults=each), {"A": 24000})
        for each in ({}, {"ubatch-size": "1024", "cache-ram": "100"})
    )
    assert (usual.mib(("caches",)), own.mib(("caches",))) == (8192, 100)
    assert own.mib(("compute", "likely")) == pytest.approx(2 * usual.mib(("compute", "likely")))


@pytest.mark.parametrize(
    ("context", "default", "expected"),
    [(1024, 512, ["those over 512"]), (1024, 1024, []), (512, 256, ["those over 256"])],
)
def test_the_warning_about_long_inputs_goes_by_the_builds_own_batch(context, default, expected):
    embedder = subject(f"--embeddings --pooling mean -c {context}", defaults={"ubatch-size": str(default)})
    warnings = choices.warnings(mock.Mock(**{"spec.chosen": {}}), embedder)
    assert [re.search(r"those over \d+", warning)[0] for warning in warnings] == expected


def test_experts_move_to_ram_before_layers_do():
    model = header(("llama", SHAPE | {"expert_count": 8}), 1)
    model.sizes.update({f"blk.{at}.ffn_up_exps.weight": 2**30 for at in range(4)})
    found = loading.predict(subject("-c 1024", model=model), {"A": 4000})
    assert (found.mib(("weights",), RAM), found.mib(("kv",), RAM)) == (3 * 1024, 0)


@pytest.mark.parametrize(
    ("line", "devices", "is_open"),
    [
        ("", ONE, True),
        ("", {}, False),
        ("-ngl auto", ONE, True),
        ("-ngl 99", ONE, False),
        ("-ncmoe 1", ONE, False),
        ("-ts 1,1", ONE, True),
        ("-ts 1,1", TWO, False),
        ("-sm row", TWO, False),
        ("-sm layer", TWO, True),
    ],
)
def test_whether_the_server_places_the_layers(line, devices, is_open):
    assert loading.leaves_layers_open(subject(line, devices)) == is_open


def test_on_two_cards_the_server_fills_both_alike_and_a_pipeline_is_what_goes_first():
    tight = loading.predict(subject("-c 1024 --fit-target 0,1000", TWO), {"A": 3000, "B": 2000})
    assert tight.mib(LOADED, "A") == pytest.approx(3 * tight.mib(LOADED, "B"))
    assert loading.predict(subject("-c 1024 -ngl 99", TWO), {"A": 9000, "B": 9000}).mib(("pipeline",)) > 0
    assert loading.predict(subject("-c 1024 -ngl 99", TWO), {"A": 900, "B": 900}).mib(("pipeline",)) == 0


@pytest.mark.parametrize(("measured", "certain", "working"), [(5000, 4112, 888), (2056, 2056, 0)])
def test_a_measurement_replaces_the_estimate(measured, certain, working):
    found = loading.predict(subject("-c 1024 -ngl 99", measured={"A": measured}, measured_after_use=True), {"A": 24000})
    assert (found.mib(CERTAIN, "A"), found.mib(LOADED, "A")) == (certain, certain + working)


def budget(gpu_mib, ram_mib=64000, shares=None, others=None, **lines):
    subjects = {name: subject(line) for name, line in lines.items()}
    return Budget({"A": gpu_mib, RAM: ram_mib}, subjects, shares or {}, others=others or {})


@pytest.mark.parametrize(
    ("shares", "running", "cache"),
    [
        ({}, "", 16 + 32),
        ({"a": "s", "b": "s"}, "", 32),
        ({"a": "s", "b": "s"}, "a", 16),
        ({"a": "s", "b": "t"}, "a", 48),
    ],
)
def test_alternatives_count_as_their_largest(shares, running, cache):
    assert budget(24000, shares=shares, a="-c 1024", b="-c 2048").used("A", ("kv",), running) == cache


@pytest.mark.parametrize(
    ("ram", "lines", "shares", "cache_ram"),
    [
        (64000, {"a": ""}, {}, "8192"),
        (4096, {"a": ""}, {}, "2048"),
        (4000, {"a": ""}, {}, "1792"),
        (4096, {"a": "", "b": ""}, {}, "1024"),
        (4096, {"a": "", "b": ""}, {"a": "s", "b": "s"}, "2048"),
        (4096, {"a": "", "b": "--cache-ram 3072"}, {}, "512"),
        (4096, {"a": "", "b": "--cache-ram 9000"}, {}, "0"),
    ],
)
def test_prompt_caches_share_half_of_the_ram_that_is_left(ram, lines, shares, cache_ram):
    undecided = [name for name, line in lines.items() if not line]
    chosen = budget(24000, ram, shares, **lines).choose_caches("a", undecided)
    assert chosen == {"cache-ram": cache_ram, "ctx-checkpoints": "32"}


def test_checkpoints_take_at_most_half_of_a_services_allowance():
    """One of this model's is 149.6 MiB."""
    found = Budget({"A": 24000, RAM: 4096}, {"a": subject("-c 1024", model=header("27b"))})
    assert found.choose_caches("a", ["a"]) == {"cache-ram": "1024", "ctx-checkpoints": "6"}


def test_with_no_ram_left_not_even_the_smallest_checkpoint_is_kept():
    model = header(("lfm2", SHAPE | {"attention.head_count_kv": [0, 8, 8, 8], "shortconv.l_cache": 3}), 4)
    found = Budget({RAM: 4000}, {"a": subject("-c 1024", {}, model)})
    assert found.choose_caches("a", ["a"]) == {"cache-ram": "0", "ctx-checkpoints": "0"}


@pytest.mark.parametrize(
    ("found", "said"),
    [
        (budget(24000, a="-c 1024"), []),
        (
            budget(24000, a="-c 1024 --cache-ram -1"),
            ["llamarig cannot tell whether a fits. It does not know how far an unlimited cache-ram grows."],
        ),
        (
            budget(24000, 4000, a="-c 1024"),
            ["a may not fit: RAM would need 8,192 MiB of its 4,000 MiB. Lower cache-ram or ctx-checkpoints."],
        ),
        (
            budget(1024 + 4096 + 608 + 64, a="-c 32768", others={"A": {"ollama (PID 7)": 6000}}),
            [
                "a: Only about 75% of it fits on the GPU, and the server keeps the rest in RAM, which is slower. "
                "All of it fits with a ctx-size of up to 4096. Of A, 6,000 MiB are held by ollama (PID 7)."
            ],
        ),
        (
            budget(5190, a="-c 2048 -ngl 99"),
            [
                "a may not fit: A would need 4,783 MiB of its 5,190 MiB, which leaves less than a margin of 450 MiB. "
                "You can lower ctx-size to 256; or use q8_0 caches, for a context of up to 256; "
                "or use q4_0 caches, for a context of up to 256; or choose a quant that is 0.1 GiB smaller."
            ],
        ),
        (
            budget(4208, a="-c 1024 -ngl 99"),
            [
                "a may not fit: A would need 4,767 MiB of its 4,208 MiB. "
                "No context is small enough. You can choose a quant that is 1.0 GiB smaller."
            ],
        ),
    ],
)
def test_what_the_user_is_told(found, said):
    assert advice.check(found, "a", force=False) == said


def planned_budget(root, services, host=None, **sizes):
    probed = deployed.probe(root, services, host or facts("3090", paths=FILES))
    planned = planner.plan_services(deployed.inputs(probed))
    return probed, sizing.budget_for(planned, sizing.Sizes(**{"headers": {"/m.gguf": MODEL}} | sizes), probed)


SAVABLE = int(8192 * 64 * 0.9)


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("args: -c 1024 -ngl 99", Footprint(4096, 4112, False, SAVABLE)),
        ("args: -ngl 99", Footprint(4096, 4160, False, SAVABLE)),
        ("args: -c 1024", Footprint(4096, 4112, True, SAVABLE)),
        ("args: -c 1024 -ngl 99 --zork 1", Footprint(4096, 4112, True, SAVABLE)),
        ("args: -c 1024 -ngl 99, env: {LLAMA_ARG_X: 1}", Footprint(4096, 4112, True, SAVABLE)),
        ("args: -c 1024 -ngl 99, env: {GGML_CUDA_ENABLE_UNIFIED_MEMORY: 1}", Footprint(4096, 4112, True, SAVABLE)),
        ("allow: partly-on-gpu", Footprint(savable_tokens=SAVABLE)),
        ("gpus: [], args: --cache-ram 0", Footprint()),
        ("gpus: [], args: --cache-ram -1", Footprint(savable_tokens=footprint.ANY_LENGTH)),
        ("gpus: [], args: -ctk kvarn4", Footprint()),
        ("model: /other.gguf", None),
    ],
)
def test_what_the_host_is_told_to_expect(tmp_path, entry, expected):
    probed, found = planned_budget(tmp_path, f"a: {{{entry}}}")
    assert footprint.footprint_for(probed.host.services["a"], found.subjects["a"]) == expected


UUIDS = {"GPU-aa": 0, "GPU-bb": 1}


def two_cards(free=24000, **more):
    gpus = [Gpu(0, "3090", 86, 24576, free), Gpu(1, "3090", 86, 24576, 24126)]
    return facts(nvidia=Nvidia(gpus, "580.95.05", uuids=UUIDS), paths=FILES, **more)


@pytest.mark.parametrize(
    ("entry", "devices"),
    [
        ("", ["GPU 0", "GPU 1"]),
        ("gpus: [1]", ["GPU 1"]),
        ("args: --device CUDA1", ["GPU 1"]),
        ("gpus: [1, 0], args: --device CUDA1", ["GPU 0"]),
        ("env: {CUDA_VISIBLE_DEVICES: '1, 0'}", ["GPU 1", "GPU 0"]),
        ("env: {CUDA_VISIBLE_DEVICES: GPU-b}", ["GPU 1"]),
        ("env: {CUDA_VISIBLE_DEVICES: '0,7,1'}", ["GPU 0"]),
        ("env: {CUDA_VISIBLE_DEVICES: ''}", []),
        ("env: {CUDA_VISIBLE_DEVICES: MIG-1}", ["GPU -1"]),
        ("backend: vulkan", ["the GPU"]),
    ],
)
def test_the_cards_that_a_server_sees(tmp_path, entry, devices):
    assert list(planned_budget(tmp_path, f"a: {{{entry}}}", two_cards())[1].subjects["a"].devices) == devices


@pytest.mark.parametrize(("total", "usable"), [(4000, 3488), (64000, 60800), (256000, 247808)])
def test_the_system_keeps_a_twentieth_of_the_ram_within_bounds(total, usable):
    assert memory.capacity(facts(total_mib=total)) == {RAM: usable}


def test_a_spark_has_what_is_available_and_what_our_services_hold():
    host = facts("spark", available_mib=50000, services={"a": ServiceFacts("healthy", memory_mib=3000)})
    assert (memory.capacity(host), memory.capacity(host, ["a"])) == ({RAM: 50000}, {RAM: 53000})


def test_who_else_holds_a_card():
    holders = [Holder(7, "GPU-aa", 6000, "ollama"), Holder(8, "GPU-aa", 5000, service="a")]
    assert memory.other_programs(two_cards(12126, holders=holders), ["a"]) == {
        "GPU 0": {"ollama (PID 7)": 6000, "the desktop, or a program that nvidia-smi does not list": 1000},
        "GPU 1": {},
    }


@pytest.mark.parametrize(
    ("args", "condition", "running", "measured"),
    [
        ("-c 1024", "healthy", True, {"GPU 0": 5000}),
        ("-c 1024 -ngl 99", "stopped", False, {"GPU 0": 4800}),  # as its gate saw it
        ("-c 1024", "stopped", False, {}),
        ("-ngl 99", "stopped", False, {}),
    ],
)
def test_what_was_measured_counts_while_the_next_start_would_take_the_same(
    tmp_path, args, condition, running, measured
):
    services = f"a: {{args: {args}}}"
    host = deployed.after_deploy(deployed.probe(tmp_path, services, two_cards()))
    host.state.services["a"].current.figures = Figures(gpu_mib={"GPU-aa": 4800})
    host = dataclasses.replace(host, holders=[Holder(8, "GPU-aa", 5000, service="a")])
    found = planned_budget(tmp_path, services, deployed.seen("a", state=condition)(host))[1].subjects["a"]
    assert (found.running, found.measured) == (running, measured)


@pytest.mark.parametrize(
    ("host", "seen", "lent"),
    [
        (two_cards(1000), {}, 25126),
        (two_cards(1000), {"gpu_mib": 500, "memory_mib": 70}, 25626),
        (facts(available_mib=9000), {"memory_mib": 70}, 9070),
        (facts("spark", available_mib=9000), {"gpu_mib": 500, "memory_mib": 70}, 9500),
        (facts(), {}, 64000),
    ],
)
def test_what_an_rpc_worker_can_lend(host, seen, lent):
    assert (
        sizing.rpc_worker_mib("w", dataclasses.replace(host, services={"w": ServiceFacts("healthy", **seen)})) == lent
    )
