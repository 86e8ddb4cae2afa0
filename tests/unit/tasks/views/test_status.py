"""What `status` shows."""

import dataclasses

import pytest

from llamarig.protocol.gauges import Gauges, Memory, Sensors
from llamarig.protocol.health import Delivery
from llamarig.protocol.model_names import model_and_quant
from llamarig.protocol.reports.service import NotDeployed, ServiceStatus, Status
from llamarig.protocol.spec import Launch, Spec
from llamarig.tasks.views import status

BUSY = ServiceStatus(
    state="healthy",
    wanted=True,
    url="http://192.168.178.100:30001",
    restarts=12,
    reason="",
    runtime="systemd",
    build="beellama 0123456789",
    generation=3,
    pid=1,
    uptime_seconds=99999,
    memory_mib=11000,
    gpu_mib=101000,
    gpu_share=None,
    tokens_per_second=145.25,
    draft_acceptance=0.7,
    drift="",
    load="always",
    model="Qwen3.6-35B-A3B-Instruct-Uncensored-Long-Name",
    quant="UD-Q4_K_XL",
    context=1_048_576,
    slots=16,
    busy_slots=12,
    queue=103,
)


def test_a_crowded_lab_fits_in_100_columns(capsys):
    card = Memory("NVIDIA GeForce RTX 5090", 32607, 31000, {}, sensors=Sensors(71, 512.4))
    gauges = Gauges([card, card], Memory("RAM", 128000, 101000, {}), 3_000_000)
    failing = dataclasses.replace(BUSY, state="failing", reason="It ran out of memory, and then some. " * 5)
    services = {"qwen3.6-35b-coder-long": BUSY, "chat": failing, "new": NotDeployed()}
    status.show({"workstation-basement": Status(services, False, Delivery(2, {"webhook": "it is down"}), gauges)})
    shown = capsys.readouterr().out
    assert max(map(len, shown.splitlines())) <= 100
    for part in ("RTX 5090 30.3/31.8 GiB, 71 C, 512 W", "2,930 GiB free", "UD-Q4_K_XL  1,048,576  12/16  103", "down"):
        assert part in shown


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/m/Qwen3.6-27B-Q5_K_S.gguf", ("Qwen3.6-27B", "Q5_K_S")),
        ("/m/GLM-5-UD-IQ2_XXS-00001-of-00004.gguf", ("GLM-5", "UD-IQ2_XXS")),
        ("/m/mistral-7b.q8_0.gguf", ("mistral-7b", "Q8_0")),
        ("/m/F16/mine.gguf", ("mine", None)),
    ],
)
def test_model_and_quant_are_from_the_files_name(path, expected):
    assert model_and_quant(Spec("chat", "::1", 1, Launch("process", ["llama-server", "--model", path]))) == expected
