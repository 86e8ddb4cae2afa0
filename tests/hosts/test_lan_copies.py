"""A model that crosses the LAN between real hosts."""

import pytest

from harness import parts, web
from harness.project import answers, eventually


@pytest.fixture
def lab(project, boot, network, remote_tiny):
    """The hosts `first` and `second`, which want one model."""
    project.hub, project.first, project.second = web.Hub(), boot(), boot()
    project.hub.publish("lab/tiny", {"tiny-Q8_0.gguf": parts.model()})
    for name, box in {"first": project.first, "second": project.second}.items():
        project.hosts[name] = box.variables(rig_services={"chat": remote_tiny(8080, model="lab/tiny:Q8_0")})
    with web.serving(project.hub, network.address) as project.env["HF_ENDPOINT"]:
        yield project


def listeners(box):
    return [row.split()[1] for row in box.sh("cat /proc/net/tcp /proc/net/tcp6").splitlines() if " 0A " in row]


def has_the_model(box):
    return box.sh(f"find {box.rig_root} -name tiny-Q8_0.gguf")


def test_the_copy_goes_on_without_the_controller_and_leaves_no_port_open(lab):
    before = listeners(lab.first)
    lab.hub.faults, lab.env["HF_HUB_DOWNLOAD_TIMEOUT"] = ["stall"], "60"
    fetching = lab.start("deploy --host first --prepare")
    assert lab.hub.stalled.wait(120)
    copying = lab.start("deploy --host second")
    eventually(lambda: lab.second.sh(f"find {lab.second.rig_root} -name '.*.part' -size +1M", check=False))
    assert len(listeners(lab.first)) == len(before) + 1
    for task in (fetching, copying):
        task.kill()
        task.communicate()
    lab.hub.resume.set()
    eventually(lambda: has_the_model(lab.second) and listeners(lab.first) == before)
    assert lab.hub.sent == parts.model().stat().st_size
    assert not lab.second.sh(f"ls {lab.second.rig_root}/cache | grep python", check=False)  # it needed no library
    lab.run("deploy --host second")
    assert answers(f"http://{lab.second.address}:8080", lab.second.api_key())


def test_a_lender_behind_a_firewall_or_switched_off_leaves_the_hub(lab):
    lab.run("deploy --host first")
    lab.first.sh(f"iptables --append INPUT --source {lab.second.address} --jump DROP")
    assert "If a firewall is in the way" in lab.run("deploy --host second --prepare").err
    lab.second.sh(f"rm -r {lab.second.rig_root}/models")
    lab.first.cut_power()
    assert lab.run("deploy --host second --prepare").err == "" and has_the_model(lab.second)
