"""Where a chosen engine's binary will be, and the job that puts it there."""

from dataclasses import dataclass, field

from llamarig.config.flags import Args
from llamarig.config.services import Service
from llamarig.config.tables import table
from llamarig.decisions import cuda
from llamarig.decisions.engines import Choice
from llamarig.decisions.situation import Situation
from llamarig.host.records import wire
from llamarig.host.records.jobs import Archive, Build, CondaEnvironment, Job, Pull
from llamarig.host.records.names import PRIVATE_COMPOSE, slug
from llamarig.host.records.pins import EnginePin, Pins

UNRESOLVED = "unresolved"

ALWAYS = {
    "CMAKE_BUILD_TYPE": "Release",
    "BUILD_SHARED_LIBS": "OFF",
    "CMAKE_BUILD_RPATH_USE_ORIGIN": "ON",  # for a fork that makes shared libraries all the same
    "GGML_NATIVE": "ON",
    "GGML_CCACHE": "OFF",  # the build job sets ccache up itself
    "LLAMA_BUILD_TESTS": "OFF",
    "LLAMA_CURL": "OFF",  # servers start from local paths
}
RPC_TARGETS = ["ggml-rpc-server", "rpc-server"]


@dataclass(frozen=True)
class Supply:
    binary: str
    artefacts: list[str] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)  # those still to run
    env: dict[str, str] = field(default_factory=dict)
    cmake: list[str] = field(default_factory=list)
    toolkit: cuda.Chosen | None = None
    image: str = ""


def cache_pair(args: Args) -> str:
    return f"{args.get('cache-type-k', 'f16')}/{args.get('cache-type-v', 'f16')}"


def of(choice: Choice, service: Service, pin: EnginePin | None, situation: Situation) -> Supply:
    if choice.source == "path":
        return Supply(situation.on_host(choice.engine.path))
    if choice.image:
        return _image(choice.image.image, pin, situation)
    if choice.source == "git":
        return _build(choice, service, pin, situation)
    artefact = _artefact(choice, pin, pin.packages if pin else [])
    binary, env = situation.under_root(f"{artefact}/bin/llama-server"), {}
    if choice.source == "conda":
        work: Archive | CondaEnvironment = CondaEnvironment(artefact, pin.packages if pin else [])
    else:
        work = Archive(artefact, choice.engine.archive, pin.version if pin else "")
        env = {"LD_LIBRARY_PATH": situation.under_root(f"{artefact}/bin")}
    job = Job.of(work, f"install {choice.wanted.rpartition('/')[2]} ({_short(pin)})", artefact, Pins(pin))
    return Supply(binary, [artefact], [job] * (artefact not in situation.facts.artefacts), env)


def _short(pin: EnginePin | None) -> str:
    return pin.short if pin else UNRESOLVED


def _artefact(choice: Choice, pin: EnginePin | None, *inputs: object) -> str:
    name = slug(choice.name).partition("_")[0]
    return f"engines/{name}-{wire.digest(pin.version, pin.clean_builds, *inputs) if pin else UNRESOLVED}"


def _image(name: str, pin: EnginePin | None, situation: Situation) -> Supply:
    facts, jobs, artefacts = situation.facts, [], []
    image = name if not pin else pin.version if pin.ref == "local" else f"{name.partition('@')[0]}@{pin.version}"
    if not pin or pin.version not in facts.docker.images:
        jobs.append(Job.of(Pull(image), f"pull {name} ({_short(pin)})", image, Pins(pin)))
    if PRIVATE_COMPOSE in facts.artefacts or not (facts.docker.compose or "ubuntu" in facts.os):
        artefacts.append(PRIVATE_COMPOSE)
        if PRIVATE_COMPOSE not in facts.artefacts:
            work = CondaEnvironment(PRIVATE_COMPOSE, ["docker-compose>=2"])
            jobs.append(Job.of(work, "install Compose from conda-forge", PRIVATE_COMPOSE))
    return Supply("llama-server", artefacts, jobs, image=image)


def _build(choice: Choice, service: Service, pin: EnginePin | None, situation: Situation) -> Supply:
    facts, serving = situation.facts, situation.facts.state.serving(service.name)
    toolkit = (
        cuda.choose(choice.engine, facts, serving.toolkit if serving else "") if choice.backend == "cuda" else None
    )
    options = ALWAYS | {"LLAMA_OPENSSL": "ON" if "ssl-cert-file" in service.args else "OFF"}
    options |= _backend_options(choice, service.args, toolkit, situation)
    options |= {"GGML_RPC": "ON"} if service.rpc or service.lent_to else {}
    settled = {name: value for name, value in {**options, **choice.engine.cmake}.items() if value is not None}
    cmake = ["-G", "Ninja", *(f"-D{name}={value}" for name, value in settled.items())]
    artefact, private = _artefact(choice, pin, cmake, str(toolkit)), toolkit.private if toolkit else None
    env = {"HIPCXX": "/opt/rocm/llvm/bin/clang++", "HIP_PATH": "/opt/rocm"} if choice.backend == "rocm" else {}
    targets = ["llama-fit-params", *(RPC_TARGETS if "GGML_RPC" in settled else [])]
    work = Build(artefact, choice.engine.git, pin or EnginePin(choice.wanted, UNRESOLVED), cmake, private, env, targets)
    job = Job.of(work, f"build {choice.name} ({_short(pin)}) for {choice.backend}", artefact, Pins(pin))
    artefacts = [artefact, *([private.artefact] if private else [])]
    jobs = [] if set(artefacts) <= set(facts.artefacts) else [job]
    return Supply(situation.under_root(f"{artefact}/bin/llama-server"), artefacts, jobs, cmake=cmake, toolkit=toolkit)


def _backend_options(choice: Choice, args: Args, toolkit: cuda.Chosen | None, situation: Situation) -> dict[str, str]:
    if choice.backend in ("cpu", "vulkan"):
        return {"GGML_VULKAN": "ON"} if choice.backend == "vulkan" else {}
    draft_pair = f"{args.get('cache-type-k-draft', 'f16')}/{args.get('cache-type-v-draft', 'f16')}"
    usual = {cache_pair(args), draft_pair} <= set(table("cuda")["default_cache_pairs"])
    kernels = {} if usual else {"GGML_CUDA_FA_ALL_QUANTS": "ON"}
    if not toolkit:
        return {choice.engine.hip_option: "ON", **kernels}
    return {
        "GGML_CUDA": "ON",
        "CMAKE_CUDA_ARCHITECTURES": ";".join(cuda.architectures(situation.facts)),
        # With the compiler alone, CMake may take the libraries of another toolkit.
        "CMAKE_CUDA_COMPILER": f"{toolkit.root}/bin/nvcc",
        "CUDAToolkit_ROOT": toolkit.root,
        "CMAKE_PREFIX_PATH": toolkit.root,
        **({"CMAKE_CUDA_HOST_COMPILER": toolkit.host_compiler} if toolkit.host_compiler else {}),
        **kernels,
    }
