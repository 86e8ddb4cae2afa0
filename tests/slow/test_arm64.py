"""A host with the DGX Spark's kind of CPU, under emulation: from bare Debian to a model that answers."""

import filecmp
import io
import json
import tarfile

import pytest

from harness import arm, forks, gpus, parts, web
from harness.project import Project, eventually, http, service
from llamarig.agent.jobs import libraries

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("arm64")]

TASK_SECONDS = 1800
PORT, GATEWAY_PORT = 8080, 8000
# What the job that installs a conda environment does, with a channel in a folder.
CONDA_INSTALL = """
import asyncio, rattler
async def install():
    system = rattler.VirtualPackage.detect()
    records = await rattler.solve(["file:///srv/channel"], ["tool"], virtual_packages=system)
    await rattler.install(records, "/tmp/environment", show_progress=False)
asyncio.run(install())
"""


@pytest.fixture(scope="module")
def lab(network, tmp_path_factory):
    """A project whose one deploy has provisioned the host, built the fork, converted the model and served it."""
    folder = tmp_path_factory.mktemp("arm64")
    project, fork, hub = Project(folder / "project"), forks.Fork(folder / "fork", arm.server()), web.Hub()
    snapshot = parts.snapshot(parts.MODEL_REPO)
    hub.publish(parts.MODEL_REPO, {path.name: path for path in snapshot.iterdir() if path.is_file()})
    with (
        arm.Machine(network, folder / "box", arm.bare()) as project.box,
        forks.served(fork.folder, network.address) as fork.url,
        web.serving(hub, network.address) as project.env["HF_ENDPOINT"],
    ):
        assert not project.box.exists("/usr/bin/python3")
        chat = service("", f"{parts.MODEL_REPO}:Q8_0", PORT, engine=fork.engine(), health={})
        project.hosts["box"] = project.box.variables(rig_gateway={"port": GATEWAY_PORT}, rig_services={"chat": chat})
        project.run("deploy --host box", timeout=TASK_SECONDS)
        yield project


@pytest.fixture
def spark(lab, tmp_path):
    """The same host with a GB10, and with a proxy that refuses, in place of conda-forge."""
    gpu = gpus.Gpus(lab.box.root / "usr/local/bin", 121)
    lab.box.sh("echo https_proxy=http://127.0.0.1:9 > /etc/environment")
    yield lab.clone(tmp_path / "project")
    (gpu.folder / "nvidia-smi").unlink()
    lab.box.sh(": > /etc/environment")


def test_the_fork_is_compiled_for_aarch64_and_serves_under_systemd(lab):
    assert "box: aarch64" in lab.run("doctor --host box").out
    assert "AArch64" in lab.box.sh(f"readelf --file-header {lab.box.rig_root}/engines/*/bin/llama-server")
    status = lab.status("chat")
    assert (status["state"], status["runtime"], status["restarts"]) == ("healthy", "systemd", 0)
    assert "Paris" in _answer(lab, PORT, lab.box.api_key())
    assert "changed=0" in lab.deploy().out


def test_the_gateway_answers_also_after_a_power_cut(lab):
    key = lab.run("key add laptop").out.strip()
    assert "Paris" in _answer(lab, GATEWAY_PORT, key)
    lab.box.reboot()
    eventually(lambda: {lab.status(name)["state"] for name in ("chat", "rig-gateway")} == {"healthy"}, 300, every=5)
    assert "Paris" in _answer(lab, GATEWAY_PORT, key)


def test_the_model_is_downloaded_and_converted_to_the_same_bytes_as_here(lab):
    (converted,) = _rig_root(lab).glob("models/**/*.gguf")
    assert filecmp.cmp(converted, parts.model(), shallow=False)
    assert lab.box.sh(f"{_python_with(lab, libraries.HUB)} -c 'import hf_xet; print(hf_xet.__name__)'") == "hf_xet"
    assert "aarch64" in lab.box.sh(f"{_python_with(lab, libraries.GGUF)} -c 'import numpy; numpy.show_config()'")


def test_a_spark_without_a_toolkit_gets_one_for_its_cpu(lab, spark):
    planned = spark.report("plan")["services"]["chat"]
    assert planned["backend"] == "cuda" and planned["toolkit"].startswith(f"CUDA 13.0 at {lab.box.rig_root}")
    options = dict(option.split("=", 1) for option in planned["cmake"] if "=" in option)
    assert options["-DCMAKE_CUDA_ARCHITECTURES"] == "121a-real"
    assert options["-DCMAKE_CUDA_HOST_COMPILER"].endswith("/bin/aarch64-conda-linux-gnu-g++")

    failed = spark.run("deploy --host box --prepare", 1, timeout=TASK_SECONDS).err
    assert "conda-forge could not supply cuda-version=13.0" in failed and "Connection refused" in failed

    _make_channel(lab.box.root / "srv/channel")
    lab.box.sh(f"{_python_with(lab, libraries.CONDA)} -", "rig", stdin=CONDA_INSTALL)
    assert lab.box.sh("cat /tmp/environment/platform") == "linux-aarch64"


def _answer(lab, port, key):
    """With more patience than `answers`, since the emulated server reads three tokens a second."""
    question = {"role": "user", "content": "What is the capital of France?"}
    body = {"model": "chat", "messages": [question], "max_tokens": 8, "temperature": 0}
    reply = http("POST", f"http://{lab.box.address}:{port}/v1/chat/completions", key, json=body, timeout=300)
    assert reply.ok, reply.text
    return reply.json()["choices"][0]["message"]["content"]


def _rig_root(lab):
    return lab.box.root / lab.box.rig_root.lstrip("/")


def _python_with(lab, library):
    """The Python of the environment into which the host installed that library's pinned version."""
    installed = f"{library.name.replace('-', '_')}-{library.version}.dist-info"
    (found,) = _rig_root(lab).glob(f"cache/python-*/lib/*/site-packages/{installed}")
    return f"/{found.parents[3].relative_to(lab.box.root)}/bin/python"


def _make_channel(channel):
    """Makes a conda channel whose package `tool` has one file, which names the platform that it is for."""
    for platform in ("linux-64", "linux-aarch64", "noarch"):
        (folder := channel / platform).mkdir(parents=True)
        record = {"name": "tool", "version": "1", "build": "0", "build_number": 0, "subdir": platform}
        packages = {} if platform == "noarch" else {"tool-1-0.tar.bz2": record | {"depends": ["__glibc >=2.28"]}}
        (folder / "repodata.json").write_text(json.dumps({"packages": packages}))
        contents = {"info/index.json": json.dumps(record), "info/files": "platform", "platform": platform}
        with tarfile.open(folder / "tool-1-0.tar.bz2", "w:bz2") as archive:
            for name, text in contents.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(text)
                archive.addfile(entry, io.BytesIO(text.encode()))
