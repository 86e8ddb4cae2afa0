"""A host with amdgpu's files and device nodes. The server is real and runs on the CPU, behind a script that does what
ROCm would: it opens the devices, and has its memory counted."""

from harness import machines, parts, radeon

CARD = """
mount --bind /srv/class /sys/class
groupadd --system render && mkdir /dev/dri
for node in kfd dri/renderD128; do mknod --mode=660 /dev/$node c 1 3 && chgrp render /dev/$node; done
install -d -m 777 /sys/class/kfd/kfd/proc
"""
ROCM = """#!/bin/sh
case " $* " in *" --port "*)
    if [ -w /dev/kfd ] && [ -w /dev/dri/renderD128 ]; then
        rm -rf /sys/class/kfd/kfd/proc/*
        mkdir /sys/class/kfd/kfd/proc/$$ && echo $((HELD_MIB << 20)) > /sys/class/kfd/kfd/proc/$$/vram_1000
    else
        echo "ggml_cuda_init: failed to initialize ROCm: no ROCm-capable device is detected"
    fi
esac
{server} "$@" 2>&1 | grep --line-buffered -v 'no usable GPU'
"""


def test_it_joins_the_render_group_and_fit_and_the_gate_know_the_card(project, boot, remote_tiny):
    box = boot(release=machines.DEBIAN_13)
    radeon.lay_out(box.root / "srv/class", radeon.RX_7900)
    box.sh("sh -e", stdin=CARD)
    box.sh("install -m 755 /dev/stdin /srv/rocm", stdin=ROCM.format(server=machines.inside(parts.server())))
    box.linger("rig")  # so that its systemd is older than its groups
    project.hosts["box"] = box.variables(rig_backend="rocm")
    entry = remote_tiny(8080, engine={"path": "/srv/rocm"}, args={"n-gpu-layers": 99}, env={"HELD_MIB": 300})
    project.services()["chat"] = entry

    assert "AMD device 0x744c (24,576 MiB)" in project.run("doctor").out
    assert project.report("fit")["devices"]["AMD GPU 0"]["capacity_mib"] == 24320
    assert "changed  let rig use /dev/kfd, /dev/dri/renderD128" in project.deploy().out
    assert "render" in box.sh("groups rig") and project.status("chat")["gpu_mib"] == 300
    assert "changed=0" in project.deploy().out

    entry["env"]["HELD_MIB"] = 70
    assert "of it is on the GPU" in project.deploy(status=1).err
    entry["args"]["ctx-size"] = 2_000_000
    assert "does not fit" in project.deploy(status=1).err
