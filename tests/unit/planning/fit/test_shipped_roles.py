"""Every shipped role fits the card that it names, with hollow models of the published files' shapes and sizes."""

import pytest
import yaml

from harness import hollow, parts
from harness.situations import facts, hollow_budget, situation
from llamarig.config.project import Project
from llamarig.planning.probed import ProbedHost

EYES_27B, EYES_35B = (hollow.qwen36_projector(), "BF16"), (hollow.qwen36_projector(2048), "BF16")
DRAFTER = (hollow.dflash(), "Q4_K", 0.97)
PRECISION = {"model": (hollow.qwen36(), "Q5_K", 17.7), "drafter": DRAFTER, "mmproj": EYES_27B}
SPEED = PRECISION | {"model": (hollow.qwen36(), "Q4_K", 15.7)}
FILES = {
    "gemma4-26b-turbo": {"model": (hollow.gemma4(), "Q8_0", 26)},
    "qwen36-27b-dflash-precision": PRECISION,
    "qwen36-27b-dflash-precision-image": PRECISION,
    "qwen36-27b-dflash-speed": SPEED,
    "qwen36-27b-dflash-speed-image": SPEED,
    "qwen36-27b-f16-mtp-spark": {"model": (hollow.qwen36(mtp=True), "BF16")},
    "qwen36-27b-iq3-ngram": {"model": (hollow.qwen36(), "Q2_K", 11.2), "mmproj": EYES_27B},
    "qwen36-27b-mtp-spark": {"model": (hollow.qwen36(mtp=True), "Q4_K", 16), "mmproj": EYES_27B},
    "qwen36-27b-q5": {"model": (hollow.qwen36(), "Q5_K", 18.7), "mmproj": EYES_27B},
    "qwen36-27b-q5-mtp": {"model": (hollow.qwen36(mtp=True), "Q5_K", 19), "mmproj": EYES_27B},
    "qwen36-35b-iq3": {"model": (hollow.qwen36(moe=True), "Q2_K", 12.8), "mmproj": EYES_35B},
    "qwen36-35b-iq3-mtp": {"model": (hollow.qwen36(moe=True, mtp=True), "Q2_K", 13.1), "mmproj": EYES_35B},
    "qwen36-35b-mtp-turbo": {"model": (hollow.qwen36(moe=True, mtp=True), "Q8_0", 36.5), "mmproj": EYES_35B},
}
CARDS = {"DGX Spark": "spark", "16 GB card": "5060ti", "24 GB card": "4090", "32 GB card": "5090"}
SHIPPED = Project(parts.REPO)
ROLES = sorted(file for file in parts.REPO.glob("roles/*.yml") if file.stem != "smollm2-135m")  # that one names no card


def assert_all_fit_whole(budget):
    verdicts = {name: (budget.fits(name), each.gpu_share) for name, each in budget.estimates.items()}
    assert verdicts == dict.fromkeys(budget.subjects, (True, 1))


@pytest.mark.parametrize("file", ROLES, ids=lambda file: file.stem)
def test_a_role_fits_the_card_that_it_names(tmp_path, file):
    (card,) = [card for words, card in CARDS.items() if words in yaml.safe_load(file.read_text())["description"]]
    assert_all_fit_whole(
        hollow_budget(situation(tmp_path, {"role": file.stem}, facts(card, "13.0")), {"chat": FILES[file.stem]})
    )


@pytest.mark.parametrize("name", sorted(set(SHIPPED.inventory.hosts) - {"local"}))
def test_a_host_holds_all_its_services(name):
    host, catalogue = SHIPPED.host(name), SHIPPED.catalogue
    found = ProbedHost(host, facts(name.removeprefix("rtx"), "13.0"), catalogue.engines, catalogue.compose_template)
    files = {service: FILES[entry.role] for service, entry in host.variables.rig_services.items()}
    assert_all_fit_whole(hollow_budget(found, files))
