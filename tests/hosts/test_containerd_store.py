"""The image store that Docker has had by default since 29, turned on in Debian 13's."""

import pytest

from harness import machines
from harness.images import IMAGE, build, push, start_docker
from harness.project import LENIENT, answers


@pytest.fixture
def box(project, boot, remote_tiny):
    booted = boot(release=machines.DEBIAN_13)
    booted.sh(
        "mkdir /var/lib/docker/c && mkdir -p /var/lib/containerd && mount -B /var/lib/docker/c /var/lib/containerd"
    )
    start_docker(booted, features={"containerd-snapshotter": True})
    assert "io.containerd.snapshotter.v1" in booted.sh("docker info")
    project.hosts["box"] = booted.variables(rig_api_key=False)
    gate = dict(LENIENT)
    project.services()["chat"] = remote_tiny(8080, args={"ubatch-size": 16}, gate=gate)
    return booted


def pinned(project):
    return project.lock()["chat"]["pins"]["engine"]["version"]


def test_a_pulled_image_is_known_again_updated_and_removed(project, box):
    first = push(box, 1)
    project.services()["chat"]["engine"] = {"image": IMAGE}
    project.deploy()
    assert pinned(project) == first and "changed=0" in project.deploy().out
    second = push(box, 2)
    project.run("rebuild --host box")
    assert pinned(project) == second and answers(f"http://{box.address}:8080")
    project.run("destroy --host box --yes")
    assert not box.sh("docker images --all --quiet")


def test_an_image_built_on_the_host_is_updated_and_outlives_its_tag(project, box):
    first = build(box, "local/server", 1)
    project.services()["chat"]["engine"] = {"image": "local/server"}
    project.deploy()
    box.sh("docker rmi --force local/server")  # as a build over the same tag does
    second = build(box, "local/server", 2)
    project.run("rebuild --host box")
    assert pinned(project) == second
    project.run("prune --host box --yes")
    project.run("rollback --host box")
    assert pinned(project) == first and answers(f"http://{box.address}:8080")
    project.run("destroy --host box --yes")
    assert box.sh("docker images --all --format '{{.Repository}}'") == "local/server"
