"""Installing NVIDIA's Container Toolkit with real apt, which must work afterwards whatever happened."""

import pytest

from harness import gpus, machines, nvidia_site
from harness.images import build, start_docker

SOURCES = "/etc/apt/sources.list.d"
OURS = "llamarig-nvidia-container.list"
THEIRS = "nvidia-container-toolkit.list"


@pytest.fixture
def box(project, boot, remote_tiny):
    booted = boot(release=machines.DEBIAN_13)
    start_docker(booted)
    build(booted, "local/server")
    gpus.Gpus(booted.root / "usr/local/bin", 86)
    nvidia_site.serve(booted)
    project.hosts["box"] = booted.variables()
    project.services()["chat"] = remote_tiny(8080, engine={"image": "local/server"})
    return booted


def test_a_toolkit_behind_a_denied_socket_is_left_alone(project, box):
    box.sh(f"{nvidia_site.GUIDE} apt-get update && apt-get install -y nvidia-container-toolkit")
    daemon = box.sh("pgrep dockerd")

    said = project.run("provision").out
    assert "let rig use it" in said and "Container Toolkit" not in said
    assert box.sh(f"ls {SOURCES}") == THEIRS and box.sh("pgrep dockerd") == daemon
    box.sh("apt-get update --error-on=any")


def test_a_source_that_fails_is_taken_away_and_one_that_works_agrees_with_the_guide(project, box):
    box.sh(f"cd {nvidia_site.FOLDER} && mv InRelease good && echo '<html>' > InRelease")
    said = project.run("provision", 1).err
    assert "Could not install the NVIDIA Container Toolkit" in said and "InRelease" in said
    assert not box.sh(f"ls {SOURCES}") and not box.exists(nvidia_site.KEYRING)
    box.sh("apt-get update --error-on=any")

    box.sh(f"cd {nvidia_site.FOLDER} && mv good InRelease")
    assert "changed  install the NVIDIA Container Toolkit" in project.run("provision").out
    assert box.sh(f"ls {SOURCES}") == OURS and "changed=0" in project.run("provision").out
    box.sh(f"{nvidia_site.GUIDE} apt-get update --error-on=any")


def test_the_users_own_source_is_used(project, box):
    box.sh(nvidia_site.GUIDE)
    project.run("provision")
    assert box.sh(f"ls {SOURCES}") == THEIRS and box.exists("/usr/bin/nvidia-ctk")
