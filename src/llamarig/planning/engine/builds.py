"""The CMake options of a build from source, and whether a service may keep the build that it has."""

import dataclasses
import itertools
from dataclasses import dataclass

from llamarig.config.engines import Engine
from llamarig.config.flags import Args
from llamarig.config.services import Service
from llamarig.config.tables import table
from llamarig.planning.engine import build_names, cuda
from llamarig.planning.engine.selection import Choice
from llamarig.planning.probed import ProbedHost
from llamarig.protocol.facts import Facts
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
ALL_KERNELS = "GGML_CUDA_FA_ALL_QUANTS"


@dataclass(frozen=True)
class Recipe:
    artefacts: list[str]  # the engine's, and then a private toolkit's
    cmake: list[str]
    toolkit: cuda.Chosen | None


def recipe(choice: Choice, service: Service, pin: EnginePin | None, probed: ProbedHost) -> Recipe:
    if kept := _serving(choice, service, pin, probed):
        return kept
    toolkit = None
    if choice.backend == "cuda":
        serving = probed.facts.state.serving(service.name)
        in_use = serving.toolkit if serving else ""
        toolkit = cuda.choose(choice.engine, probed.facts, in_use, probed.toolkit_trials)
    return _recipe(choice, service, pin, probed.facts, toolkit, _needs_all_kernels(choice, service.args))


def cache_pair(args: Args, ending: str = "") -> str:
    return f"{args.get(f'cache-type-k{ending}', 'f16')}/{args.get(f'cache-type-v{ending}', 'f16')}"


def always_has_kernel(engine: Engine, pair: str) -> bool:
    return pair in table("cuda")["default_cache_pairs"] or pair in engine.cache_pairs


def _needs_all_kernels(choice: Choice, args: Args) -> bool:
    pairs = [cache_pair(args), cache_pair(args, "-draft")]
    return choice.backend in ("cuda", "rocm") and not all(always_has_kernel(choice.engine, pair) for pair in pairs)


def _serving(choice: Choice, service: Service, pin: EnginePin | None, probed: ProbedHost) -> Recipe | None:
    """The build that the service has, if it is still what is required, though it might be made otherwise today."""
    facts = probed.facts
    serving = facts.state.serving(service.name)
    if not (serving and pin and serving.pins.engine == pin and serving.backend == choice.backend):
        return None
    artefacts = [each for each in serving.artefacts if not each.startswith("models/")]
    if not set(artefacts) <= set(facts.artefacts):
        return None
    toolkit = None
    if choice.backend == "cuda":
        toolkit = cuda.still_usable(serving.toolkit, choice.engine, facts)
        if not toolkit:
            return None
    # No record says which g++ nvcc was given, or whether the build has more kernels than are needed now.
    compilers = ["", *facts.compilers, cuda.own_compiler(toolkit.root, facts)] if toolkit else [""]
    kernels = [True] if _needs_all_kernels(choice, service.args) else [False, True]
    for compiler, all_kernels in itertools.product(compilers, kernels):
        used = dataclasses.replace(toolkit, host_compiler=compiler) if toolkit else None
        candidate = _recipe(choice, service, pin, facts, used, all_kernels)
        if candidate.artefacts[0] in artefacts:
            return dataclasses.replace(candidate, artefacts=artefacts)
    return None


def _recipe(
    choice: Choice,
    service: Service,
    pin: EnginePin | None,
    facts: Facts,
    toolkit: cuda.Chosen | None,
    all_kernels: bool,
) -> Recipe:
    required = _backend_options(choice, facts, toolkit)  # their order is part of the build's name
    if all_kernels:
        required[ALL_KERNELS] = "ON"
    if service.uses_rpc:
        required["GGML_RPC"] = "ON"
    artefacts = [build_names.artefact(choice, service, pin, required, toolkit)]
    defaults = dict(DEFAULTS)
    for gpu in facts.nvidia.gpus:
        defaults |= choice.engine.cmake_for_cards.get(gpu.capability, {})
    if toolkit and toolkit.private:
        artefacts.append(toolkit.private.artefact)
        defaults |= _own_compilers(toolkit)
    return Recipe(artefacts, build_names.command_line({**defaults, **required, **choice.engine.cmake}), toolkit)


def _backend_options(choice: Choice, facts: Facts, toolkit: cuda.Chosen | None) -> dict[str, str]:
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


def _own_compilers(private: cuda.Chosen) -> dict[str, str]:
    """They bring their own C library, and the system's headers must not mix with that."""
    return {
        "CMAKE_CXX_COMPILER": private.host_compiler,
        "CMAKE_C_COMPILER": private.host_compiler.removesuffix("g++") + "gcc",
        "CMAKE_IGNORE_PATH": "/usr/include;/usr/local/include",
    }
