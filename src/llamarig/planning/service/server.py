"""Plans a model's server, whether llama-server or another image, down to its command line."""

import dataclasses
import re
from pathlib import PurePosixPath

from llamarig.common import gguf, wire
from llamarig.common.errors import InputError
from llamarig.config.flags import Args, number
from llamarig.config.models import PARTS
from llamarig.config.services import Service
from llamarig.planning import ports
from llamarig.planning.engine import dialect, supply
from llamarig.planning.probed import ProbedHost
from llamarig.planning.service import compose, units
from llamarig.planning.service import paths as own_paths
from llamarig.planning.service.planned import PlannedService, Request
from llamarig.protocol import secrets
from llamarig.protocol.jobs import Download, Job
from llamarig.protocol.model_names import MODEL_FLAGS
from llamarig.protocol.pins import UNRESOLVED, ModelPin, Pins
from llamarig.protocol.spec import Gate, Kind, Launch, Spec

LLAMA_KEY_VARIABLE = "LLAMA_API_KEY"


def plan_server(request: Request, probed: ProbedHost) -> PlannedService:
    service, choice = request.service, request.choice
    host = probed.host
    supplied = supply.locate_binary(choice, service, request.pins.engine, probed)
    paths = model_paths(service, request.pins.models, probed)
    stamps = _stamps(request, probed)
    shipped = _shipped_paths(service)
    args = {flag: probed.on_host(value) if isinstance(value, str) else value for flag, value in service.args.items()}
    args |= {flag: probed.under_root(path) for flag, path in shipped.items()}
    chosen: Args = {flag: False if value == "false" else value for flag, value in request.chosen.items()}
    settings = dialect.settings(args, chosen)
    spellings = _spellings(request, settings, stamps, probed)
    program = [supplied.binary, *spellings.get(dialect.SUBCOMMAND, "").split()]
    env = gpu_environment(request) | supplied.env | service.env
    secret_env = {
        name: value for name, value in env.items() if name in service.secret_names or secrets.is_secret(name, value)
    }
    launch = Launch(
        choice.runtime,
        [*program, *_arguments(request, paths, probed), *dialect.render(settings, spellings)],
        env={name: value for name, value in env.items() if name not in secret_env},
        secret_env=secret_env,
        key_env=_key_variable(service, supplied.image) if host.keyed else "",
        image=supplied.image,
        stamps=stamps,
        files={path: service.files[flag] for flag, path in shipped.items()},
    )
    spec = Spec(
        service.name,
        host.bind,
        ports.port_of(service, probed),
        launch,
        keyed=host.keyed,
        backend=choice.backend,
        kind=service.kind,
        sleep_after=max(0, number(args, "sleep-idle-seconds", 0)),
        prefix=str(args.get("api-prefix", "")),
        tls="ssl-cert-file" in args,
        health=service.health,
        gate=_gate(service),
        own_check=service.own_check,
        pins=request.pins,
        engine=choice.name,
        toolkit=str(supplied.toolkit or ""),
        artefacts=[*supplied.artefacts, *_model_artefacts(request)],
        spellings=spellings,
        chosen=request.chosen,
        share=service.share,
        aliases=service.aliases,
        demand=service.demand,
        prompt_folder=probed.names.prompt_folder(service.name) if service.keep_cache else "",
        peers=list(service.rpc.values()),
        inputs=service.inputs,
        footprint=request.footprint,
    )
    if choice.runtime == "compose":
        spec = _with_compose_file(spec, request, probed)
    return PlannedService(
        units.with_unit(spec, probed),
        request,
        jobs=[*supplied.jobs, *_downloads(request, probed)],
        supplied=supplied,
        settings=settings,
        paths=paths,
    )


def _shipped_paths(service: Service) -> dict[str, str]:
    """Returns, by flag, the path below rig_root of each file that comes with the service's role."""
    return {
        flag: f"files/{wire.digest(text)}/{PurePosixPath(str(service.args[flag])).name}"
        for flag, text in service.files.items()
    }


def _model_artefacts(request: Request) -> list[str]:
    return [artefact for pin in request.pins.models.values() for artefact in pin.artefacts]


def _with_compose_file(spec: Spec, request: Request, probed: ProbedHost) -> Spec:
    read = [probed.under_root(path) for path in (*_model_artefacts(request), *spec.launch.files)]
    read += spec.launch.stamps.keys()
    if spec.keyed and spec.kind is Kind.MODEL:
        read.append(probed.names.key_file)
    mounts = dict.fromkeys(read, False) | own_paths.extra_mounts(request.service, probed)
    if spec.prompt_folder:
        mounts[spec.prompt_folder] = True
    definition = compose.render(spec, request.choice, mounts, probed)
    return dataclasses.replace(spec, launch=dataclasses.replace(spec.launch, definition=definition))


def missing_paths(planned: PlannedService, probed: ProbedHost) -> list[str]:
    missing = [path for path, stamp in planned.spec.launch.stamps.items() if not stamp]
    if planned.request and planned.spec.launch.image:  # Docker mounts only what exists
        existing = set(map(probed.on_host, probed.facts.paths))
        missing += [path for path in own_paths.extra_mounts(planned.request.service, probed) if path not in existing]
    return missing


def _arguments(request: Request, paths: dict[str, str], probed: ProbedHost) -> list[str]:
    service = request.service
    host = probed.host
    port = str(ports.port_of(service, probed))
    if service.command is not None:
        values = {"port": port, "name": service.name, "model": paths.get("model", "")}
        return [re.sub(r"\{(port|name|model)\}", lambda match: values[match[1]], word) for word in service.command]
    bind = "0.0.0.0" if request.choice.runtime == "compose" else host.bind  # Docker publishes it on rig_bind
    arguments = [word for part, path in paths.items() for word in (MODEL_FLAGS[part], path)]
    arguments += ["--alias", service.name, "--host", bind, "--port", port]
    if service.rpc:
        arguments += ["--rpc", ",".join(service.rpc.values())]
    if host.keyed:
        arguments += ["--api-key-file", probed.names.key_file]
    if service.keep_cache:
        arguments += ["--slot-save-path", probed.names.prompt_folder(service.name)]
    return arguments


def model_paths(service: Service, pinned: dict[str, ModelPin], probed: ProbedHost) -> dict[str, str]:
    paths = {}
    for part in PARTS:
        ref = service.models.get(part)
        if part in pinned:
            paths[part] = probed.under_root(pinned[part].artefacts[0])
        elif ref and ref.path:
            paths[part] = probed.on_host(gguf.parts_of(ref.path)[0])
        elif ref:
            paths[part] = probed.under_root(f"models/{ref.repo}/{UNRESOLVED}/{ref.file or ref.quant}")
    return paths


def _stamps(request: Request, probed: ProbedHost) -> dict[str, str]:
    """Returns the stamp of each watched file. A missing file's is empty, which keeps the service from starting."""
    service = request.service
    paths = own_paths.watched(service)
    if own_binary := request.choice.engine.path:
        paths.insert(0, own_binary)
    return {probed.on_host(path): probed.facts.paths.get(path, "") for path in paths}


def _downloads(request: Request, probed: ProbedHost) -> list[Job]:
    search = probed.host.variables.rig_model_dirs
    jobs = []
    for part, pin in request.pins.models.items():
        if not probed.facts.has(pin):
            size = sum(file.size for file in pin.files) / 2**30
            title = f"{'send' if pin.is_sent else 'download'} {pin.wanted} ({size:.1f} GiB)"
            jobs.append(Job.create(Download(pin, search), title, pin.artefacts, Pins(models={part: pin})))
    return jobs


def _spellings(
    request: Request, settings: list[dialect.Setting], stamps: dict[str, str], probed: ProbedHost
) -> dict[str, str]:
    """Returns the spellings that this binary accepted before, or else those that its options and engine predict."""
    engine = request.choice.engine
    accepted = _accepted_spellings(request, stamps, probed)
    if accepted is None:
        accepted = {dialect.SUBCOMMAND: dialect.SERVE} if engine.path.endswith("/llama") else {}
    spellings = {dialect.SUBCOMMAND: dialect.SERVE} if accepted.get(dialect.SUBCOMMAND) else {}
    for setting in settings:
        if accepted.get(setting.flag) in setting.candidates:
            spellings[setting.flag] = accepted[setting.flag]
        else:
            predicted = dialect.predict(setting, engine.refuses, request.options)
            spellings[setting.flag] = setting.candidates[0] if predicted is None else predicted
    return spellings


def _accepted_spellings(request: Request, stamps: dict[str, str], probed: ProbedHost) -> dict[str, str] | None:
    """Returns the spellings that this binary accepted, or None if none have been tried on it."""
    if request.spellings is not None:
        return request.spellings
    serving = probed.facts.state.serving(request.service.name)
    if not serving or serving.pins.engine != request.pins.engine:
        return None
    own_binary = probed.on_host(request.choice.engine.path)
    is_the_same_file = serving.launch.stamps.get(own_binary) == stamps.get(own_binary)
    return serving.spellings if is_the_same_file else None


def gpu_environment(request: Request) -> dict[str, str]:
    choice = request.choice
    picked = request.service.gpus
    if choice.backend == "cpu":
        return {"CUDA_VISIBLE_DEVICES": ""} if picked == [] else {}
    if choice.backend != "cuda":
        name = "HIP_VISIBLE_DEVICES" if choice.backend == "rocm" else "GGML_VK_VISIBLE_DEVICES"
        return {name: ",".join(map(str, picked))} if picked else {}
    env = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}  # nvidia-smi's order; CUDA's own puts the fastest first
    if picked:
        # A container numbers the cards that it was given from 0.
        visible = [sorted(picked).index(index) for index in picked] if choice.image else picked
        env["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, visible))
    if choice.image and choice.image.cuda:
        env["NVIDIA_DISABLE_REQUIRE"] = "1"  # the image asks for its own minor version, and needs only the major
    return env


def _key_variable(service: Service, image: str) -> str:
    if service.kind is Kind.MODEL:
        # Docker restarts a container without asking us, and its key file may be blank by then.
        return LLAMA_KEY_VARIABLE if image else ""
    if service.key_env:
        return service.key_env
    if "vllm" in image:
        return "VLLM_API_KEY"
    raise InputError(
        f"{service.where}: {service.name} would listen beyond loopback with no API key.",
        "Set `key_env` to the variable that the image reads its key from, or set rig_bind to 127.0.0.1.",
    )


def _gate(service: Service) -> Gate:
    types = set(dialect.spec_types(service.args)) - {"none"}
    if not types or not service.gate.generates_text:
        return service.gate
    has_drafter = any(kind.startswith("draft-") for kind in types)  # n-grams may find nothing to draft
    return dataclasses.replace(service.gate, drafts="must" if has_drafter else "maybe")
