"""AMD's cards: what the kernel says of them, and what is planned on them."""

import contextlib
import dataclasses

import pytest

from harness import radeon
from harness.radeon import GIB, RX_7900, RYZEN, STRIX_HALO
from harness.situations import draft, facts, header, situation
from llamarig.agent.activation.gate import placement
from llamarig.agent.activation.gate.verdict import CheckFailed
from llamarig.agent.system import amd
from llamarig.common import files
from llamarig.planning.fit import sizing
from llamarig.planning.provision.host import steps_for
from llamarig.protocol.cards import GpuNode
from llamarig.protocol.spec import Footprint, Launch, Spec


@pytest.fixture
def fitted(tmp_path, monkeypatch):
    def fit(*cards):
        monkeypatch.setattr(amd, "CLASSES", tmp_path / "class")
        radeon.lay_out(amd.CLASSES, *cards)
        return amd.cards()

    return fit


def test_a_card_has_its_own_memory_and_an_apu_the_larger_of_its_two(fitted):
    found = fitted(RX_7900, STRIX_HALO | {"mem_info_gtt_used": 10 * GIB})
    assert [(gpu.address, gpu.integrated, gpu.total_mib, gpu.free_mib) for gpu in found] == [
        ("0000:03:00.0", False, 24576, 24320),
        ("0000:04:00.0", True, 112640, 102144),
    ]


def test_rocms_memory_is_read_from_kfd(fitted):
    fitted(RX_7900, RYZEN)
    for path, size in {"7/vram_1000": 3 * GIB, "7/vram_1001": 4096}.items():
        files.write_atomic(amd.CLASSES / "kfd/kfd/proc" / path, f"{size}\n")
    assert [(each.pid, each.gpu, each.mib) for each in amd.holders()] == [(7, "0000:03:00.0", 3072)]


def test_vulkans_memory_is_counted_once_for_each_client(fitted):
    def fdinfo(at, client, *lines):
        return "\n".join(["pos:\t0", f"drm-pdev:\t{radeon.address(at)}", f"drm-client-id:\t{client}", *lines, ""])

    older = fdinfo(0, 1, "drm-memory-vram:\t1048576 KiB", "drm-memory-gtt: \t2048 KiB")
    newer = fdinfo(1, 2, "drm-total-vram:\t9 MiB", "drm-resident-vram:\t0", "drm-resident-gtt:\t2048 MiB")
    held = amd.bytes_from_fdinfo(["pos:\t0\n", older, older, newer], fitted(RX_7900, STRIX_HALO))
    assert list(held.values()) == [GIB, 2 * GIB]


def budget(tmp_path, entry, host, gib):
    found = situation(tmp_path, f"{{{entry}, args: -c 4096 -ngl 99}}", host)
    return sizing.budget_for({"chat": draft(found)}, sizing.Sizes(headers={"/m.gguf": header("27b", gib)}), found)


@pytest.mark.parametrize(
    ("cards", "nvidia", "entry", "gib", "devices", "fits"),
    [
        ([RYZEN, RX_7900], "", "backend: rocm", 18, ["AMD GPU 1"], True),
        ([RX_7900], "", "backend: rocm", 30, ["AMD GPU 0"], False),
        ([RX_7900, RX_7900], "", "backend: rocm", 30, ["AMD GPU 0", "AMD GPU 1"], True),
        ([RX_7900, RX_7900], "", "backend: rocm, gpus: [1]", 30, ["AMD GPU 1"], False),
        ([RX_7900], "", "backend: vulkan", 18, ["AMD GPU 0"], True),
        ([RX_7900], "", "backend: vulkan", 30, ["AMD GPU 0"], None),  # it would run, slowly
        ([STRIX_HALO], "", "backend: vulkan", 60, ["AMD GPU 0"], True),
        ([RYZEN], "3090", "backend: vulkan", 18, ["GPU 0"], None),
        ([RYZEN], "3090", "backend: cuda", 18, ["GPU 0"], True),
        ([RX_7900], "", "backend: rocm, env: {ROCR_VISIBLE_DEVICES: x}", 30, [], None),
    ],
)
def test_whether_it_fits(tmp_path, fitted, cards, nvidia, entry, gib, devices, fits):
    found = budget(tmp_path, entry, facts(nvidia, amd=fitted(*cards)), gib)
    assert (list(found.capacity), found.fits("chat")) == ([*devices, "RAM"], fits)


CLOSED = GpuNode("/dev/dri/renderD128", "amdgpu", 104, "render", is_open=False, stays_open=False)


@pytest.mark.parametrize(
    ("entry", "cards", "node", "programs", "optional"),
    [
        ("backend: rocm", "3090", {}, ["usermod", "setfacl"], False),
        ("backend: vulkan", "", {"is_open": True}, ["usermod"], True),
        ("backend: vulkan", "", {"group": "root"}, [], False),
        ("backend: vulkan", "", {"is_open": True, "stays_open": True}, None, None),
        ("backend: vulkan", "3090", {}, None, None),
        ("backend: cpu", "", {}, None, None),
    ],
)
def test_the_render_group(tmp_path, entry, cards, node, programs, optional):
    host = facts(cards, gpu_nodes=[dataclasses.replace(CLOSED, **node)], commands={"setfacl": ""})
    found = situation(tmp_path, f"{{{entry}, engine: {{path: /s}}}}", host)
    steps = [([each.argv[0] for each in step.commands], step.optional) for step in steps_for([draft(found)], found)]
    assert steps == ([] if programs is None else [(programs, optional)])


@pytest.mark.parametrize(("backend", "fails"), [("rocm", True), ("vulkan", False)])
def test_too_little_on_the_card_fails_the_gate_only_where_that_is_certain(backend, fails):
    spec = Spec("chat", "", 1, Launch("process", []), backend=backend, footprint=Footprint(900, 1000))
    found = placement.Placement(True, {radeon.address(0): 300}, short_share=0.3)
    with pytest.raises(CheckFailed) if fails else contextlib.nullcontext():
        assert "30%" in placement.check(spec, found, "")[0]


def test_a_container_gets_the_group_of_the_devices(tmp_path):
    host = facts(gpu_nodes=[CLOSED, dataclasses.replace(CLOSED, path="/dev/kfd")])
    found = situation(tmp_path, "{backend: rocm, engine: {image: lab/server}}", host)
    assert 'group_add: ["104"]' in draft(found).spec.launch.definition


def test_heat_and_power_are_each_cards_own(fitted):
    hot = RX_7900 | {"hwmon/hwmon3/temp1_input": 71000, "hwmon/hwmon3/power1_average": 302_000_000}
    read = [amd.sensors(card) for card in fitted(RYZEN, hot)]
    assert [(each.celsius, each.watts) for each in read] == [(None, None), (71, 302)]
