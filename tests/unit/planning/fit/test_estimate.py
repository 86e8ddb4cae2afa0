"""Memory against public load logs, and the header reader against the `gguf` package."""

import contextlib
import struct
import tracemalloc

import gguf as reference
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import ggufs
from harness.situations import facts, header
from llamarig.common import gguf
from llamarig.common.errors import InputError, RigError
from llamarig.config import flags
from llamarig.config.engines import Engine
from llamarig.planning.fit import advice, budget, memory
from llamarig.planning.fit.estimate import RAM, Subject, estimate

GPU = {"GPU 0": 24000}


def subject(line, model, devices=GPU):
    return Subject(flags.parse(line), {"model": model}, Engine(), devices)


def classic(architecture, layers, width):
    return header(
        (architecture, {"block_count": layers, "attention.head_count": width // 128, "embedding_length": width})
    )


@pytest.mark.parametrize(
    ("model", "line", "kv", "recurrent"),
    [
        (header("27b", mtp=True), "-c 131072 -ctk q8_0 -ctv q8_0", 4352, 598.5),
        (header("27b"), "-c 262144 -np 1", 16384, 149.62),
        (header("27b"), "-c 20480 -np 1", 1280, 149.62),
        (header("27b"), "-c 65536 -np 1 -ctk q8_0 -ctv q8_0", 2176, 149.62),
        (header("27b"), "-c 8192", 512, 598.5),
        (header("27b", mtp=True), "-c 32768 -np 1 --spec-type draft-mtp --spec-draft-n-max 2", 2048, 448.88),
        (header("35b", mtp=True), "-c 262144 -np 1 -ctk q8_0 -ctv q8_0", 2720, 62.81),
        (header("35b"), "-c 32768 -np 1", 640, 62.81),
        (header("gemma"), "-c 262144 -np 1 -ub 288", 5120 + 300, 0),  # only its sliding part was logged as f16
        (classic("gemma", 28, 4096), "-c 2048", 896, 0),
        (classic("command-r", 40, 8192), "-c 4096", 5120, 0),
        (classic("qwen3moe", 94, 512), "-c 16384 -ctk q8_0 -ctv q8_0", 1598, 0),
    ],
)
def test_public_logs(model, line, kv, recurrent):
    found = estimate(subject(line, model))
    assert (found.mib(("kv",)), found.mib(("recurrent",))) == pytest.approx((kv, recurrent), abs=0.01)


def test_what_is_not_known_is_not_guessed():
    assert "architecture 'mamba9'" in estimate(subject("-c 512", classic("mamba9", 2, 128))).unknown["kv"]
    assert "kvarn4" in estimate(subject("-ctk kvarn4", header("27b"))).unknown["kv"]


def test_offload_and_several_gpus():
    model = header("35b", 20)
    model.sizes.update({f"blk.{at}.ffn_up_exps.weight": 100 << 20 for at in range(40)})
    assert estimate(subject("-c 512 -ncmoe 10", model)).mib(("weights",), RAM) == 1000
    assert estimate(subject("-c 512 -ngl 21", model)).mib(("weights",), RAM) == 20 * 612
    split = estimate(subject("-c 512 -ts 3,1", model, {"GPU 0": 1, "GPU 1": 1}))
    assert split.mib(("weights",), "GPU 0") / split.mib(("weights",)) == pytest.approx(0.75, abs=0.03)


def test_advice_is_cheapest_first_and_a_near_miss_only_warns():
    def on_a_3090(line):
        return budget.Budget(memory.capacity(facts("3090")), {"chat": subject(line, header("27b", 17))})

    with pytest.raises(RigError, match=r"lower ctx-size to \d+; or use q8_0 .*; or use q4_0 .*; or choose a quant"):
        advice.check(on_a_3090("-c 262144 -np 1"), "chat", force=False)
    assert "may not fit" in advice.check(on_a_3090("-c 262144 -np 1"), "chat", force=True)[0]
    largest = on_a_3090("-c 262144 -np 1").max_context("chat")
    assert advice.check(on_a_3090(f"-c {largest} -np 1"), "chat", force=False) == []
    assert "may not fit" in advice.check(on_a_3090(f"-c {largest + 256} -np 1"), "chat", force=False)[0]


def test_caches_are_chosen_to_what_the_host_can_hold():
    small = budget.Budget({RAM: 22000}, {"chat": subject("-c 8192", header("27b", 16), {})})
    chosen = small.choose_caches("chat", ["chat"])
    assert (
        small.overfull("chat") and not small.with_args("chat", chosen).overfull("chat") and int(chosen["cache-ram"]) > 0
    )


NUMBERS = st.integers(0, 2**31 - 1)
VALUES = st.dictionaries(
    st.text("abc._", min_size=1, max_size=9), NUMBERS | st.lists(NUMBERS, min_size=1, max_size=5), max_size=6
)
TENSORS = st.dictionaries(
    st.sampled_from(["output.weight", "blk.0.a.weight", "blk.0.b_exps.weight", "blk.1.a.weight"]),
    st.integers(1, 9).map(lambda n: 8 * n),
    min_size=1,
)


@settings(max_examples=40)
@given(VALUES, TENSORS, st.integers(0, 30))
def test_the_reader_agrees_with_the_gguf_package(tmp_path_factory, values, tensors, tokens):
    path = ggufs.write(tmp_path_factory.mktemp("gguf") / "x.gguf", "llama", values, tensors, tokens)
    found = gguf.read_file(path)
    assert {key: found.get(key, None) for key in values} == values
    assert sum(found.sizes.values()) == sum(tensor.n_bytes for tensor in reference.GGUFReader(path).tensors)


@pytest.fixture(scope="module")
def whole_file(tmp_path_factory):
    values = {"block_count": 2, "embedding_length": 64, "attention.head_count": [1, 2], "context_length": 512}
    return ggufs.write(
        tmp_path_factory.mktemp("gguf") / "x.gguf", "llama", values, {"blk.0.a.weight": 8, "output.weight": 8}, 5
    ).read_bytes()


def read(data):
    return gguf.read(lambda offset, length: data[offset : offset + length], len(data), "x")


@settings(max_examples=600)
@given(
    st.integers(0, 520),
    st.binary(min_size=1, max_size=8) | st.sampled_from([b"\xff" * 8, struct.pack("<Q", 1 << 26), b"\0" * 8]),
)
def test_damage_is_refused_or_harmless_in_bounded_memory(whole_file, at, junk):
    tracemalloc.start()
    try:
        with contextlib.suppress(InputError):
            estimate(subject("-c 512", read(whole_file[:at] + junk + whole_file[at + len(junk) :])))
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


def test_a_truncated_file_is_refused(whole_file):
    for length in range(len(whole_file) - 31):
        with pytest.raises(InputError, match="not a usable GGUF"):
            read(whole_file[:length])
