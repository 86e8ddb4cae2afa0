"""Finds build tools and CUDA toolkits, on PATH or elsewhere."""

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
EXTRA_PATH = "/usr/local/sbin:/usr/sbin:/sbin:/opt/rocm/bin"
NVCC_GLOBS = ("/usr/local/cuda*/bin/nvcc", "/opt/cuda*/bin/nvcc", "~/cuda*/bin/nvcc", "/usr/lib/cuda/bin/nvcc")


def which(command: str) -> str | None:
    return shutil.which(command, path=f"{os.environ.get('PATH', '')}:{EXTRA_PATH}")


def programs() -> dict[str, str]:
    return {command: path for command in COMMANDS if (path := which(command))}


def compilers() -> dict[str, int]:
    """Returns the major version of each g++. Plain `g++` comes first, since a build uses it by default."""
    versioned = {path: int(path.rpartition("-")[2]) for path in sorted(glob.glob("/usr/bin/g++-[0-9]*[0-9]"))}
    if default := shutil.which("g++"):
        in_name = re.search(r"-(\d+)$", os.path.realpath(default))
        if major := in_name or re.match(r"(\d+)", commands.run([default, "-dumpversion"]).output):
            return {"g++": int(major[1]), **versioned}
    return versioned


def toolkits() -> list[Toolkit]:
    folders = os.get_exec_path()
    folders += [f"{os.environ[name]}/bin" for name in ("CUDA_HOME", "CUDA_PATH") if name in os.environ]
    patterns = [f"{glob.escape(folder)}/nvcc" for folder in folders]
    patterns += [os.path.expanduser(pattern) for pattern in NVCC_GLOBS]
    roots = {Path(nvcc).resolve().parent.parent for pattern in patterns for nvcc in glob.glob(pattern)}
    return [toolkit for root in sorted(roots) if (toolkit := _toolkit(root))]


def try_toolkit(root: str, host_compiler: str) -> str:
    """Compiles an empty file, which still includes the C library's headers. Returns the first error, or ""."""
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
