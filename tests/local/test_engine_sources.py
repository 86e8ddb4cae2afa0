"""Engines from conda-forge, from archives, and built for CUDA with a real nvcc."""

import hashlib
import tarfile

import pytest

from harness import gpus, parts, web
from harness.project import answers


def test_an_archive_is_checked_against_its_published_sum(local, tiny, tmp_path):
    script = tmp_path / "llama-server"

    def publish(comment):
        script.write_text(f'#!/bin/sh\n# {comment}\nexec {parts.server()} "$@"\n')
        with tarfile.open(tmp_path / "fork.tar.gz", "w:gz") as archive:
            archive.add(script, "build/bin/llama-server")
        return hashlib.sha256((tmp_path / "fork.tar.gz").read_bytes()).hexdigest()

    with web.folder(tmp_path) as url:
        local.services()["chat"] = tiny(
            engine={"archive": f"{url}/fork.tar.gz"}, gate={"kind": "completion", "max_slowdown": 0.9}
        )
        (tmp_path / "SHA256SUMS.txt").write_text(f"{publish('one')}  fork.tar.gz\n")
        local.run("deploy --host local")
        second = publish("two")
        (tmp_path / "SHA256SUMS.txt").write_text(f"{'0' * 64}  fork.tar.gz\n")
        assert "not the pinned" in local.run("rebuild --host local", 1).err
        (tmp_path / "SHA256SUMS.txt").write_text(f"{second}  fork.tar.gz\n")
        local.run("rebuild --host local")
    assert local.lock()["chat"]["pins"]["engine"]["version"] == second


def test_a_private_toolkit_builds_for_each_architecture(local, tiny, fork, gpu):
    """CUDA 12.9 is asked for by name, so that it is installed whatever this machine has."""
    local.services()["chat"] = entry = tiny(engine=fork.engine(cuda="12.9"))
    for cards, built in [((86,), ["sm_86"]), ((89, 120), ["sm_89", "sm_120a"]), ((121,), ["sm_121a"])]:
        gpu.fit(*cards)
        local.run("deploy --host local")
        binary = local.report("plan")["services"]["chat"]["argv"][0]
        listed = parts.run(local.rig_root / "toolkits/cuda-12.9/bin/cuobjdump", "--list-elf", binary)
        assert sorted({line.split(".")[-2] for line in listed.splitlines()}) == sorted(built)
    assert answers(f"http://127.0.0.1:{entry['port']}")


def test_a_server_that_fell_back_to_the_cpu_fails_its_gate(local, tiny, gpu):
    local.services()["chat"] = tiny()
    gpu.hold_no_process()
    assert "planned for the GPU and runs on the CPU" in local.run("deploy --host local", 1).err
    local.services()["chat"]["gpus"] = []
    local.run("deploy --host local")


@pytest.mark.parametrize(("fault", "said"), [(gpus.MISMATCH, "eboot"), (gpus.NOT_LOADED, "driver")])
def test_doctor_names_a_driver_fault_and_changes_nothing(local, tiny, gpu, fault, said):
    local.services()["chat"] = tiny()
    assert not [each for each in local.report("doctor")["findings"] if each["level"] == "problem"]
    gpu.fail(fault)
    assert said in local.report("doctor", 1)["findings"][0]["remedy"]
    assert not local.rig_root.exists()
