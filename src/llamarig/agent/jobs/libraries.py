"""Installs the few libraries that downloads and the gateway need, in a virtual environment under rig_root."""

import contextlib
import importlib.metadata
import platform
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from llamarig.agent.jobs.context import Context
from llamarig.agent.store.rig import PYTHON
from llamarig.agent.store.run_files import RunFile
from llamarig.common import files, wire


@dataclass(frozen=True)
class Library:
    name: str
    series: str  # an installed version of this series is accepted
    version: str  # the version to install otherwise
    companions: tuple["Library", ...] = ()  # these are installed with it

    @property
    def requirements(self) -> list[str]:
        return [f"{library.name}=={library.version}" for library in (self, *self.companions)]

    @property
    def pins(self) -> Path:
        """The requirements file that pins the library and its dependencies by hash."""
        return Path(__file__).with_name("requirements") / f"{self.name}.txt"

    @property
    def installed(self) -> bool:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            return all(
                importlib.metadata.version(lib.name).startswith(f"{lib.series}.") for lib in (self, *self.companions)
            )
        return False


# A source release would be built with tools that are not pinned.
PIP_OPTIONS = ("--require-hashes", "--no-deps", "--only-binary", ":all:")
HUB = Library("huggingface_hub", "2", "2.8.0")
CONDA = Library("py-rattler", "0.30", "0.30.0")
GGUF = Library("gguf", "0", "0.19.0")
GATEWAY = Library("aiohttp", "3.14", "3.14.5", companions=(Library("msgspec", "0.23", "0.23.0"),))


def provide(context: Context, library: Library) -> None:
    """Makes the library importable, and installs it first if necessary."""
    sys.path[1:1] = [path for path in context.libraries if path not in sys.path]
    if library.installed:
        return
    digest = wire.digest(sys.version_info[:2], library.pins.read_text())
    environment = context.rig.root / f"cache/python-{digest}"
    with files.locked(context.rig.run_file(RunFile.LIBRARY_LOCK, digest)):
        if not environment.exists():
            context.rename_phase(f"installing {library.name}")
            staged = environment.with_name(f".{environment.name}")
            files.remove(staged)
            context.run([PYTHON, "-m", "venv", str(staged)], "Python could not make an environment.")
            install = ["-m", "pip", "install", *PIP_OPTIONS, "--no-cache-dir", "--quiet", "-r", str(library.pins)]
            failure = (
                f"pip could not install {library.name}. If it finds no wheel for Python {platform.python_version()}, "
                "upgrade llamarig, or name an older Python in ansible_python_interpreter."
            )
            context.run([f"{staged}/bin/python", *install], failure)
            files.publish(staged, environment)
    sys.path.insert(1, sysconfig.get_path("platlib", "posix_prefix", {"platbase": str(environment)}))
    importlib.invalidate_caches()
