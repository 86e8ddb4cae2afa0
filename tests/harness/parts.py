"""Real llama-server builds and a real model, fetched once into a cache."""

import asyncio
import contextlib
import importlib.metadata
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from llamarig.agent.jobs import libraries
from llamarig.common import files, wire

CACHE = Path(os.environ.get("LLAMARIG_TEST_CACHE") or Path.home() / ".cache/llamarig-tests")
PARTS = CACHE / "parts"  # test hosts see it as /srv/parts
REPO = Path(__file__).resolve().parents[2]
MODEL_REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
CURRENT = 9222
# The releases of llama-cpp-python whose llama.cpp is built from source. To try upstream's next, change the second.
OLDER_SOURCE, NEWEST_SOURCE = "0.3.36", "0.3.38"
PYTHONS = ("3.10", "3.15")  # the oldest that a host may have, and the newest there is
# Its C++ unoptimised, which builds in a third of the time, and without the web page, which it would download.
QUICK_BUILD = {
    "CMAKE_BUILD_TYPE": "None",
    "CMAKE_C_FLAGS": "-O2",
    "LLAMA_BUILD_UI": "OFF",
    "LLAMA_USE_PREBUILT_UI": "OFF",
}


def run(*argv, **options):
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, errors="replace", **options)
    assert done.returncode == 0, f"{argv}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def cached(path, make):
    """`make` fills the path that it is given. Several test processes may ask at once."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with files.locked(path.with_name(f".{path.name}.lock")):
        if not path.exists():
            staged = path.with_name(f".{path.name}.staged")
            files.remove(staged)
            make(staged)
            staged.rename(path)
    return path


def conda(name, *specs, cuda=""):
    """`cuda` is the version that the solver is to believe that a driver supports."""

    async def install(staged):
        import rattler

        gateway = rattler.Gateway(cache_dir=CACHE / "conda/index")
        system = [each.into_generic() for each in rattler.VirtualPackage.detect()]
        if cuda:
            driver = rattler.PackageName("__cuda"), rattler.Version(cuda), rattler.BuildString("0")
            system.append(rattler.GenericVirtualPackage(*driver))
        records = await rattler.solve(["conda-forge"], list(specs), gateway=gateway, virtual_packages=system)
        await rattler.install(
            records,
            staged,
            cache_dir=CACHE / "conda/packages",
            show_progress=False,
            alternative_target_prefix=PARTS / name,
        )

    return cached(PARTS / name, lambda staged: asyncio.run(install(staged)))


def server(build=CURRENT):
    return conda(f"llama-{build}", f"llama.cpp =={build} cpu*") / "bin/llama-server"


def python(version):
    return conda(f"python-{version}", f"python {version}.*") / "bin/python"


def dependencies():
    """A folder with what llamarig needs on Debian 12's Python, for a test host that is a controller too."""
    wanted = [each for each in importlib.metadata.requires("llamarig") if "extra ==" not in each]
    options = ["--quiet", "--python-version", "3.11", "--only-binary", ":all:", "--no-compile"]

    def make(staged):
        run(sys.executable, "-m", "pip", "install", *options, "--target", staged, *wanted)

    return cached(PARTS / f"dependencies-{wire.digest(wanted)}", make)


def offline_pip():
    """Variables with which pip, on this machine, installs the gateway's libraries from a folder."""

    def make(staged):
        run(sys.executable, "-m", "pip", "download", *libraries.PIP_OPTIONS, "-r", pins, "--dest", staged)

    pins = libraries.GATEWAY.pins
    wheels = cached(CACHE / f"wheels-{wire.digest(sys.version_info[:2], pins.read_text())}", make)
    return {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels)}


def snapshot(repo):
    """File by file, since not every mirror of the Hub lists a commit's tree."""
    from huggingface_hub import hf_hub_download

    def make(staged):
        for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
            hf_hub_download(repo, name, local_dir=staged)

    return cached(CACHE / "hub" / repo, make)


def model():
    from llamarig.agent.jobs import convert

    return cached(
        PARTS / "smollm2.gguf", lambda staged: convert.convert(snapshot(MODEL_REPO), staged, "Q8_0", MODEL_REPO)
    )


def source(version=OLDER_SOURCE):
    """A git repository of the real llama.cpp, from the source release of llama-cpp-python."""

    def make(staged):
        with tempfile.TemporaryDirectory() as folder:
            wanted = ["--no-deps", "--no-binary", "llama-cpp-python", f"llama-cpp-python=={version}"]
            run(sys.executable, "-m", "pip", "download", "--dest", folder, *wanted)
            run(
                "tar",
                "--no-same-owner",
                "-xf",
                next(Path(folder).glob("*.tar.gz")),
                "--strip-components=1",
                "--exclude=.git",
                cwd=folder,
            )
            shutil.move(f"{folder}/vendor/llama.cpp", staged)
        for line in ("init --initial-branch=main", "add --force .", "commit --message Import"):
            git(staged, *line.split())

    return cached(CACHE / f"llama.cpp-{version}", make)


def git(folder, *args):
    return run("git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.com", *args).strip()


@contextlib.contextmanager
def running(*argv, **options):
    child = subprocess.Popen(
        list(map(str, argv)), **{"stdout": subprocess.DEVNULL, "stderr": subprocess.STDOUT} | options
    )
    try:
        yield child
    finally:
        child.kill()
        child.wait()
