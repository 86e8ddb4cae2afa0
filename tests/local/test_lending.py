"""Hosts that take a model from each other. Each is this machine, with a rig_root of its own."""

import filecmp
import shutil

import pytest

from harness import faults, parts
from harness.project import eventually, finish


@pytest.fixture
def lab(project, hub, tiny, tmp_path):
    """The hosts a, b and c, which want one model. Nothing is started on them."""
    hub.publish("lab/tiny", {"tiny-Q8_0.gguf": parts.model()})
    project.env |= {"HF_HOME": str(tmp_path / "hf"), "HF_HUB_DOWNLOAD_TIMEOUT": "60"}
    for name in "abc":
        project.hosts[name] = {"ansible_connection": "local", "rig_runtime": "process", "rig_root": tmp_path / name}
        project.services(name)["chat"] = tiny() | {"model": "lab/tiny:Q8_0"}
    yield project
    shutil.rmtree(tmp_path)


def model_on(lab, host):
    return next(lab.hosts[host]["rig_root"].glob("models/**/*.gguf"), None)


def is_sound(lab, host):
    return filecmp.cmp(model_on(lab, host), parts.model(), shallow=False)


def copies_sent(hub):
    return hub.sent / parts.model().stat().st_size


def test_three_hosts_take_one_copy_from_the_hub_while_it_arrives(lab, hub):
    hub.bytes_per_second = 6 << 20
    assert lab.run("deploy --host all --prepare").out.count("copied lab/tiny:Q8_0 from") == 2
    assert copies_sent(hub) == 1
    assert all(is_sound(lab, host) for host in "abc")


def test_so_do_three_tasks(lab, hub):
    hub.bytes_per_second = 3 << 20
    lab.save()
    lab.hosts, hosts = {}, lab.hosts  # so that no task reads the inventory while it is saved for the next
    for task in [lab.start(f"deploy --host {name} --prepare") for name in hosts]:
        assert finish(task).status == 0
    assert copies_sent(hub) == 1


def test_a_damaged_copy_is_not_taken(lab, hub):
    lab.run("deploy --host a --prepare")
    faults.damage(model_on(lab, "a"))
    said = lab.run("deploy --host b --prepare").err
    assert "comes from the Hub, and not from a: tiny-Q8_0.gguf came with a wrong hash" in said
    assert is_sound(lab, "b")


def test_when_the_lender_dies_only_the_rest_comes_from_the_hub(lab, hub):
    hub.faults = ["stall"]
    first = lab.start("deploy --host a --prepare")
    assert hub.stalled.wait(60)
    second = lab.start("deploy --host b --prepare")
    eventually(lambda: [part for part in lab.hosts["b"]["rig_root"].glob("models/**/.*.part") if part.stat().st_size])
    faults.kill_job(lab.hosts["a"]["rig_root"], "download-*")
    assert finish(first).status == 1 and "not from a: it does not have all of it" in finish(second).err
    assert is_sound(lab, "b") and sum(span.startswith("bytes=0-") for span in hub.transfers()) == 1


def test_another_revision_with_the_same_bytes_is_lent_but_not_by_a_host_that_says_no(lab, hub):
    lab.run("deploy --host a --prepare")
    hub.publish("lab/tiny", {"tiny-Q8_0.gguf": parts.model(), "README.md": parts.REPO / "README.md"})
    lab.hosts["c"]["rig_lending"] = False
    assert "copied lab/tiny:Q8_0 from a" in lab.run("deploy --host b --prepare").out and copies_sent(hub) == 1
    assert "copied" not in lab.run("deploy --host c --prepare").out and copies_sent(hub) == 2


def test_a_model_is_converted_once(lab, hub):
    published = {path.name: path for path in parts.snapshot(parts.MODEL_REPO).glob("*.*") if path.is_file()}
    hub.publish("lab/raw", published)
    for name in "abc":
        lab.services(name)["chat"]["model"] = "lab/raw:Q8_0"
    assert lab.run("deploy --host all --prepare").out.count("copied lab/raw:Q8_0 from") == 2
    assert hub.sent == sum(path.stat().st_size for path in published.values())
    assert all(filecmp.cmp(model_on(lab, "a"), model_on(lab, host), shallow=False) for host in "bc")
