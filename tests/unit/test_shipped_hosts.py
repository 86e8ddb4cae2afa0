"""Every shipped host keeps 1 GiB free, with hollow models of the published files' shapes and sizes."""

import pytest

from harness import hollow, parts
from harness.situations import draft, facts
from llamarig.common import gguf
from llamarig.config.project import Project
from llamarig.planning.fit import memory, subjects
from llamarig.planning.fit.budget import Budget
from llamarig.planning.probed import ProbedHost

EYES_27B, EYES_35B = (hollow.qwen36_projector(), "BF16"), (hollow.qwen36_projector(2048), "BF16")
DRAFTER = (hollow.dflash(), "Q4_K", 0.97)
SHIPPED = {
    "spark": {
        "qwen3.6-35b": {"model": (hollow.qwen36(moe=True, mtp=True), "Q8_0", 36.5), "mmproj": EYES_35B},
        "gemma4-26b": {"model": (hollow.gemma4(), "Q8_0", 26)},
    },
    "rtx5090": {"qwen3.6-27b": {"model": (hollow.qwen36(), "Q5_K", 18.7), "mmproj": EYES_27B}},
    "rtx5060ti": {"qwen3.6-35b": {"model": (hollow.qwen36(moe=True), "Q2_K", 12.8), "mmproj": EYES_35B}},
    "rtx4090": {"qwen3.6-27b": {"model": (hollow.qwen36(), "Q4_K", 15.7), "drafter": DRAFTER, "mmproj": EYES_27B}},
    "rtx3090": {"qwen3.6-27b": {"model": (hollow.qwen36(), "Q5_K", 17.7), "drafter": DRAFTER, "mmproj": EYES_27B}},
}


def test_none_is_left_out():
    assert set(Project(parts.REPO).inventory.hosts) == {"local", *SHIPPED}


@pytest.mark.parametrize("name", SHIPPED)
def test_it_keeps_a_gib_free(name):
    project, host, found = Project(parts.REPO), facts(name.removeprefix("rtx"), "13.0"), {}
    situation = ProbedHost(project.host(name), host, project.catalogue.engines, project.catalogue.compose_template)
    for service in situation.host.services:
        headers = {part: gguf.read_file(hollow.model(*file)) for part, file in SHIPPED[name][service].items()}
        drafted = draft(situation, service)
        found[service] = subjects.subject_for(drafted, drafted.request, headers, {}, host)
    budget = Budget(memory.capacity(host), found, pools=memory.pools(host))
    assert [(budget.fits(service), budget.estimates[service].gpu_share) for service in found] == [(True, 1)] * len(
        found
    )
    assert min(size - budget.used(device) for device, size in budget.capacity.items()) >= 1024
