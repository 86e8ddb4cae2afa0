"""Memory in the cases that no build at hand can load: newer architectures, odd cards and odd flags."""

import dataclasses

import pytest

from harness.situations import draft, facts, header, serving, situation
from llamarig.agent.activation.gate import placement
from llamarig.planning.fit import choices, footprint, memory, subjects
from llamarig.planning.fit.budget import Budget
from llamarig.planning.fit.estimate import RAM
from llamarig.protocol.cards import Gpu, Holder, Nvidia
from llamarig.protocol.facts import ServiceFacts
from llamarig.protocol.pins import ModelPin, PinnedFile, Pins

GIB = 1 << 30
SMALL = header("27b", 8)


def budget(folder, entry, host, model=SMALL, pins=None, **headers):
    found = situation(folder, entry, host)
    drafted = draft(found, pins=pins or Pins())
    subject = subjects.subject_for(drafted, drafted.request, {"model": model, **headers}, {}, host)
    return Budget(memory.capacity(host), {"chat": subject}, pools=memory.pools(host)), drafted, found


def test_a_card_that_gives_no_figure_is_not_taken_for_a_spark(tmp_path):
    host = facts("h100", nvidia=Nvidia([Gpu(0, "NVIDIA H100 NVL", 90)], "580.95.05"))
    found = budget(tmp_path, "{args: -c 512 -ngl 99}", host)[0]
    assert (found.fits("chat"), list(found.estimates["chat"].unknown.values())) == (None, ["the memory of GPU 0"])
    assert found.used_by("chat", RAM, ("weights",)) == 0


@pytest.mark.parametrize(("args", "gib", "in_ram"), [("", 30, 0), ("", 3, 3), ("-lzm on", 3, 0), ("-lzm off", 30, 30)])
def test_tensors_that_stay_on_disk(tmp_path, args, gib, in_ram):
    model = header("gemma", 4)
    model.sizes["per_layer_token_embd.weight"] = gib * GIB
    found = budget(tmp_path, {"args": f"-c 512 -ngl 99 {args}"}, facts("3090"), model)[0]
    assert found.used_by("chat", RAM, ("weights",)) == in_ram * 1024


@pytest.mark.parametrize(("more", "indexers"), [({"context_length": 202752}, 78), ({"context_length": 1 << 20}, 21)])
def test_glm_dsa_keeps_a_latent_and_an_indexers_key(tmp_path, more, indexers):
    values = {"block_count": 78, "attention.head_count": 64, "attention.head_count_kv": 1, "attention.key_length": 576}
    values |= {"attention.value_length": 512, "attention.key_length_mla": 256, "attention.indexer.key_length": 128}
    found = budget(tmp_path, "{args: -c 32768}", facts(), header(("glm-dsa", values | more)))[0]
    assert found.estimates["chat"].mib(("kv",)) == (78 * 576 + indexers * 128) * 2 * 32768 / 2**20


@pytest.mark.parametrize(("pattern", "said"), [("exps(=CPU", "the pattern 'exps('"), ("exps=Vulkan7", "'Vulkan7'")])
def test_an_override_that_cannot_be_read_refuses_nothing(tmp_path, pattern, said):
    found = budget(tmp_path, {"args": {"c": 512, "ot": pattern}}, facts("3090"), header("35b", 60))[0]
    assert found.fits("chat") is None and said in found.estimates["chat"].unknown["weights"]


@pytest.mark.parametrize(
    ("entry", "fits"),
    [
        ("{args: -c 4096}", True),
        ("{args: -c 4096 --fit off}", False),
        ("{args: -c 4096 -ngl 99}", False),
        ("{args: -c 4096, engine: ik_llama.cpp}", False),
        ("{args: -c 4096 -ngl 99, env: {GGML_CUDA_ENABLE_UNIFIED_MEMORY: 1}}", None),
    ],
)
def test_a_model_larger_than_the_card_loads_only_where_the_server_may_adapt(tmp_path, entry, fits):
    assert budget(tmp_path, entry, facts("3090"), header("27b", 30))[0].fits("chat") is fits


@pytest.mark.parametrize(("held", "capacity"), [([Holder(7, "GPU-a", 18000, service="chat")], 21000), ([], 24126)])
def test_what_our_services_hold_counts_as_free_and_where_that_is_hidden_all_does(tmp_path, held, capacity):
    host = facts(nvidia=Nvidia([Gpu(0, "3090", 86, 24576, 3000)], "580.95.05", uuids={"GPU-a": 0}), holders=held)
    host = serving(host, draft(situation(tmp_path, "{}", host)).spec)
    host = dataclasses.replace(host, services={"chat": ServiceFacts("healthy")})
    assert memory.capacity(host, ["chat"])["GPU 0"] == capacity


@pytest.mark.parametrize(("gib", "chosen"), [(8, {}), (13.5, {"mmproj-offload": "false"})])
def test_a_projector_that_nobody_asked_for_goes_to_the_cpu_where_room_is_short(tmp_path, gib, chosen):
    pins = Pins(models={"mmproj": ModelPin("o/r/mmproj.gguf", "o/r", "1", [PinnedFile("mmproj.gguf", GIB)])})
    projector = header(("clip", {"block_count": 1}), 1)
    found, drafted, host = budget(
        tmp_path, "{args: -c 512 -np 1 -ngl 99}", facts("5060ti"), header("27b", gib), pins, mmproj=projector
    )
    assert choices.model_flags({"chat": drafted.request}, found, host) == {"chat": chosen}
    assert ("--no-mmproj-offload" in draft(host, pins=pins, chosen=chosen).spec.launch.argv) == bool(chosen)


@pytest.mark.parametrize(("args", "share"), [("-c 512", 8 / 65), ("-c 512 -ngl 8", None)])
def test_the_log_tells_the_share_where_nvidia_smi_does_not(tmp_path, args, share):
    found, drafted, _ = budget(tmp_path, {"args": args}, facts("3090"))
    spec = dataclasses.replace(
        drafted.spec, footprint=footprint.footprint_for(drafted.request.service, found.subjects["chat"])
    )
    assert placement.short_share(spec, 0, "load_tensors: offloaded 8/65 layers to GPU") == share


@pytest.mark.parametrize(
    ("args", "ubatch", "warns"),
    [
        ("-c 8192 -np 2 --pooling mean", "4096", False),
        ("-c 131072 -np 1 --pooling mean", "4096", True),
        ("-c 8192 --pooling last", None, False),
        ("-c 8192 --pooling mean -ub 1024", None, True),
    ],
)
def test_an_embedding_model_gets_a_batch_as_long_as_its_inputs_if_that_fits(tmp_path, args, ubatch, warns):
    found, drafted, host = budget(tmp_path, {"args": f"--embeddings -ngl 99 {args}"}, facts("3090"))
    chosen = choices.model_flags({"chat": drafted.request}, found, host)["chat"]
    assert chosen.get("ubatch-size") == ubatch
    assert bool(choices.warnings(drafted, found.subjects["chat"].with_args(chosen))) == warns


@pytest.mark.parametrize(("shape", "kv"), [("35b", 2040), ("gemma", 1599)])
def test_atomic_raises_a_turbo_k_by_the_first_layers_heads(tmp_path, shape, kv):
    """As its CUDA build logs them."""
    found = budget(
        tmp_path, "{engine: atomic, args: -c 262144 -ctk turbo4 -ctv turbo4}", facts("spark"), header(shape)
    )[0]
    assert found.estimates["chat"].mib(("kv",)) == pytest.approx(kv, abs=1)
