"""fit --model, against simulated cards."""

import pytest

from harness import card, ggufs, hollow
from harness.project import QUICK, free_port
from llamarig.planning import adhoc_model
from llamarig.protocol.reports.measure import QuantFit

SHAPE = hollow.qwen3()
QUANTS = ["lab/big:Q2_K", "lab/big:Q4_K_M", "lab/big:Q8_0"]


@pytest.fixture
def big(hub, monkeypatch):
    monkeypatch.setattr("harness.web._sha256", lambda file: f"{file.stat().st_size:064x}")  # they are 60 GB of holes
    files = {"big-Q8_0.gguf": hollow.model(SHAPE, "Q8_0"), "Q4_K_M/big-Q4_K_M.gguf": hollow.model(SHAPE)}
    hub.publish("lab/big", files | {"big-Q2_K.gguf": hollow.model(SHAPE, "Q2_K")})
    return hub


def test_every_quant_has_its_largest_context_and_the_best_follows_the_free_room(local, cards, big):
    report = local.report("fit --model lab/big")
    small, middle, large = (report["quants"][name]["max_ctx"] for name in QUANTS)
    assert list(report["quants"]) == QUANTS and report["best"] == "lab/big:Q4_K_M"
    assert small > middle > 8192 and large == 0
    assert not big.transfers() and not local.rig_root.exists()

    smaller_cache = local.report("fit --model lab/big:q4_k_m --args=-ctk=q8_0")["quants"]
    assert list(smaller_cache) == ["lab/big:Q4_K_M"] and smaller_cache["lab/big:Q4_K_M"]["max_ctx"] > middle

    with cards.occupied("a-game", 4000):
        shown = local.run("fit --model https://huggingface.co/lab/big").out
    assert "llamarig try lab/big:Q2_K --host local" in shown and "does not fit" in shown


def test_the_largest_context_loads_and_a_running_service_takes_its_room(local, cards, big):
    largest = local.report("fit --model lab/big")["quants"]["lab/big:Q4_K_M"]["max_ctx"]
    build = card.conda_build()
    local.services()["big"] = {
        "engine": {"path": build.server},
        "model": hollow.model(SHAPE),
        "port": free_port(),
        "args": f"-c {largest} -ngl 99 --no-warmup --no-direct-io --mmap",
        "env": cards.env(build),
        "health": dict(QUICK, hang_after=60),
        "gate": {"kind": "health"},
    }
    local.deploy()
    report = local.report("fit --model lab/big")
    assert report["best"] is None and report["quants"]["lab/big:Q4_K_M"]["max_ctx_alone"] == largest


def test_a_file_that_cannot_be_read_spoils_only_its_own_row(local, hub, tmp_path):
    (tmp_path / "junk").write_text("Not a model")
    hub.publish("lab/odd", {"a-Q4_0.gguf": tmp_path / "junk", "b-Q4_0.gguf": ggufs.write(tmp_path / "b", "unheard-of")})
    quants = local.report("fit --model lab/odd")["quants"]
    assert "not a usable GGUF" in quants["lab/odd/a-Q4_0.gguf"]["unknown"][0]
    assert quants["lab/odd/b-Q4_0.gguf"]["max_ctx"] is None
    assert "no repository lab/gone" in local.run("fit --model lab/gone", 2).err
    assert "is no model, file or role" in local.run("fit --model qwen", 2).err


@pytest.mark.parametrize(
    ("contexts", "best"),
    [
        ({"Q4_K_M": 65536, "Q6_K": 8192, "Q8_0": 2048}, "Q6_K"),
        ({"Q4_K_M": 4096, "Q6_K": 1024, "Q8_0": 0}, "Q4_K_M"),
        ({"Q8_0": 2048, "BF16": 2048, "F32": 2048}, "BF16"),
        ({"Q8_0": 0, "BF16": None}, None),
    ],
)
def test_which_is_best(contexts, best):
    quants = {f"a/b:{name}": QuantFit(size, ctx, ctx, []) for size, (name, ctx) in enumerate(contexts.items())}
    assert adhoc_model.best_quant(quants) == (best and f"a/b:{best}")
