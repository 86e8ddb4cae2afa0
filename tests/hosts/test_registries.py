"""Logins to a real registry are the host's, never the controller's."""

import base64
import json

import pytest

from harness import machines
from harness.images import IMAGE, REGISTRY, push, start_docker
from harness.project import eventually

HTPASSWD = "perl -e 'print q(me:), crypt(q(sesame), q($2b$04$).q(a)x22)' > /etc/docker/registry/users"
PRIVATE = REGISTRY.replace("http:", "auth: {htpasswd: {realm: lab, path: /etc/docker/registry/users}}, http:")
LOGIN = json.dumps({"auths": {"127.0.0.1:5000": {"auth": base64.b64encode(b"me:sesame").decode()}}})
LEFTOVER = json.dumps({"credsStore": "desktop"})


@pytest.fixture
def box(project, boot, remote_tiny):
    booted = boot(release=machines.DEBIAN_13)
    start_docker(booted)
    push(booted, 1)
    booted.sh("mkdir .docker", "rig")
    project.hosts["box"] = booted.variables()
    project.services()["chat"] = remote_tiny(8080, engine={"image": IMAGE}, args={"ubatch-size": 16})
    project.env["DOCKER_CONFIG"] = str(project.root)
    return booted


def test_a_leftover_of_docker_desktop_on_either_side_does_not_hide_a_public_image(project, box):
    (project.root / "config.json").write_text(LEFTOVER)
    box.sh("cat > .docker/config.json", "rig", stdin=LEFTOVER)
    assert "changed  pull" in project.deploy("--prepare").out


def test_a_private_image_takes_the_hosts_login(project, box):
    box.sh(f"{HTPASSWD}; cat > /etc/docker/registry/config.yml; systemctl restart docker-registry", stdin=PRIVATE)
    eventually(lambda: "UNAUTHORIZED" in box.sh("curl --silent 127.0.0.1:5000/v2/", check=False))
    (project.root / "config.json").write_text(LOGIN)
    assert "run `docker login` on the host" in project.deploy("--prepare", 1).err

    (project.root / "config.json").unlink()
    box.sh("cat > .docker/config.json", "rig", stdin=LOGIN)
    prepared = project.deploy("--prepare")
    assert "changed  pull" in prepared.out and "sesame" not in prepared.text
    assert not box.search(f"grep -r sesame {box.rig_root}")
