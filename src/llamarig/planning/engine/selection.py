"""Chooses which of a service's engines runs on a host, with which runtime and backend, and says why."""

import dataclasses
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from llamarig.common import signatures, wire
from llamarig.common.errors import InputError, RigError
from llamarig.config.engines import Engine, Image
from llamarig.config.flags import Args
from llamarig.config.services import Service
from llamarig.planning.engine import cuda, dialect
from llamarig.planning.probed import ProbedHost
from llamarig.protocol.cards import Gpu
from llamarig.protocol.facts import Facts
from llamarig.protocol.names import slug
from llamarig.protocol.pins import UNRESOLVED, EnginePin
from llamarig.protocol.spec import Backend, Kind, RuntimeName

CACHE_FLAGS = ("cache-type-k", "cache-type-v", "cache-type-k-draft", "cache-type-v-draft")

# What the name of a prebuilt engine says about it.
BUILT_FOR: dict[Backend, str] = {
    "cuda": r"cuda",
    "rocm": r"rocm|hip",
    "vulkan": r"vulkan",
    "cpu": r"cpu|bin-ubuntu-(x64|arm64)\.|llama\.cpp:server(-b\d+|-v[\d.]+)?$",
}


@dataclass(frozen=True)
class Choice:
    name: str
    engine: Engine
    runtime: RuntimeName
    backend: Backend
    gpus: list[Gpu]
    image: Image | None = None
    why: str = ""
    lacks: list[str] = field(default_factory=list)  # according to the catalogue; the binary may have them after all

    @property
    def source(self) -> str:
        return "image" if self.image else self.engine.source

    @property
    def wanted(self) -> str:
        """The source that the engine's pin resolves. It is empty for the user's own binary."""
        engine = self.engine
        if self.image:
            return self.image.image
        located = {
            "git": (engine.git, engine.ref),
            "archive": (engine.archive, engine.sha256),
            "conda": (engine.conda,),
        }
        return "#".join(filter(None, located.get(self.source, ())))

    def artefact(self, pin: EnginePin | None, *inputs: object) -> str:
        """Returns the engine's path below rig_root, once it has been made from this pin and these inputs."""
        name = slug(self.name).partition("_")[0]
        version = wire.digest(pin.version, pin.clean_builds, *inputs) if pin else UNRESOLVED
        return f"engines/{name}-{version}"


class _Unsuitable(Exception):
    """Why one engine cannot run a service here, worded to follow the engine's name."""


def needed_features(args: Args, catalogue: Mapping[str, Engine]) -> list[str]:
    """Returns the features that the flags use and that not every engine has."""
    special = {name for engine in catalogue.values() for name in engine.features or {}}
    used = [*(str(args.get(flag, "")) for flag in CACHE_FLAGS), *dialect.spec_types(args), *args]
    used.append(f"{args.get('split-mode')}-split")
    return list(dict.fromkeys(name for name in used if name in special))


def not_on_backend(choice: Choice, needed: list[str]) -> list[str]:
    features = choice.engine.features or {}
    return [need for need in needed if features.get(need) and choice.backend not in features[need]]


def engines_with_feature(need: str, probed: ProbedHost) -> str:
    names = [name for name, engine in probed.engines.items() if need in (engine.features or {})]
    return f"Engines that have {need}: {', '.join(names)}." if names else ""


def unreadable_tensors(engine: Engine, tensor_types: Collection[str], probed: ProbedHost) -> dict[str, list[str]]:
    """Returns the names of the tensor types that only other engines are known to read, each with those engines."""
    if engine.features is None:  # the catalogue does not describe it
        return {}
    readers: dict[str, list[str]] = {}
    for other_name, other in probed.engines.items():
        for number, name in other.tensor_types.items():
            if str(number) in tensor_types and number not in engine.tensor_types:
                readers.setdefault(name, []).append(other_name)
    return readers


def choose(service: Service, probed: ProbedHost, tensor_types: Collection[str] = ()) -> Choice:
    """Chooses the first engine that is known to have all that the service needs, or else the one lacking least."""
    needed = needed_features(dialect.canonical_args(service.args), probed.engines)
    serving = probed.unchanged(service)
    in_use = serving.engine if serving else None
    rejected = []
    doubtful = []
    # The engine in use comes first, so that an update of the catalogue moves no service to another.
    for name in sorted(service.engines, key=lambda name: name != in_use):
        try:
            choice = _consider(name, service.engines[name], service, probed, needed)
        except _Unsuitable as reason:
            rejected.append(f"{name} {reason}")
            continue
        lacks = [
            *choice.lacks,
            *(f"{kind} tensors" for kind in unreadable_tensors(choice.engine, tensor_types, probed)),
        ]
        lacks += [f"{need} on {choice.backend}" for need in not_on_backend(choice, needed)]
        if lacks and name != in_use:
            rejected.append(f"{name} lacks {', '.join(lacks)}")
            doubtful.append(choice)
            continue
        if len(service.engines) == 1:  # there was nothing to choose
            return choice
        has_needs = needed and choice.engine.features and not lacks
        fits = f"it has {', '.join(needed)}" if has_needs else "it is the first that can run this here"
        return dataclasses.replace(choice, why="; ".join([*rejected, fits]))
    if doubtful:  # the known-bad rules decide whether it is worth a try
        return dataclasses.replace(min(doubtful, key=lambda option: len(option.lacks)), why="; ".join(rejected))
    raise InputError(
        f"No engine of {service.name} can run on {probed.host.name}: {'; '.join(rejected)}.",
        "Change its engine or its runtime.",
    )


def _consider(name: str, engine: Engine, service: Service, probed: ProbedHost, needed: list[str]) -> Choice:
    engine = _with_catalogue_details(engine, probed)
    lacks = [need for need in needed if engine.features is not None and need not in engine.features]
    for setting in dialect.settings(service.args):
        is_listed = setting.flag in lacks or setting.value in lacks
        if dialect.predict(setting, engine.refuses) is None and not is_listed:
            lacks.append(" ".join(setting.written))
    runtime = _runtime(engine, service, probed)
    backend = _backend(engine, service, probed)
    gpus = _gpus(service, probed) if backend == "cuda" else []
    image = _image(engine, service, backend, gpus, probed) if runtime == "compose" else None
    if service.kind is Kind.OTHER_IMAGE and not image:
        raise _Unsuitable("is not an image, which `command` needs")
    if image and service.uses_rpc:
        raise _Unsuitable("is an image, and images are built without RPC")
    return Choice(name, engine, runtime=runtime, backend=backend, gpus=gpus, image=image, lacks=lacks)


def _with_catalogue_details(engine: Engine, probed: ProbedHost) -> Engine:
    """Returns the catalogue's description of the engine's image if it has one, and otherwise the engine."""
    for entry in probed.engines.values():
        for image in entry.images:
            if image.image == engine.image:
                return entry.model_copy(update={"git": "", "image": engine.image, "images": [image]})
    return engine


def _runtime(engine: Engine, service: Service, probed: ProbedHost) -> RuntimeName:
    facts = probed.facts
    requested = service.runtime or probed.host.variables.rig_runtime
    if engine.is_only_an_image:
        if requested not in (None, "compose"):
            raise _Unsuitable(f"is an image, which needs the compose runtime, not {requested}")
        return "compose"
    if requested == "systemd" and not facts.systemd:
        raise RigError("systemd is not running on this host.", "Set `rig_runtime: process`, or enable systemd.")
    if requested:
        return requested
    return "systemd" if facts.systemd else "process"


def _backend(engine: Engine, service: Service, probed: ProbedHost) -> Backend:
    requested = _requested_backend(engine, service, probed)
    if requested not in (None, "cuda"):
        return requested
    nvidia = probed.facts.nvidia
    if nvidia.problem:
        fault = signatures.table()[nvidia.problem]
        raise RigError(fault.cause, f"{fault.remedy} To serve from the CPU, set `rig_backend: cpu`.", nvidia.message)
    if nvidia.gpus:
        return "cuda"
    serving = probed.facts.state.serving(service.name)
    if requested or service.gpus or (serving and serving.backend == "cuda"):
        remedy = "Install the driver, which llamarig never does. To serve from the CPU, set `rig_backend: cpu`."
        raise RigError(f"{service.name} is meant for an NVIDIA GPU, and the host has no nvidia-smi.", remedy)
    return "cpu"


def _requested_backend(engine: Engine, service: Service, probed: ProbedHost) -> Backend | None:
    if service.backend:
        return service.backend
    if service.gpus == [] or service.args.get("n-gpu-layers") == "0" or service.args.get("device") == "none":
        return "cpu"
    prebuilt = engine.image or engine.conda or engine.archive.rpartition("/")[2]
    for backend, pattern in BUILT_FOR.items():
        if re.search(pattern, prebuilt):
            return backend
    return probed.host.variables.rig_backend


def _gpus(service: Service, probed: ProbedHost) -> list[Gpu]:
    present = {gpu.index: gpu for gpu in probed.facts.nvidia.gpus}
    if absent := [index for index in service.gpus or () if index not in present]:
        listed = ", ".join(f"{gpu.index} ({gpu.name})" for gpu in present.values())
        raise InputError(f"{service.where}: {probed.host.name} has no GPU {absent[0]}.", f"Choose from: {listed}.")
    return [present[index] for index in service.gpus or present]


def _image(engine: Engine, service: Service, backend: Backend, gpus: list[Gpu], probed: ProbedHost) -> Image:
    if engine.image and engine.image not in [image.image for image in engine.images]:
        return Image(image=engine.image, backend=backend)
    usable = _usable_images(engine, backend, gpus, probed.facts)
    serving = probed.unchanged(service)
    in_use = serving.pins.engine.wanted if serving and serving.pins.engine else None
    for image in usable:
        if image.image == in_use:
            return image
    if native := [image for image in usable if not is_newer_than_driver(image, probed.facts)]:
        return max(native, key=lambda image: cuda.driver_for(image.cuda))
    return min(usable, key=lambda image: cuda.driver_for(image.cuda))


def _usable_images(engine: Engine, backend: Backend, gpus: list[Gpu], facts: Facts) -> list[Image]:
    """Returns the images that suit the CPU, the cards and the driver. Raises if there are none."""
    instead = ", but it can be built from source with `runtime: systemd`" if engine.git else ""
    images = [image for image in engine.images if facts.cpu in image.cpus]
    if not engine.image:  # an image that the user names is accepted for any backend
        images = [image for image in images if image.backend == backend]
    if not images:
        cpu = {"aarch64": "arm64", "x86_64": "amd64"}.get(facts.cpu, facts.cpu)
        raise _Unsuitable(f"has no {cpu} {backend.upper()} image{instead}")
    capabilities = {gpu.capability for gpu in gpus}
    images = [image for image in images if not image.capabilities or capabilities <= set(image.capabilities)]
    if not images:
        cards = ", ".join(f"sm_{capability}" for capability in sorted(capabilities))
        raise _Unsuitable(f"has no image with code for {cards}{instead}")
    if not gpus:
        return images
    usable = [image for image in images if can_run_on_driver(image, facts)]
    if not usable:
        needed = min(map(_oldest_driver, images))
        raise _Unsuitable(f"needs driver {needed} for its image, and the host has {facts.nvidia.driver}{instead}")
    return usable


def can_run_on_driver(image: Image, facts: Facts) -> bool:
    """Returns whether the driver can run the image's own CUDA, as any driver of the same major version can."""
    return not (image.cuda and cuda.required_upgrade(f"{image.cuda.partition('.')[0]}.0", facts))


def _oldest_driver(image: Image) -> int:
    major = image.cuda.partition(".")[0]
    return cuda.driver_for(f"{major}.0") if image.cuda else 0


def is_newer_than_driver(image: Image | None, facts: Facts) -> bool:
    return bool(image and image.cuda and facts.nvidia.gpus and cuda.required_upgrade(image.cuda, facts))


def as_pulled(choice: Choice, pin: EnginePin | None, facts: Facts) -> Choice:
    """Takes an image's CUDA version from the image itself, once it is on the host. Tags move on to newer ones."""
    version = facts.docker.cuda_of_images.get(pin.version) if pin else None
    if not (choice.image and choice.gpus and version):
        return choice
    image = choice.image.model_copy(update={"cuda": version})
    # An image of the user's own is left as it is, unless hiding its libraries is what lets it run.
    is_helped = is_newer_than_driver(image, facts) and can_run_on_driver(image, facts)
    return dataclasses.replace(choice, image=image) if choice.image.cuda or is_helped else choice
