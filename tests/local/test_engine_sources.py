"""Engines from conda-forge, from archives, and built for CUDA with a real nvcc."""

import hashlib
import json
import re
import tarfile
from pathlib import Path

import pytest

from harness import faults, gpus, parts, web
from harness.project import LENIENT, answers, eventually


def test_an_archive_is_checked_against_its_published_sum(local, tiny, tmp_path):
    script = tmp_path / "llama-server"

    def publish(comment):
        script.write_text(f'#!/bin/sh\n# {comment}\nexec {parts.server()} "$@"\n')
        with tarfile.open(tmp_path / "fork.tar.gz", "w:gz") as archive:
            archive.add(script, "build/bin/llama-server")
        return hashlib.sha256((tmp_path / "fork.tar.gz").read_bytes()).hexdigest()

    with web.folder(tmp_path) as url:
        local.services()["chat"] = tiny(engine={"archive": f"{url}/fork.tar.gz"}, gate=dict(LENIENT))
        (tmp_path / "SHA256SUMS.txt").write_text(f"{publish('one')}  fork.tar.gz\n")
        local.run("deploy --host local")
        second = publish("two")
        (tmp_path / "SHA256SUMS.txt").write_text(f"{'0' * 64}  fork.tar.gz\n")
        assert "not the pinned" in local.run("rebuild --host local", 1).err
        (tmp_path / "SHA256SUMS.txt").write_text(f"{second}  fork.tar.gz\n")
        local.run("rebuild --host local")
    assert local.lock()["chat"]["pins"]["engine"]["version"] == second


def test_a_release_for_cuda_gets_its_second_archive_and_its_rpc_server(local, tiny, gpu, tmp_path):
    def pack(name, files):
        with tarfile.open(tmp_path / name, "w:gz") as archive:
            for path, text in files.items():
                (file := tmp_path / "file").write_text(text)
                archive.add(file, path)

    name = "llama-b1-bin-ubuntu-cuda-13.0-x64.tar.gz"
    finds_cuda = 'test -e "$LD_LIBRARY_PATH/libcudart.so.13" && test "$1" = serve && shift'
    server = f'#!/bin/sh\n{finds_cuda} && exec {parts.server()} "$@"\n'
    pack(name, {"llama-b1/llama": server, "llama-b1/ggml-rpc-server": ""})
    pack(f"cudart-{name}", {"cudart-llama-b1/libcudart.so.13": "one"})
    with web.folder(tmp_path) as url:
        local.services()["chat"] = tiny(engine={"archive": f"{url}/{name}"}, gate={"kind": "health"})
        local.deploy()
        assert "changed=0" in local.deploy().out
        (binaries,) = local.rig_root.glob("engines/*/bin")
        assert (binaries / "rpc-server").is_file()

        local.run("destroy --host local --yes --models")
        pack(f"cudart-{name}", {"cudart-llama-b1/libcudart.so.13": "another"})
        assert re.search(r"cudart-\S+ has sha256 \w+, not the pinned", local.deploy(status=1).err)


def test_a_private_toolkit_builds_for_each_architecture(local, tiny, fork, gpu):
    """The system's g++ comes to declare cospi as glibc 2.41 does, which a real nvcc 12.9 cannot take."""
    local.env["CUDA_HOME"] = str(parts.conda("nvcc-12.9", "cuda-version=12.9", "cuda-nvcc", "libcublas-dev"))
    local.services()["chat"] = entry = tiny(engine=fork.engine(cuda="12.9"))
    assert local.env["CUDA_HOME"] in local.report("plan")["services"]["chat"]["toolkit"]
    (header := gpu.folder / "newer.h").write_text(
        '#ifdef __cplusplus\nextern "C" double cospi(double) noexcept;\n#endif\n'
    )
    for name in ("gcc", "g++", "c++"):
        (gpu.folder / name).write_text(f'#!/bin/sh\nexec /usr/bin/{name} -include {header} "$@"\n')
        (gpu.folder / name).chmod(0o755)
    assert re.search("12.9 cannot compile an empty file .*cospi", local.report("plan")["services"]["chat"]["toolkit"])
    for cards, built in [((86,), ["sm_86"]), ((89, 120), ["sm_89", "sm_120a"]), ((121,), ["sm_121a"])]:
        gpu.fit(*cards)
        local.run("deploy --host local")
        binary = local.report("plan")["services"]["chat"]["argv"][0]
        listed = parts.run(next(local.rig_root.glob("toolkits/cuda-12.9-*/bin/cuobjdump")), "--list-elf", binary)
        assert sorted({line.split(".")[-2] for line in listed.splitlines()}) == sorted(built)
    assert answers(f"http://127.0.0.1:{entry['port']}")


def test_one_build_serves_two_services_and_an_older_commit_gets_all_kernels(local, tiny, fork, gpu):
    engine = fork.engine(base="llama.cpp")
    local.services()["plain"] = tiny(engine=engine)
    local.services()["mixed"] = tiny(engine=engine, args={"cache-type-k": "q5_0"})
    assert local.deploy().out.count("changed  build") == 1
    (built,) = (local.rig_root / "engines").iterdir()
    assert built.name.endswith(".q5_0-f16") and (built / "bin/all-kernels").exists()
    del local.services()["mixed"]
    assert "build" not in local.deploy().out


def test_the_web_page_is_made_from_the_commit_or_left_out(local, tiny, fork, tmp_path):
    def commit_page(script, place="tools/ui"):
        (folder := fork.folder / place).mkdir(parents=True, exist_ok=True)
        (folder / "CMakeLists.txt").write_text("# reads LLAMA_BUILD_UI")
        (folder / "package.json").write_text(json.dumps({"name": "ui", "scripts": {"build": script}}))
        (folder / "package-lock.json").write_text('{"name": "ui", "lockfileVersion": 3, "packages": {"": {}}}')
        fork.commit("Change the page")

    def page():
        file = Path(local.report("plan")["services"]["chat"]["argv"][0]).with_name("index.html")
        return file.read_text() if file.exists() else None

    local.services()["chat"] = tiny(engine=fork.engine(), gate={"kind": "health"})
    commit_page("mkdir dist && node -p 'Date.now()' > dist/index.html")
    local.run("deploy --host local")
    first = page()
    fork.commit("The page is as it was")
    local.run("rebuild --host local")
    assert first and page() == first

    steps = tmp_path / "steps"
    commit_page(f"echo began >> {steps}; sleep 10; mkdir dist && echo new > dist/index.html; echo ended >> {steps}")
    rebuild = local.start("rebuild --host local")
    eventually(steps.exists)
    faults.kill_job(local.rig_root, "build-*")
    assert "The job was killed" in rebuild.communicate(timeout=60)[1]
    local.run("rebuild --host local")
    assert steps.read_text().split() == ["began", "ended", "began", "ended"] and page() == "new\n"

    commit_page("exit 1")
    assert "built without its web page" in local.run("rebuild --host local").err and page() is None

    fork.git("rm", "-r", "tools")
    (library := fork.folder / "ui/lib/text").parent.mkdir(parents=True)
    library.write_text("one")
    commit_page("mkdir dist && cp ../../lib/text dist/index.html", "ui/apps/chat")
    local.run("rebuild --host local")
    assert page() == "one"
    library.write_text("two")
    fork.commit("Change only a library of the page")
    local.run("rebuild --host local")
    assert page() == "two"

    fork.git("rm", "ui/apps/chat/CMakeLists.txt")
    fork.commit("Embed the page in another way")
    assert "built without its web page" in local.run("rebuild --host local").err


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
