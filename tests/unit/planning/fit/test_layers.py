"""The memory formulas, on small shapes whose sizes can be worked out on paper. All sizes are MiB."""

import pytest

from harness.situations import header
from llamarig.config import flags
from llamarig.config.engines import Engine
from llamarig.planning import modelfiles
from llamarig.planning.fit import compute, layers, placement
from llamarig.planning.fit.compute import EngineReport
from llamarig.planning.fit.estimate import MIB, RAM, Subject, estimate
from llamarig.planning.fit.layers import Geometry

# A token's cache is 4 KiB in each layer, and so 32 for 8192 tokens. With batches of 512, 512 floats of a row are 1.
DENSE = {
    "block_count": 4,
    "context_length": 32768,
    "embedding_length": 4096,
    "feed_forward_length": 16384,
    "vocab_size": 128000,
    "attention.head_count": 32,
    "attention.head_count_kv": 8,
}
# A layer's state is 4 * (3 * (1024 + 2 * 4 * 128) + 128 * 1024) bytes.
SSM = {"ssm.conv_kernel": 4, "ssm.inner_size": 1024, "ssm.group_count": 4, "ssm.state_size": 128}
STATE = 548864 / MIB
LINE = "-c 8192 -np 1"
ONE, TWO = {"A": 24000}, {"A": 24000, "B": 24000}


def model(architecture="llama", gib=0, mtp=False, **values):
    return header((architecture, DENSE | {key.replace("__", "."): value for key, value in values.items()}), gib, mtp)


def work(shape=None, **more):
    shape = shape or model()
    geometry = Geometry.from_flags(flags.parse(LINE), shape)
    return compute.Work(shape, geometry, **{"flash_attention": True, "is_first": True, "has_output": False} | more)


# The mask is 8, logits 258, attention 32 and its scores 512, and the feed-forward part 112.
@pytest.mark.parametrize(
    ("device", "older", "newer"),
    [
        (work(), 8 + 112, 8 + 112),
        (work(has_output=True), 258, 8 + 112),
        (work(flash_attention=False), 3 * 8 + 544, 8 + 544),
        (work(flash_attention=False, is_first=False), 8 + 544, 8 + 544),
        (work(scratch=100 * MIB), 8 + 112, 8 + 32 + 100),
        (work(ram_layer_cache=100 * MIB), 3 * 8 + 32 + 100, 8 + 32 + 100),
        (work(model(feed_forward_length=[0, 16384])), 8 + 112, 8 + 112),
        (work(model(feed_forward_length=0, attention__key_length=256)), 3 * 8 + 48, 8 + 48),
        (work(model(expert_used_count=8, expert_feed_forward_length=1024)), 8 + 160, 8 + 160),
    ],
)
def test_compute_buffers(device, older, newer):
    assert (device.older / MIB, device.newer / MIB) == (older, newer)


@pytest.mark.parametrize(
    ("device", "is_newer", "expected"),
    [
        (work(), True, 96 + 112),
        (work(is_first=False), False, 96 + 112),
        (work(has_output=True), False, 96 + 5 * 8 + 258),
    ],
)
def test_a_pipeline_has_four_copies_of_the_inputs(device, is_newer, expected):
    assert device.pipelined(is_newer) / MIB == expected


@pytest.mark.parametrize(
    ("told", "least", "likely"),
    [
        (None, 0.8 * 120, 258),
        (EngineReport(is_newer=True), 0.8 * 120, 120),
        (EngineReport(is_newer=False), 0.8 * 258, 258),
        (EngineReport(False, {"A": 260}), 260, 260),
        (EngineReport(True, {"A": 260}), 0.8 * 120, 120),  # these are logits, which its server does not reserve
        (EngineReport(True, {"A": 100}), 100, 100),
        (EngineReport(True, {"A": 400}), 400, 400),
    ],
)
def test_what_the_engine_tells_outranks_the_formulas(told, least, likely):
    found = compute.least_and_likely(work(has_output=True), told, "A")
    assert [size / MIB for size in found] == pytest.approx([least, likely])


@pytest.mark.parametrize(("values", "expected"), [({}, 0), ({"tokenizer.ggml.tokens": 7}, 7)])
def test_a_vocabulary_that_the_header_does_not_state_is_counted(values, expected):
    shape = header(("llama", {"block_count": 1}))
    shape.values.update(values)
    assert compute.vocabulary(shape) == expected


@pytest.mark.parametrize(
    ("line", "trained", "context", "slots", "slot_context", "ubatch"),
    [
        ("", 32768, 32768, 4, 32768, 512),
        ("-c 0", 0, 4096, 4, 4096, 512),
        ("-c 8192 -np 2 -ub 4096", 32768, 8192, 2, 4096, 2048),
        ("-c 8192 -np 2 --kv-unified -b 64", 32768, 8192, 2, 8192, 64),
        ("-c 100 -np 1", 32768, 100, 1, 256, 100),
        ("-c 1000 -np 3", 32768, 1000, 3, 512, 512),
    ],
)
def test_how_the_server_reads_its_flags(line, trained, context, slots, slot_context, ubatch):
    found = Geometry.from_flags(flags.parse(line), model(context_length=trained))
    assert (found.context, found.slots, found.slot_context, found.ubatch) == (context, slots, slot_context, ubatch)


NO_HEADS = {"attention__head_count_kv": [0, 8, 0, 0], "feed_forward_length": [0, 0, 16384, 0]}


@pytest.mark.parametrize(
    ("shape", "line", "kv", "recurrent"),
    [
        (model(), LINE, [32] * 4, [0] * 4),
        (model(), f"{LINE} -ctk q8_0 -ctv q4_0", [8.5 + 4.5] * 4, [0] * 4),
        (model("bert"), LINE, [0] * 4, [0] * 4),
        (model(attention__shared_kv_layers=1), LINE, [32, 32, 32, 0], [0] * 4),
        (model("gemma2", attention__sliding_window=512), LINE, [4, 32, 4, 32], [0] * 4),
        (model("gemma2", attention__sliding_window=512), "-c 8192", [10, 32, 10, 32], [0] * 4),
        (model("gemma2", attention__sliding_window=512), "-c 8192 -np 2", [8, 32, 8, 32], [0] * 4),
        (model("gemma2", attention__sliding_window=512), f"{LINE} --swa-full", [32] * 4, [0] * 4),
        (model("deepseek2", attention__key_length_mla=64), LINE, [16] * 4, [0] * 4),
        (model("qwen35", **SSM), LINE, [0, 0, 0, 32], [STATE, STATE, STATE, 0]),
        (model("qwen35", mtp=True, **SSM), LINE, [0, 0, 0, 32, 32], [STATE, STATE, STATE, 0, 0]),
        (model("qwen35", attention__recurrent_layers=[0, 1, 0, 0], **SSM), LINE, [32, 0, 32, 32], [0, STATE, 0, 0]),
        (model("jamba", **NO_HEADS, **SSM), LINE, [0, 32, 0, 0], [STATE, 0, STATE, STATE]),
        (model("nemotron_h", **NO_HEADS, **SSM), LINE, [0, 32, 0, 0], [STATE, 0, 0, STATE]),
        (model("lfm2", shortconv__l_cache=3, **NO_HEADS), LINE, [0, 32, 0, 0], [1 / 32, 0, 1 / 32, 1 / 32]),
    ],
)
def test_each_layers_cache(shape, line, kv, recurrent):
    args = flags.parse(line)
    types = (args.get("cache-type-k", "f16"), args.get("cache-type-v", "f16"))
    found = layers.layer_sizes(shape, Geometry.from_flags(args, shape), types, Engine())
    assert [layer.kv / MIB for layer in found] == kv
    assert [layer.recurrent / MIB for layer in found] == recurrent


@pytest.mark.parametrize(("first_kv_heads", "k_bytes"), [(4, 136), (8, 64)])
def test_only_the_first_layer_decides_whether_a_turbo_k_is_raised(first_kv_heads, k_bytes):
    shape = model(attention__head_count_kv=[first_kv_heads, 12 - first_kv_heads, 1, 1])
    engine = Engine(raises_turbo_k=True, cache_bytes={"turbo4": 64})
    last = layers.layer_sizes(shape, Geometry.from_flags({}, shape), ("turbo4", "turbo4"), engine)[-1]
    assert last.token == k_bytes + 64


@pytest.mark.parametrize(
    ("line", "devices", "expected"),
    [
        ("", {}, "-----"),
        ("", ONE, "AAAAA"),
        ("-ngl 0", ONE, "-----"),
        ("-ngl 2", ONE, "---AA"),
        ("-ngl 99", TWO, "AAABB"),
        ("", {"A": 1000, "B": 4000}, "ABBBB"),
        ("-ts 0,1", TWO, "BBBBB"),
        ("-ts 3,1 -ngl 4", TWO, "-AAAB"),
        ("-sm none", TWO, "AAAAA"),
        ("-sm none -mg 1", TWO, "BBBBB"),
        ("-sm none -mg 7", TWO, "BBBBB"),
    ],
)
def test_where_four_blocks_and_the_output_go(line, devices, expected):
    assert "".join(placement.layer_devices(flags.parse(line), "n-gpu-layers", 4, devices)).replace(RAM, "-") == expected


TENSORS = {
    "token_embd.weight": 1,
    "blk.0.ffn_up_exps.weight": 2,
    "blk.1.ffn_up_exps.weight": 4,
    "blk.0.ffn_up.weight": 8,
}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", {RAM: 1, "A": 15}),  # the embeddings are the output too
        ("-ngl 0", {RAM: 15}),
        ("--cpu-moe", {RAM: 7, "A": 9}),
        ("-ncmoe 1", {RAM: 3, "A": 13}),
        ("--n-cpu-ffn 1", {RAM: 9, "A": 7}),
        ("-ot blk.1=CUDA1,exps=CPU", {RAM: 3, "A": 9, "B": 4}),
    ],
)
def test_where_tensors_go(line, expected):
    args, shape = flags.parse(line), model()
    shape.sizes.clear()
    shape.sizes.update(TENSORS)
    places = placement.layer_devices(args, "n-gpu-layers", 4, ONE)
    assert placement.weights(shape, places, 4, placement.overrides(args, "", {"CUDA1": "B"}), "auto") == expected


def usage(line, devices=ONE, told=None, engine=None, **headers):
    headers = {"model": model(gib=1)} | headers
    names = {"CUDA0": "A", "CUDA1": "B"}
    subject = Subject(
        flags.parse(f"{LINE} {line}"), headers, engine or Engine(), devices, device_names=names, engine_report=told
    )
    return estimate(subject).usage


PROJECTOR = header(("clip", {"block_count": 1}), 0.5)
DRAFTER = model(gib=0.25, block_count=1)
WITH_MTP = model(gib=1.25, mtp=True)
HYBRID = model("qwen35", **SSM)
DFLASH = {"model": HYBRID, "drafter": model("dflash", block_size=16)}


@pytest.mark.parametrize(
    ("line", "more", "expected"),
    [
        (
            "",
            {},
            {"weights A": 1024, "kv A": 128, "compute A": 96, "likely A": 162, "context A": 600, "context RAM": 0},
        ),
        ("", {"devices": {}}, {"weights RAM": 1024, "kv RAM": 128, "compute RAM": 96, "context RAM": 0}),
        ("--no-kv-offload", {}, {"kv A": 0, "kv RAM": 128}),
        ("-ngl 2", {}, {"weights RAM": 768, "kv RAM": 96, "kv A": 32}),
        ("-fa off -ngl 2", {"told": EngineReport(is_newer=True)}, {"compute A": 0.8 * (8 + 544 + 32)}),
        ("-fa off -ctk q8_0", {"told": EngineReport(is_newer=True)}, {"compute A": 0.8 * (8 + 544 + 32)}),
        (
            "-fa off -ctk q8_0 -ts 4,1",  # B has only the output, and so no cache to unpack
            {"devices": TWO, "told": EngineReport(is_newer=True)},
            {"compute A": 0.8 * (8 + 544 + 32), "compute B": 0.8 * (8 + 544)},
        ),
        (
            "-fa off -ngl 3",  # only the first card attends over the layers in RAM
            {"devices": TWO, "told": EngineReport(is_newer=True)},
            {"compute A": 0.8 * (8 + 544 + 32), "compute B": 0.8 * (8 + 544)},
        ),
        ("", {"told": EngineReport(False, cache_mib=256)}, {"kv A": 256}),
        ("", {"told": EngineReport(False, cache_mib=64)}, {"kv A": 128}),
        ("", {"devices": TWO}, {"pipeline A": 96 + 40 - 8, "pipeline B": 96, "context B": 600}),
        ("-ngl 4", {"devices": TWO}, {"pipeline A": 0}),
        ("--cpu-moe", {"devices": TWO}, {"pipeline A": 0}),
        ("", {}, {"caches RAM": 8192, "pipeline A": 0}),
        ("--cache-ram 100 --ctx-checkpoints 2", {"model": HYBRID}, {"caches RAM": 100 + 2 * 3 * STATE}),
        ("", {"mmproj": PROJECTOR}, {"projector A": 512, "likely A": 162 + 250}),
        ("", {"mmproj": PROJECTOR}, {"first use A": (1024 + 128 + 258 + 600 + 512 + 250) / 100 + 370}),
        ("--moe-cache-mib 1000", {"model": model(gib=1, expert_count=8)}, {"likely A": 162 + 1000}),
        ("--spec-draft-n-ubatch 256", {"drafter": DRAFTER}, {"likely A": 162 + 258 / 2}),
        ("-ctk f4_new -ctv f4_new", {"told": EngineReport(False, cache_mib=36)}, {"kv A": 36}),
        ("-ctk f8_e4m3 -ctv f8_e4m3", {}, {"kv A": 64}),
        ("--no-mmproj-offload", {"mmproj": PROJECTOR}, {"projector RAM": 512}),
        ("--mmproj-device none", {"mmproj": PROJECTOR}, {"projector RAM": 512}),
        ("--mmproj-device CUDA1", {"mmproj": PROJECTOR}, {"projector B": 512}),
        ("", {"drafter": DRAFTER}, {"drafter A": 256 + 32, "likely A": 162 + 258}),
        ("--ctx-size-draft 4096 --device-draft CUDA1", {"drafter": DRAFTER}, {"drafter B": 256 + 16}),
        ("-np 2", {"drafter": HYBRID}, {"drafter A": 32 + 2 * 3 * STATE}),
        ("", {"model": WITH_MTP}, {"weights A": 1024, "drafter A": 0}),
        ("--spec-type draft-mtp", {"model": WITH_MTP}, {"weights A": 1280, "drafter A": 32, "likely A": 162 + 258}),
        ("--spec-type draft-mtp", {"model": WITH_MTP, "told": EngineReport(is_newer=True)}, {"likely A": 24 + 120}),
        ("--spec-type draft-dflash", DFLASH, {"recurrent A": (1 + 3) * 3 * STATE}),
        (
            "--spec-type draft-dflash",
            DFLASH | {"engine": Engine(drafts_whole_block=True)},
            {"recurrent A": 16 * 3 * STATE},
        ),
    ],
)
def test_a_services_parts_by_device(line, more, expected):
    found = usage(line, **more)
    assert {key: found[tuple(key.rsplit(" ", 1))] for key in expected} == pytest.approx(expected)


@pytest.mark.parametrize(("tied", "matrices"), [(True, 1), (False, 2)])
def test_the_header_of_a_model_that_is_yet_to_be_converted(tied, matrices):
    """SmolLM2-135M, which has 106,168,320 parameters in the matrices of its blocks."""
    config = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30, "vocab_size": 49152}
    config |= {"num_attention_heads": 9, "num_key_value_heads": 3, "max_position_embeddings": 8192}
    found = modelfiles.converted_header(config | {"tie_word_embeddings": tied}, "F16")
    assert sum(found.sizes.values()) == 2 * (106_168_320 + matrices * 49152 * 576)
    assert (found.get("attention.key_length"), found.get("attention.head_count_kv")) == (64, 3)
