"""Infers the engine that a launch was meant for from its flags, its image and the build commands near it."""

import posixpath
import re
from collections.abc import Mapping
from typing import Any

from llamarig.config.engines import Engine
from llamarig.config.flags import Args
from llamarig.config.merging import DEFAULT_ENGINE
from llamarig.config.tables import table
from llamarig.importer import paths
from llamarig.importer.records import Build, Launch, for_display, has_unknown, is_true
from llamarig.planning.engine import builds, dialect, selection

# These options follow from the host, or llamarig sets them itself.
MANAGED_CMAKE = re.compile(
    "|".join(builds.DEFAULTS)
    + r"|GGML_(CUDA|HIP|VULKAN|METAL|CURL|RPC)"
    + r"|CMAKE_CUDA_.*|CMAKE_.*_COMPILER|CUDAToolkit_ROOT|.*GPU_TARGETS"
)
TAG_WITH_A_VERSION = re.compile(r"-[bv]\d|sha256")
BACKEND_CLUES = {
    "cuda": re.compile(r"cuda", re.IGNORECASE),
    "vulkan": re.compile(r"vulkan|^GGML_VK_|^RADV_", re.IGNORECASE),
    "rocm": re.compile(r"rocm|^HSA_|(?<![a-z])hip(blas)?(?![a-z])", re.IGNORECASE),
    "cpu": re.compile(r"llama\.cpp:(server|full|light)(-cpu)?(-[bv][\d.]+)?(@|$)"),
}
TAG_OF_ANOTHER_BACKEND = re.compile(r"intel|sycl|musa|cann|openvino")


def infer(
    launch: Launch, args: Args, build: Build, catalogue: Mapping[str, Engine], warnings: list[str]
) -> dict[str, Any]:
    """Returns the role's `engine`, and its `backend` and `runtime` if the input implies them."""
    backend = _backend(launch, args, build)
    keys: dict[str, Any] = {"backend": backend} if backend else {}
    if launch.keeps_program:
        return keys | {"engine": {"image": launch.image} if launch.image else {"path": launch.program}}
    clue = f"{build.url} {build.ref} {launch.image} {launch.folder} {launch.program}".lower()
    names = _candidates(args, clue, catalogue, warnings)
    if launch.image:
        return keys | _image_keys(launch.image, names, catalogue, warnings)
    if not build.url and _is_custom_binary(launch.program):
        warnings.append(_replaced_binary_warning(launch, names))
    return keys | {"engine": _source_engine(build, names, catalogue, warnings)}


def _backend(launch: Launch, args: Args, build: Build) -> str:
    """Returns the backend that the input hints at, or "" for none and for CUDA, which llamarig detects by itself."""
    switched_on = [name for name, value in build.cmake.items() if is_true(value)]
    variables = [name for name in launch.env if re.match("GGML_VK_|RADV_|HSA_|HIP_", name)]
    clues = (str(args.get("device", "")), launch.image, *switched_on, launch.program, launch.backend, *variables)
    for clue in clues:
        for backend, pattern in BACKEND_CLUES.items():
            if pattern.search(clue):
                return "" if backend == "cuda" else backend
    return ""


def _is_custom_binary(program: str) -> bool:
    return program not in ("", "llama-server", "llama-server.exe", "llama", "llama.exe")


def is_installed_llama(launch: Launch, build: Build) -> bool:
    """Returns whether the launch runs upstream's `llama` binary by its full path on the host, without building it."""
    is_full_path = launch.program.startswith(("/", "~/")) and not has_unknown(launch.program)
    return (
        is_full_path
        and posixpath.basename(launch.program) == "llama"
        and not (launch.image or build.url or build.cmake)
    )


def _replaced_binary_warning(launch: Launch, names: list[str]) -> str:
    program = launch.program
    is_on_a_host = "/" in program and not has_unknown(program) and not re.search(r"\\|\.exe$", program)
    path = paths.absolute(program, launch.folder) if is_on_a_host else "FILE"
    return (
        f"It ran {for_display(program)}, and the role builds {' or '.join(names)} instead. "
        f"To keep a binary that is on the host, write `engine: {{path: {path}}}`."
    )


def _candidates(args: Args, clue: str, catalogue: Mapping[str, Engine], warnings: list[str]) -> list[str]:
    """Returns the engines that support the flags: the forks that the input hints at, or else mainline, or else all."""
    needed = selection.needed_features(dialect.canonical_args(args), catalogue)
    capable = [name for name, engine in catalogue.items() if set(needed) <= set(engine.features or {})]
    if not capable:
        warnings.append(f"No engine in the catalogue has all of {', '.join(needed)}; name the fork under `engine`.")
        return [DEFAULT_ENGINE]
    family = table("dialects")["origins"].get(str(args.get("spec-type")))
    forks = [name for name in capable if name != DEFAULT_ENGINE]
    hinted = [
        name for name in forks if _is_mentioned(name, catalogue[name], clue) or (family and name.startswith(family))
    ]
    if hinted:
        return hinted
    return [DEFAULT_ENGINE] if DEFAULT_ENGINE in capable else capable


def _source_engine(
    build: Build, names: list[str], catalogue: Mapping[str, Engine], warnings: list[str]
) -> str | list[str] | dict[str, Any]:
    """Returns the shortest `engine` value that describes the whole build from source."""
    cloned = [name for name in (*names, *catalogue) if _repository(catalogue[name].git) == _repository(build.url)]
    if build.url and not cloned and not has_unknown(build.url):
        return {"git": build.url, **_build_overrides(build, "", warnings)}
    base = cloned[0] if cloned else names[0]
    if changes := _build_overrides(build, catalogue[base].ref, warnings):
        return {"base": base, **changes}
    return base if cloned or len(names) == 1 else names


def _build_overrides(build: Build, default_ref: str, warnings: list[str]) -> dict[str, Any]:
    """Returns the `ref` and `cmake` keys in which the build differs from the engine's defaults."""
    changes: dict[str, Any] = {}
    if build.ref and build.ref != default_ref and not has_unknown(build.ref):
        changes["ref"] = build.ref
    left_out = [name for name, value in build.cmake.items() if MANAGED_CMAKE.fullmatch(name) or has_unknown(value)]
    if left_out:
        warnings.append(f"The CMake options {', '.join(left_out)} were left out, as llamarig sets them for each host.")
    if cmake := {name: value for name, value in build.cmake.items() if name not in left_out}:
        changes["cmake"] = cmake
    return changes


def _is_mentioned(name: str, engine: Engine, clue: str) -> bool:
    """Returns whether the clue has the first word of the engine's name, or its branch if that is a TurboQuant one.

    Only those branches have names that no other fork uses.
    """
    first_word = re.split(r"[-.]", name)[0]
    return first_word in clue.replace("-", "_") or ("turbo" in engine.ref and engine.ref.lower() in clue)


def _repository(url: str) -> str:
    """Returns the OWNER/NAME of a git URL."""
    parts = re.split(r"[/:]", url.lower().rstrip("/").removesuffix(".git"))
    return _with_current_owner("/".join(parts[-2:]))


def _with_current_owner(name: str) -> str:
    return name.replace("ggerganov/", "ggml-org/")


def _image_keys(image: str, names: list[str], catalogue: Mapping[str, Engine], warnings: list[str]) -> dict[str, Any]:
    """Returns the role's keys for an image. A tag that only names a backend is dropped, and llamarig picks the tag."""
    repository = re.split("[:@]", _with_current_owner(image))[0]
    tag = _with_current_owner(image).removeprefix(repository)  # a tag or digest, with its : or @
    tag = re.sub(r"^:(full|light)(?=[^@]*$)", ":server", tag)  # that image's entry point is the server
    for name in (*names, *catalogue):
        if any(variant.image.partition(":")[0] == repository for variant in catalogue[name].images):
            if has_unknown(tag):
                warnings.append(f"The input does not say which tag of {repository} it runs; llamarig chooses one.")
            elif TAG_WITH_A_VERSION.search(tag) or TAG_OF_ANOTHER_BACKEND.search(tag):
                return {"engine": {"base": name, "image": repository + tag}}
            return {"engine": name, "runtime": "compose"}
    if has_unknown(image):
        warnings.append("The input names no published image, so the engine is built from source.")
        return {"engine": names[0]}
    warnings.append(f"{image} must have llama-server as its entry point.")
    return {"engine": {"image": image}}
