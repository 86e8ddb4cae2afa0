"""`fit` against what servers took of a real H100, with hollow models of the same shapes and sizes."""

import dataclasses

import pytest

from harness import hollow
from harness.situations import facts, hollow_budget, situation
from llamarig.planning.fit import advice
from llamarig.planning.fit.budget import MARGIN_MIB
from llamarig.planning.fit.compute import EngineReport
from llamarig.protocol.cards import Gpu, Nvidia

CONTEXT = {"GPU 0": 595}
NGRAM = {"model": (hollow.qwen36(), "Q2_K", 11.2)}
SPARK_MTP = {"model": (hollow.qwen36(mtp=True), "Q4_K", 16)}
SEEING = {"model": (hollow.qwen36(), "Q4_K"), "mmproj": (hollow.qwen36_projector(), "BF16")}
ROWS = [  # MiB once it had loaded, and after use
    ("qwen36-35b-mtp-turbo", {"model": (hollow.qwen36(moe=True, mtp=True), "Q8_0", 36.5)}, 42136, 42326),
    ("gemma4-26b-turbo", {"model": (hollow.gemma4(), "Q8_0", 26)}, 30594, 30678),
    ("qwen36-27b-iq3-ngram", NGRAM, 14918, 14936),
    ("qwen36-27b-q5", SEEING, 16990, 17474),
    ("qwen36-27b-mtp-spark", SPARK_MTP, 47322, 47478),
]


def on_an_h100(folder, entry, files, free_mib=81079):
    host = facts("", "13.0", nvidia=Nvidia([Gpu(0, "H100", 90, 81559, free_mib)], "580.178.04"), total_mib=128000)
    probed = dataclasses.replace(situation(folder, entry, host), lab_has_a_gateway=True)  # they had the usual slots
    return hollow_budget(probed, {"chat": files}, CONTEXT)


def with_subject(budget, **changes):
    return dataclasses.replace(
        budget, subjects={"chat": dataclasses.replace(budget.subjects["chat"], **changes)}, estimates={}
    )


@pytest.mark.parametrize(("role", "files", "loaded", "used"), ROWS, ids=[row[0] for row in ROWS])
def test_the_total_is_near_what_was_taken_after_use_and_the_margin_covers_the_rest(tmp_path, role, files, loaded, used):
    predicted = on_an_h100(tmp_path, {"role": role}, files)
    after_a_health_gate = with_subject(predicted, measured={"GPU 0": loaded})
    for budget in (predicted, after_a_health_gate):
        assert budget.used("GPU 0") == pytest.approx(used, rel=0.02) and budget.used("GPU 0") + MARGIN_MIB > used
    assert with_subject(predicted, measured={"GPU 0": used}, measured_after_use=True).used("GPU 0") == pytest.approx(
        used
    )


def test_a_small_model_is_mostly_its_cache_and_the_context(tmp_path):
    budget = on_an_h100(tmp_path, {"args": "-c 32768 -ngl 99"}, {"model": (hollow.smollm2(), "Q8_0")})
    assert 1468 <= budget.used("GPU 0") <= 1468 * 1.03


def test_the_context_that_ran_out_of_memory_gets_no_yes(tmp_path):
    entry = {"role": "qwen36-27b-iq3-ngram", "args": {"ctx-size": 169472}}
    budget = on_an_h100(tmp_path, entry, NGRAM, free_mib=15499)
    assert not budget.fits("chat") and "may not fit" in advice.check(budget, "chat", force=False)[0]
    largest = budget.with_args("chat", {"ctx-size": str(budget.max_context("chat"))})
    assert largest.fits("chat") and largest.used("GPU 0") <= 15499 - MARGIN_MIB


@pytest.mark.parametrize(("measured", "share"), [(47322, 1), (30000, pytest.approx(0.45, abs=0.15))])
def test_buffers_that_are_smaller_than_the_formulas_do_not_pass_for_layers_in_ram(tmp_path, measured, share):
    predicted = on_an_h100(tmp_path, {"role": "qwen36-27b-mtp-spark"}, SPARK_MTP)
    deployed = with_subject(predicted, measured={"GPU 0": measured}, engine_report=None, running=True)
    assert deployed.estimates["chat"].gpu_share == share


def test_the_logits_that_llama_fit_params_reserves_are_not_counted_beside_a_large_mask(tmp_path):
    """It gave a total of 49,916 MiB, with 350 for the context."""
    predicted = on_an_h100(tmp_path, {"role": "qwen36-27b-mtp-spark"}, SPARK_MTP)
    told = with_subject(predicted, engine_report=EngineReport(is_newer=True, compute_mib={"GPU 0": 6248}))
    assert told.used("GPU 0") == pytest.approx(47478, rel=0.02)
