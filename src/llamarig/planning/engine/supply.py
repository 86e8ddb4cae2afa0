"""Where a chosen engine's binary will be, and the job that puts it there."""

from dataclasses import dataclass, field

from llamarig.config.services import Service
from llamarig.planning.engine import builds, cuda
from llamarig.planning.engine.selection import Choice
from llamarig.planning.probed import ProbedHost
from llamarig.protocol.jobs import Archive, Build, CondaEnvironment, Job, Pull
from llamarig.protocol.names import PRIVATE_COMPOSE
from llamarig.protocol.pins import UNRESOLVED, EnginePin, Pins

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


def locate_binary(choice: Choice, service: Service, pin: EnginePin | None, probed: ProbedHost) -> Supply:
    if choice.source == "path":
        return Supply(probed.on_host(choice.engine.path))
    if choice.image:
        return _image(choice.image.image, pin, probed)
    if choice.source == "git":
        return _build(choice, service, pin, probed)
    artefact = choice.artefact(pin, pin.packages if pin else [])
    binary, env = probed.under_root(f"{artefact}/bin/llama-server"), {}
    if choice.source == "conda":
        work: Archive | CondaEnvironment = CondaEnvironment(artefact, pin.packages if pin else [])
    else:
        work = Archive(artefact, choice.engine.archive, pin.version if pin else "")
        env = {"LD_LIBRARY_PATH": probed.under_root(f"{artefact}/bin")}
    job = Job.create(work, f"install {choice.wanted.rpartition('/')[2]} ({_short(pin)})", artefact, Pins(pin))
    return Supply(binary, [artefact], [job] * (artefact not in probed.facts.artefacts), env)


def _short(pin: EnginePin | None) -> str:
    return pin.short if pin else UNRESOLVED


def _image(name: str, pin: EnginePin | None, probed: ProbedHost) -> Supply:
    facts, jobs, artefacts = probed.facts, [], []
    image = name if not pin else pin.version if pin.ref == "local" else f"{name.partition('@')[0]}@{pin.version}"
    if not pin or pin.version not in facts.docker.images:
        jobs.append(Job.create(Pull(image), f"pull {name} ({_short(pin)})", image, Pins(pin)))
    if PRIVATE_COMPOSE in facts.artefacts or not (facts.docker.compose or "ubuntu" in facts.os):
        artefacts.append(PRIVATE_COMPOSE)
        if PRIVATE_COMPOSE not in facts.artefacts:
            work = CondaEnvironment(PRIVATE_COMPOSE, ["docker-compose>=2"])
            jobs.append(Job.create(work, "install Compose from conda-forge", PRIVATE_COMPOSE))
    return Supply("llama-server", artefacts, jobs, image=image)


def _build(choice: Choice, service: Service, pin: EnginePin | None, probed: ProbedHost) -> Supply:
    recipe = builds.recipe(choice, service, pin, probed)
    artefact, toolkit, jobs = recipe.artefacts[0], recipe.toolkit, []
    if not set(recipe.artefacts) <= set(probed.facts.artefacts):
        env = {"HIPCXX": "/opt/rocm/llvm/bin/clang++", "HIP_PATH": "/opt/rocm"} if choice.backend == "rocm" else {}
        targets = ["llama-fit-params", *(RPC_TARGETS if any("GGML_RPC=" in each for each in recipe.cmake) else [])]
        commit, private = pin or EnginePin(choice.wanted, UNRESOLVED), toolkit.private if toolkit else None
        work = Build(artefact, choice.engine.git, commit, recipe.cmake, private, env, targets)
        jobs.append(Job.create(work, f"build {choice.name} ({_short(pin)}) for {choice.backend}", artefact, Pins(pin)))
    binary = probed.under_root(f"{artefact}/bin/llama-server")
    return Supply(binary, recipe.artefacts, jobs, cmake=recipe.cmake, toolkit=toolkit)
