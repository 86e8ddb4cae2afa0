"""Chooses a CUDA toolkit that suits the cards, the driver and the host's gcc."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from llamarig.common import wire
from llamarig.common.errors import RigError
from llamarig.config.engines import Engine
from llamarig.config.tables import table
from llamarig.protocol.facts import Facts, Toolkit
from llamarig.protocol.jobs import CondaEnvironment


@dataclass(frozen=True)
class ToolkitChoice:
    root: str
    version: str
    host_compiler: str = ""  # a private toolkit's own g++, or an older one where the default is too new
    private: CondaEnvironment | None = None
    why: str = ""

    def __str__(self) -> str:
        return f"CUDA {self.version} at {self.root}"


def architectures(facts: Facts) -> list[str]:
    capabilities = sorted({gpu.capability for gpu in facts.nvidia.gpus})
    specific = table("cuda")["specific"]
    return [f"{number}a-real" if number in specific else f"{number}-real" for number in capabilities]


def series(driver: str) -> int:
    major = driver.partition(".")[0]
    return int(major) if major.isdigit() else 0


def driver_for(version: str) -> int:
    return int(_floor_row(table("cuda")["driver"], version))


def newest_for(facts: Facts) -> str:
    """Returns the newest CUDA that the driver supports, as the driver reports it or else by the table."""
    drivers = table("cuda")["driver"]
    supported = [version for version, needed in drivers.items() if needed <= series(facts.nvidia.driver)]
    return facts.driver_cuda or max(supported, key=_numbers, default="")


def required_upgrade(version: str, facts: Facts) -> str:
    """Names the driver that this CUDA needs, if the host's is older. An installed toolkit outranks the table."""
    came_with = next((kit.driver for kit in facts.toolkits if kit.version == version and kit.driver), 0)
    if came_with:
        return f"driver {came_with}" if came_with > series(facts.nvidia.driver) else ""
    if _numbers(version) <= _numbers(newest_for(facts)):
        return ""
    in_the_table = table("cuda")["driver"].get(version)
    if in_the_table:
        return f"driver {in_the_table}"
    may_be_new_enough = not facts.driver_cuda and series(facts.nvidia.driver) > driver_for(version)
    return "" if may_be_new_enough else "a newer driver"


def too_old(version: str, facts: Facts) -> bool:
    oldest = [_floor_row(table("cuda")["oldest_toolkit"], gpu.capability) for gpu in facts.nvidia.gpus]
    return any(_numbers(version) < _numbers(minimum) for minimum in oldest)


def why_unusable(toolkit: Toolkit, facts: Facts, trials: Mapping[str, str]) -> str:
    """Returns why an installed toolkit cannot be used, or an empty string."""
    if reason := _incompatibility(toolkit.version, facts):
        return reason
    if not toolkit.cublas:
        return "has no cuBLAS"
    if host_compiler(toolkit, facts) is None:
        return "needs an older g++"
    if toolkit.root in trials:  # a test compile outranks the table, since people and distributions patch headers
        error = trials[toolkit.root]
        return f"cannot compile an empty file here ({error})" if error else ""
    first_bad = _floor_row(table("cuda")["first_bad_glibc"], toolkit.version)
    if first_bad and _numbers(facts.glibc) >= _numbers(first_bad):
        return f"does not compile with glibc {facts.glibc}"
    return ""


def candidate_toolkits(facts: Facts) -> list[Toolkit]:
    """Returns the installed toolkits that may work, which only a test compile can confirm."""
    if not facts.compilers:
        return []
    all_passed = {toolkit.root: "" for toolkit in facts.toolkits}
    return [toolkit for toolkit in facts.toolkits if not why_unusable(toolkit, facts, all_passed)]


def choose(engine: Engine, facts: Facts, in_use: str, trials: Mapping[str, str]) -> ToolkitChoice:
    """Chooses the toolkit for a new build. The one in use stays while it fits, for the compiler cache's sake."""
    if named := engine.cmake.get("CMAKE_CUDA_COMPILER"):
        root = named.removesuffix("/bin/nvcc")
        version = next((toolkit.version for toolkit in facts.toolkits if toolkit.root == root), "")
        return ToolkitChoice(root, version, why="the engine names it")
    best_last = sorted(facts.toolkits, key=_rank)
    options: list[ToolkitChoice] = []
    rejected = []
    for toolkit in reversed(best_last):
        if reason := why_unusable(toolkit, facts, trials):
            rejected.append(f"CUDA {toolkit.version} {reason}")
        elif engine.cuda in ("", toolkit.version):
            compiler = host_compiler(toolkit, facts) or ""
            options.append(
                ToolkitChoice(toolkit.root, toolkit.version, compiler, why="it fits the GPU, driver and g++")
            )
    why = "; ".join(dict.fromkeys(rejected))  # a script on PATH may be a second way to one toolkit
    for version in _private_versions(engine, facts):
        options.append(_private_toolkit(version, facts, why or "the host has no such toolkit"))
    if not options:
        cards = ", ".join(gpu.name for gpu in facts.nvidia.gpus)
        raise RigError(
            f"No CUDA toolkit suits both {cards} and driver {facts.nvidia.driver}.",
            "Upgrade the driver yourself; llamarig never changes it.",
        )
    return next((option for option in options if str(option) == in_use), options[0])


def _rank(toolkit: Toolkit) -> tuple[bool, list[int]]:
    is_trusted = toolkit.version not in table("cuda")["distrusted"]
    return is_trusted, _numbers(toolkit.version)


def _private_versions(engine: Engine, facts: Facts) -> list[str]:
    """Returns the CUDA versions that llamarig might install under rig_root."""
    if engine.cuda:
        return [engine.cuda]
    return [version for version in table("cuda")["private"] if not _incompatibility(version, facts)]


def still_usable(in_use: str, engine: Engine, facts: Facts) -> ToolkitChoice | None:
    """Returns a finished build's toolkit, if the build can still run. Whether it still compiles does not matter."""
    version, _, root = in_use.removeprefix("CUDA ").partition(" at ")
    toolkit = ToolkitChoice(root, version, why="the service was built with it")
    if engine.cmake.get("CMAKE_CUDA_COMPILER"):
        return toolkit
    installed = any((kit.root, kit.version) == (root, version) for kit in facts.toolkits)
    present = installed or root.removeprefix(f"{facts.root}/") in facts.artefacts
    wanted = engine.cuda == version if engine.cuda else not _incompatibility(version, facts)
    return toolkit if present and wanted else None


def host_compiler(toolkit: Toolkit, facts: Facts) -> str | None:
    """Returns the g++ to give nvcc: an empty string for the default one, and None if all are too new."""
    newest = toolkit.max_gcc or _floor_row(table("cuda")["newest_gcc"], toolkit.version)
    if facts.compilers.get("g++", 0) <= newest:
        return ""
    older = [command for command, major in facts.compilers.items() if major <= newest]
    return max(older, key=lambda command: facts.compilers[command], default=None)


def own_compiler(private_root: str, facts: Facts) -> str:
    return f"{private_root}/bin/{facts.cpu}-conda-linux-gnu-g++"


def _incompatibility(version: str, facts: Facts) -> str:
    oldest_card = _floor_row(table("cuda")["oldest_capability"], version)
    if too_old(version, facts):
        return "is too old for the GPU"
    if any(gpu.capability < oldest_card for gpu in facts.nvidia.gpus):
        return "is too new for the GPU"
    if driver := required_upgrade(version, facts):
        return f"needs {driver}"
    return ""


def _private_toolkit(version: str, facts: Facts, why: str) -> ToolkitChoice:
    data = table("cuda")
    specs = [f"cuda-version={version}", *data["packages"], *data["sysroot"].get(facts.cpu, [])]
    environment = CondaEnvironment(f"toolkits/cuda-{version}-{wire.digest(specs, length=6)}", specs)
    root = f"{facts.root}/{environment.artefact}"
    return ToolkitChoice(root, version, host_compiler=own_compiler(root, facts), private=environment, why=why)


def _numbers(version: object) -> list[int]:
    return [int(part) for part in str(version).split(".") if part.isdigit()]


def _floor_row(rows: Mapping[Any, Any], key: object) -> Any:
    """Returns the row with the highest key that is not above this one, or else the first row."""
    keys = sorted(rows, key=_numbers)
    not_above = [row_key for row_key in keys if _numbers(row_key) <= _numbers(key)]
    return rows[not_above[-1] if not_above else keys[0]]
