"""Build tools and CUDA toolkits, on PATH or not."""

import glob
import os
import re
import shutil
import tempfile
from pathlib import Path

from llamarig.common import commands, files
from llamarig.protocol import os_release
from llamarig.protocol.facts import Toolkit

COMMANDS = (
    *("git", "cmake", "ninja", "c++", "cc", "ccache", "glslc", "hipconfig"),
    *("sudo", "sg", "setfacl", "dockerd", "nvidia-ctk", "ufw"),
    *os_release.PACKAGE_MANAGERS,
)
MORE_PATH = "/usr/local/sbin:/usr/sbin:/sbin:/opt/rocm/bin"
NVCC_PLACES = ("/usr/local/cuda*/bin/nvcc", "/opt/cuda*/bin/nvcc", "~/cuda*/bin/nvcc", "/usr/lib/cuda/bin/nvcc")


def which(command: str) -> str | None:
    return shutil.which(command, path=f"{os.environ.get('PATH', '')}:{MORE_PATH}")


def programs() -> dict[str, str]:
    return {command: path for command in COMMANDS if (path := which(command))}


def compilers() -> dict[str, int]:
    """`g++` comes first, since it is the one that a build uses unless told otherwise."""
    found = {path: int(path.rpartition("-")[2]) for path in sorted(glob.glob("/usr/bin/g++-[0-9]*[0-9]"))}
    if default := shutil.which("g++"):
        named = re.search(r"-(\d+)$", os.path.realpath(default))
        if major := named or re.match(r"(\d+)", commands.run([default, "-dumpversion"]).output):
            return {"g++": int(major[1]), **found}
    return found


def toolkits() -> list[Toolkit]:
    folders = os.get_exec_path()
    folders += [f"{os.environ[name]}/bin" for name in ("CUDA_HOME", "CUDA_PATH") if name in os.environ]
    places = [f"{glob.escape(folder)}/nvcc" for folder in folders]
    places += [os.path.expanduser(place) for place in NVCC_PLACES]
    roots = {Path(nvcc).resolve().parent.parent for place in places for nvcc in glob.glob(place)}
    return [toolkit for root in sorted(roots) if (toolkit := _toolkit(root))]


def try_toolkit(root: str, host_compiler: str) -> str:
    """Compiles an empty file, which takes in the C library's headers. Returns the first error, or nothing."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "empty.cu").touch()
        compiler = ["--compiler-bindir", host_compiler] if host_compiler else []
        result = commands.run([f"{root}/bin/nvcc", *compiler, "--compile", "empty.cu"], cwd=Path(folder))
    if result.ok:
        return ""
    if error := re.search(r"(?:error|fatal)\b.*", result.output):
        return error[0][:200]
    return files.last_lines(result.output, 1)[:200] or f"exit status {result.status}"


def _toolkit(root: Path) -> Toolkit | None:
    version = re.search(r"release (\d+\.\d+)", commands.run([f"{root}/bin/nvcc", "--version"]).output)
    if not version:
        return None
    headers = [root / "include", *root.glob("targets/*/include")]
    config = "".join(files.read(folder / "crt/host_config.h") for folder in headers)
    newest_gcc = re.search(r"#if __GNUC__ > (\d+)", config)
    driver = re.search(r'"nvidia_driver"[^}]*"version"\s*:\s*"(\d+)', files.read(root / "version.json"))
    return Toolkit(
        str(root),
        version[1],
        cublas=any((folder / "cublas_v2.h").exists() for folder in headers),
        max_gcc=int(newest_gcc[1]) if newest_gcc else 0,
        driver=int(driver[1]) if driver else 0,
    )
