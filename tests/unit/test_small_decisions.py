import random

import pytest

from harness.parts import run
from harness.project import BIN
from llamarig.agent.activation.gate.answers import is_degenerate
from llamarig.agent.jobs.build import parallel_jobs
from llamarig.common.errors import InputError
from llamarig.config import models
from llamarig.planning import modelfiles, tuning
from llamarig.protocol.pins import PinnedFile
from llamarig.tasks import collection

NAMES = "m-Q4_K_M m-UD-Q4_K_M m-IQ4_XS mmproj-F16 mmproj-BF16 a-Q8_0 b-Q8_0"
NAMES += " BF16/m-BF16-00001-of-00002 BF16/m-BF16-00002-of-00002"
LISTING = [PinnedFile(f"{name}.gguf", 1) for name in NAMES.split()]


@pytest.mark.parametrize(
    ("ending", "part", "expected"),
    [
        (":q4_k_m", "model", "m-Q4_K_M"),
        ("", "model", "m-Q4_K_M"),
        (":UD-Q4_K_M", "model", "m-UD-Q4_K_M"),
        (":bf16", "model", "BF16/m-BF16-00001-of-00002 BF16/m-BF16-00002-of-00002"),
        (":BF16", "mmproj", "mmproj-BF16"),
        (":F16", "model", "o/r has no F16 GGUF. It has: BF16, IQ4_XS, Q4_K_M, Q8_0, UD-Q4_K_M."),
        (":Q8_0", "model", "o/r:Q8_0 is ambiguous. Name one file: o/r/a-Q8_0.gguf, o/r/b-Q8_0.gguf."),
    ],
)
def test_which_files_a_name_means(ending, part, expected):
    try:
        files, _ = modelfiles.select(models.parse(f"o/r{ending}"), part, LISTING)
        found = " ".join(file.path.removesuffix(".gguf") for file in files)
    except InputError as error:
        found = str(error)
    assert found == expected


def test_noise_is_seldom_a_win_and_a_real_gain_nearly_always():
    chance = random.Random(1)

    def rate(gain):
        return (
            sum(
                tuning.wins([chance.gauss(100 + gain, 5) for _ in range(6)], [chance.gauss(100, 5) for _ in range(6)])
                for _ in range(500)
            )
            / 500
        )

    assert rate(0) < 0.04 and rate(20) > 0.98 and not tuning.wins([101, 101], [100, 100])


def test_speculation_is_always_tried_off_and_cache_types_only_if_allowed():
    args, setup = (
        {"spec-type": "draft-mtp", "spec-draft-n-max": "5", "temp": "1"},
        tuning.Setup(4, 8, True, True, cache_types=False),
    )
    assert tuning.applied(args, next(tuning.STAGES["speculation"](args, setup))) == {"temp": "1"}
    assert not list(tuning.STAGES["cache types"](args, setup))


@pytest.mark.parametrize(
    ("text", "expected"),
    [("Paris.", False), ("", True), ("/" * 40, True), ("Paris " * 30, True), ("\u5df4\u9ece", False)],
)
def test_degenerate_answers(text, expected):
    assert is_degenerate(text) == expected


def test_a_build_is_bounded_by_cores_and_memory():
    assert [parallel_jobs(20, mib, for_gpu=True) for mib in (500, 12000, 120000)] == [1, 4, 20]


def test_every_task_explains_each_option_and_shows_an_example():
    for name, task in collection().tasks.items():
        assert f"Example: invoke {name}" in task.__doc__.replace("llamarig", "invoke")
        assert all(argument.help for argument in task.get_arguments())


def test_version_help_and_completion():
    assert run(BIN / "llamarig", "--version").startswith("llamarig 0.")
    assert "--file" in run(BIN / "llamarig", "import", "--help")
    assert "--host" in run(BIN / "llamarig", "--complete", "--", "llamarig", "deploy", "--").split()
    assert "llamarig --complete" in run(BIN / "llamarig", "--print-completion-script", "bash")
