"""How real Docker hands over a card's device nodes. The nodes are /dev/fuse's twins, which no container may open."""

import json

import pytest

from harness import gpus, machines
from harness.images import build, start_docker
from harness.project import eventually

NODE = "mknod --mode=666 /dev/{} c 10 229"
# The first card on the bus has the second node, and nothing has used CUDA since the boot.
DRIVER = f"""
{NODE.format("nvidiactl")}; {NODE.format("nvidia0")}; {NODE.format("nvidia1")}
mount -t tmpfs tmpfs /proc/driver
echo 'Device Minor:  1' | install -D /dev/stdin /proc/driver/nvidia/gpus/0000:01:00.0/information
echo 'Device Minor:  0' | install -D /dev/stdin /proc/driver/nvidia/gpus/0000:02:00.0/information
printf '#!/bin/sh\\n%s\\n' '{NODE.format("nvidia-uvm")}; {NODE.format("nvidia-uvm-tools")}' > /usr/bin/nvidia-modprobe
chmod +x /usr/bin/nvidia-modprobe
"""
CDI = {
    "cdiVersion": "0.5.0",
    "kind": "nvidia.com/gpu",
    "devices": [{"name": "0", "containerEdits": {"deviceNodes": [{"path": "/dev/nvidia1"}]}}],
}


@pytest.fixture
def box(project, boot, remote_tiny):
    booted = boot(release=machines.DEBIAN_13)
    gpus.Gpus(booted.root / "usr/local/bin", 86, 86)
    booted.sh("sh -e", stdin=DRIVER)
    project.hosts["box"] = booted.variables("root")
    entry = remote_tiny(8080, engine={"image": "local/server"}, args={"ubatch-size": 16}, gpus=[0])
    project.services()["chat"] = entry
    return booted


def opens(box, node):
    """Inside the container, whose only tool is curl. It cannot read the device, but says 37 if it may not open it."""
    return box.sh(f"docker exec $(docker ps -q) curl --silent --head file:///dev/{node}; echo $?").split()[-1] != "37"


def test_the_hooks_devices_are_named_so_that_a_reload_keeps_them(project, box):
    box.sh("ln -s /bin/true /usr/bin/nvidia-container-runtime-hook")
    start_docker(box)
    build(box, "local/server")
    reloads = box.search("journalctl _PID=1 | grep Reloading")
    project.deploy()
    assert box.search("journalctl _PID=1 | grep Reloading") == reloads
    box.sh("systemctl daemon-reload")
    eventually(lambda: box.search("journalctl _PID=1 | grep Reloading") != reloads)
    assert opens(box, "nvidia1") and opens(box, "nvidia-uvm") and not opens(box, "nvidia0")
    assert "changed=0" in project.deploy().out


def test_cdi_alone_will_do_and_an_image_says_that_it_is_newer_than_the_driver(project, box):
    box.sh("install -D -m 644 /dev/stdin /etc/cdi/nvidia.json", stdin=json.dumps(CDI))
    start_docker(box, features={"cdi": True})
    build(box, "local/server", cuda="13.5.0")
    deployed = project.deploy()
    assert "Container Toolkit" not in deployed.out and "has CUDA 13.5, which is newer than driver 580" in deployed.err
    assert "/usr/local/cuda/compat" in box.sh("docker exec $(docker ps -q) curl --silent file:///proc/mounts")
    assert "changed=0" in project.deploy().out
    box.sh("systemctl daemon-reload")
    assert opens(box, "nvidia1") and not opens(box, "nvidia0")
