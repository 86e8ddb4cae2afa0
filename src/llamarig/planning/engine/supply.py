"""Where a chosen engine's binary will be, and the job that puts it there."""

from dataclasses import dataclass, field

from llamarig.config.services import Service
from llamarig.planning.engine import builds, cuda
from llamarig.planning.engine.selection import Choice
from llamarig.planning.probed import ProbedHost
from llamarig.planning.provision import containers
from llamarig.protocol.jobs import Archive, Build, CondaEnvironment, Job, Pull
from llamarig.protocol.names import PRIVATE_COMPOSE
from llamarig.protocol.pins import UNRESOLVED, EnginePin, Pins

RPC_TARGETS = ["ggml-rpc-server", "rpc-server"]
ROCM_ENVIRONMENT = {"HIPCXX": "/opt/rocm/llvm/bin/clang++", "HIP_PATH": "/opt/rocm"}


@dataclass(frozen=True)
class Supply:
    binary: str
    artefacts: list[str] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)  # the jobs that have still to run
    env: dict[str, str] = field(default_factory=dict)
    cmake: list[str] = field(default_factory=list)
    toolkit: cuda.ToolkitChoice | None = None
    image: str = ""
    cache_pairs: list[str] = field(default_factory=list)  # K-V pairs with kernels beyond the source tree's own


def locate_binary(choice: Choice, service: Service, pin: EnginePin | None, probed: ProbedHost) -> Supply:
    if choice.source == "path":
        return Supply(probed.on_host(choice.engine.path))
    if choice.image:
        return _image(choice.image.image, pin, probed)
    if choice.source == "git":
        return _build(choice, service, pin, probed)
    return _prebuilt(choice, pin, probed)


def _prebuilt(choice: Choice, pin: EnginePin | None, probed: ProbedHost) -> Supply:
    """Locates a binary that comes from conda-forge or from an archive."""
    packages = pin.packages if pin else []
    cudart = pin.cudart_sha256 if pin else None
    artefact = choice.artefact(pin, [cudart] if cudart else packages)
    work: Archive | CondaEnvironment
    if choice.source == "conda":
        work = CondaEnvironment(artefact, packages)
        env = {}
    else:
        work = Archive(artefact, choice.engine.archive, pin.version if pin else "", cudart)
        env = {"LD_LIBRARY_PATH": probed.under_root(f"{artefact}/bin")}
    jobs = []
    if artefact not in probed.facts.artefacts:
        title = f"install {choice.wanted.rpartition('/')[2]} ({_short(pin)})"
        jobs.append(Job.create(work, title, artefact, Pins(pin)))
    return Supply(probed.under_root(f"{artefact}/bin/llama-server"), [artefact], jobs, env=env)


def _short(pin: EnginePin | None) -> str:
    return pin.short if pin else UNRESOLVED


def _image(name: str, pin: EnginePin | None, probed: ProbedHost) -> Supply:
    facts = probed.facts
    image = _pinned_image(name, pin)
    jobs = []
    if not pin or pin.version not in facts.docker.images:
        jobs.append(Job.create(Pull(image), f"pull {name} ({_short(pin)})", image, Pins(pin)))
    artefacts = []
    if PRIVATE_COMPOSE in facts.artefacts:
        artefacts.append(PRIVATE_COMPOSE)
    elif not (facts.docker.compose or containers.system_has_compose(facts)):
        artefacts.append(PRIVATE_COMPOSE)
        work = CondaEnvironment(PRIVATE_COMPOSE, ["docker-compose>=2"])
        jobs.append(Job.create(work, "install Compose from conda-forge", PRIVATE_COMPOSE))
    return Supply("llama-server", artefacts, jobs, image=image)


def _pinned_image(name: str, pin: EnginePin | None) -> str:
    if not pin:
        return name
    if pin.ref == "local":  # no registry has it, so it goes by its ID
        return pin.version
    return f"{name.partition('@')[0]}@{pin.version}"


def _build(choice: Choice, service: Service, pin: EnginePin | None, probed: ProbedHost) -> Supply:
    recipe = builds.recipe(choice, service, pin, probed)
    is_built = set(recipe.artefacts) <= set(probed.facts.artefacts)
    jobs = [] if is_built else [_build_job(choice, pin, recipe)]
    binary = probed.under_root(f"{recipe.artefacts[0]}/bin/llama-server")
    return Supply(
        binary, recipe.artefacts, jobs, cmake=recipe.cmake, toolkit=recipe.toolkit, cache_pairs=recipe.cache_pairs
    )


def _build_job(choice: Choice, pin: EnginePin | None, recipe: builds.Recipe) -> Job:
    targets = ["llama-fit-params"]
    if any("GGML_RPC=" in option for option in recipe.cmake):
        targets += RPC_TARGETS
    work = Build(
        artefact=recipe.artefacts[0],
        url=choice.engine.git,
        pin=pin or EnginePin(choice.wanted, UNRESOLVED),
        cmake=recipe.cmake,
        toolkit=recipe.toolkit.private if recipe.toolkit else None,
        env=ROCM_ENVIRONMENT if choice.backend == "rocm" else {},
        extra_targets=targets,
        cache_pairs=recipe.cache_pairs,
    )
    return Job.create(work, f"build {choice.name} ({_short(pin)}) for {choice.backend}", work.artefact, Pins(pin))
