"""The CMake options of a build from source, and whether a service may keep the build that it has."""

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass

from llamarig.config.services import Service
from llamarig.planning.engine import build_names, cuda, extras
from llamarig.planning.engine.extras import Extras
from llamarig.planning.engine.selection import Choice
from llamarig.planning.probed import ProbedHost
from llamarig.protocol.facts import Facts
from llamarig.protocol.jobs import ALL_KERNELS
from llamarig.protocol.pins import EnginePin

DEFAULTS = {
    "CMAKE_BUILD_TYPE": "Release",
    "BUILD_SHARED_LIBS": "OFF",
    "CMAKE_BUILD_RPATH_USE_ORIGIN": "ON",  # for a fork that makes shared libraries all the same
    "GGML_NATIVE": "ON",
    "GGML_CCACHE": "OFF",  # the build job sets ccache up itself
    "LLAMA_BUILD_TESTS": "OFF",
    "LLAMA_CURL": "OFF",  # servers start from local paths
    "LLAMA_OPENSSL": "ON",  # for images at https URLs
    # What these fetch is not pinned by the commit. The build job makes the web page from the commit's own source.
    "LLAMA_USE_PREBUILT_UI": "OFF",
    "LLAMA_USE_PREBUILT_WEBUI": "OFF",
}


@dataclass(frozen=True)
class Recipe:
    artefacts: list[str]  # the engine's, and then a private toolkit's
    cmake: list[str]
    toolkit: cuda.ToolkitChoice | None
    cache_pairs: list[str]  # K-V pairs, whose kernels the build job adds to the source tree's own choice


def recipe(choice: Choice, service: Service, pin: EnginePin | None, probed: ProbedHost) -> Recipe:
    """Returns the service's current build, or else a suitable one on the host, or else a new one."""
    facts = probed.facts
    needed = extras.needed_by(service, choice)
    if current := _deployed(choice, service, pin, facts, needed):
        return current
    toolkit = None
    if choice.backend == "cuda":
        serving = facts.state.serving(service.name)
        in_use = serving.toolkit if serving else ""
        toolkit = cuda.choose(choice.engine, facts, in_use, probed.toolkit_errors)
    if built := _find_build(facts.artefacts, choice, pin, facts, toolkit, needed):
        return built
    return _recipe(choice, pin, facts, toolkit, extras.for_a_new_build(service, choice, probed))


def _deployed(choice: Choice, service: Service, pin: EnginePin | None, facts: Facts, needed: Extras) -> Recipe | None:
    """Returns the service's build if it still meets the requirements, even if a new build would differ."""
    serving = facts.state.serving(service.name)
    if not (serving and pin and serving.pins.engine == pin and serving.backend == choice.backend):
        return None
    artefacts = [artefact for artefact in serving.artefacts if not artefact.startswith("models/")]
    if not set(artefacts) <= set(facts.artefacts):
        return None
    toolkit = None
    if choice.backend == "cuda":
        toolkit = cuda.still_usable(serving.toolkit, choice.engine, facts)
        if not toolkit:
            return None
    # No record says which g++ nvcc was given, so each is tried.
    for compiler in ["", *facts.compilers, cuda.own_compiler(toolkit.root, facts)] if toolkit else [""]:
        used = dataclasses.replace(toolkit, host_compiler=compiler) if toolkit else None
        if build := _find_build(artefacts, choice, pin, facts, used, needed):
            return dataclasses.replace(build, artefacts=artefacts)
    return None


def _find_build(
    artefacts: Collection[str],
    choice: Choice,
    pin: EnginePin | None,
    facts: Facts,
    toolkit: cuda.ToolkitChoice | None,
    needed: Extras,
) -> Recipe | None:
    """Returns one of those builds that has what is needed. A name is a digest, so each set of extras is tried."""
    if not artefacts:
        return None
    for switches in extras.SWITCHES:
        stems = build_names.stems(choice, pin, _required_options(choice, facts, toolkit, switches), toolkit, needed.tls)
        for artefact in artefacts:
            if artefact.partition(".")[0] in stems:
                included = build_names.extras_in(artefact, switches)
                if included.covers(needed):
                    return _recipe(choice, pin, facts, toolkit, included, artefact)
    return None


def _required_options(
    choice: Choice, facts: Facts, toolkit: cuda.ToolkitChoice | None, included: Extras
) -> dict[str, str]:
    """Returns the CMake options that a build is named by, apart from the engine's own."""
    required = _backend_options(choice, facts, toolkit)
    if included.all_kernels:
        required[ALL_KERNELS] = "ON"
    if included.rpc:
        required["GGML_RPC"] = "ON"
    return required


def _recipe(
    choice: Choice,
    pin: EnginePin | None,
    facts: Facts,
    toolkit: cuda.ToolkitChoice | None,
    included: Extras,
    name: str = "",
) -> Recipe:
    required = _required_options(choice, facts, toolkit, included)
    artefacts = [name or build_names.with_endings(build_names.stems(choice, pin, required, toolkit)[0], included)]
    required |= dict.fromkeys(sorted(included.left_out), "OFF")
    defaults = dict(DEFAULTS)
    for gpu in facts.nvidia.gpus:
        defaults |= choice.engine.cmake_for_cards.get(gpu.capability, {})
    if toolkit and toolkit.private:
        artefacts.append(toolkit.private.artefact)
        defaults |= _private_compilers(toolkit)
    options = {**defaults, **required, **choice.engine.cmake}
    cmake = ["-G", "Ninja", *(f"-D{option}={value}" for option, value in options.items() if value is not None)]
    return Recipe(artefacts, cmake, toolkit, sorted(pair.replace("/", "-") for pair in included.pairs))


def _backend_options(choice: Choice, facts: Facts, toolkit: cuda.ToolkitChoice | None) -> dict[str, str]:
    if choice.backend == "vulkan":
        return {"GGML_VULKAN": "ON"}
    if choice.backend == "rocm":
        return {choice.engine.hip_option: "ON"}
    if not toolkit:
        return {}
    options = {
        "GGML_CUDA": "ON",
        "CMAKE_CUDA_ARCHITECTURES": ";".join(cuda.architectures(facts)),
        # With the compiler alone, CMake may take the libraries of another toolkit.
        "CMAKE_CUDA_COMPILER": f"{toolkit.root}/bin/nvcc",
        "CUDAToolkit_ROOT": toolkit.root,
        "CMAKE_PREFIX_PATH": toolkit.root,
    }
    if toolkit.host_compiler:
        options["CMAKE_CUDA_HOST_COMPILER"] = toolkit.host_compiler
    return options


def _private_compilers(private: cuda.ToolkitChoice) -> dict[str, str]:
    """Returns the options for a private toolkit's compilers. Their C library must not mix with system headers."""
    return {
        "CMAKE_CXX_COMPILER": private.host_compiler,
        "CMAKE_C_COMPILER": private.host_compiler.removesuffix("g++") + "gcc",
        "CMAKE_IGNORE_PATH": "/usr/include;/usr/local/include",
    }
