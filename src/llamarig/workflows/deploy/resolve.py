"""Resolves names to exact versions. Libraries are imported late, since a deploy with nothing to do needs none."""

import contextlib
import dataclasses
import re
import shutil

from llamarig.common import files, gitremote, server_options, wire
from llamarig.common.errors import InputError, RigError
from llamarig.common.gguf import Header
from llamarig.common.server_options import ServerOptions
from llamarig.config.models import ModelRef
from llamarig.config.services import Service
from llamarig.connections import cache, own_models
from llamarig.connections.session import Session
from llamarig.planning import pins
from llamarig.planning.engine import cuda
from llamarig.planning.engine.selection import Choice
from llamarig.planning.service import server
from llamarig.planning.service.planned import PlannedService
from llamarig.protocol.facts import Facts
from llamarig.protocol.pins import EnginePin, ModelPin, Pins, cudart_url

TAG_AND_DIGEST = re.compile(r"(:[^/@]*)?(@.*)?$")
ROOM_TO_MEASURE_MIB = 2048  # on a fuller card, a further context could take what a server is about to need
SERVERS_KERNELS_MIB = 75  # an allowance for what a server loads into its context: its kernels, and cuBLAS


def engine(session: Session, choice: Choice, ref: str = "", must_be_current: bool = False) -> EnginePin | None:
    """Returns the engine's pin, or None if the host must be provisioned first. `ref` overrides the inventory's."""
    if choice.source == "git":
        head = commit(session, choice.engine.git, ref or choice.engine.ref)
        return EnginePin(choice.wanted, head.id, head.ref) if head else None
    if choice.source == "archive":
        return _archive(session, choice)
    if choice.source == "conda":
        return _conda_build(session, choice, ref or choice.wanted)
    return _image(session, choice, ref, must_be_current)


def commit(session: Session, url: str, ref: str) -> gitremote.Commit | None:
    """Resolves a git ref on the controller, or else on the host, which may be the only one to reach the remote."""
    lookups = session.lab.lookups
    host_has_git = "git" in session.facts.commands
    if not _is_path_on_host(session, url):
        try:
            return lookups.commits.get((url, ref), lambda: gitremote.resolve(url, ref, files.cache_folder()))
        except InputError:
            raise
        except RigError:
            if session.host.is_local or (shutil.which("git") and not host_has_git):
                raise
    if not (host_has_git and session.facts.python):
        return None
    return lookups.commits_on_hosts.get((session.host.name, url, ref), lambda: session.ask.git_resolve(url, ref))


def news(session: Session, url: str, old: str, new: gitremote.Commit) -> gitremote.News:
    if not _is_path_on_host(session, url):
        with contextlib.suppress(RigError):
            memo = session.lab.lookups.news
            return memo.get((url, old, new), lambda: gitremote.news(url, old, new, files.cache_folder()))
    return session.ask.git_news(url, old, new)


def commit_before(session: Session, url: str, old: str, newest: gitremote.Commit, before: float) -> gitremote.Commit:
    if not _is_path_on_host(session, url):
        with contextlib.suppress(RigError):
            return gitremote.last_commit_before(url, old, newest, before, files.cache_folder())
    return session.ask.git_last_commit_before(url, old, newest, before)


def model(session: Session, ref: ModelRef, part: str) -> ModelPin:
    from llamarig.connections import hub

    return session.lab.lookups.models.get((ref, part), lambda: hub.resolve(ref, part, session.say.warn))


def relocated(session: Session, ref: ModelRef, pin: ModelPin) -> ModelPin:
    """Returns the pin, or a new one if the host has yet to download it and the Hub has moved it to another revision."""
    if pin.is_sent or session.facts.has(pin):
        return pin
    from llamarig.connections import hub

    def look_up() -> ModelPin:
        with contextlib.suppress(RigError):  # the download will report the error
            return hub.relocated(pin, ref.revision, session.say.warn)
        return pin

    moved = session.lab.lookups.relocations.get((pin.revision, pin.content), look_up)
    if moved != pin:
        session.say.warn(
            f"The Hub has dropped revision {pin.revision[:10]} of {pin.repo}. "
            f"The same bytes are taken from {moved.revision[:10]}."
        )
    return moved


def own_model(session: Session, ref: ModelRef, pin: ModelPin | None) -> ModelPin:
    """Pins a file on the controller as it is now. A checkout without the file keeps what another one has uploaded."""
    root = session.lab.project.root
    if pin and session.facts.has(pin) and not own_models.parts(pin.wanted, root)[0].exists():
        return pin
    return session.lab.lookups.models.get((ref, ""), lambda: own_models.resolve(str(ref), root, session.say.note))


def newest_models(session: Session, service: Service, serving: dict[str, ModelPin]) -> dict[str, ModelPin]:
    """Returns the newest pins of a service's models. One that the inventory now names otherwise is left to `deploy`."""
    named = pins.models(service, [Pins(models=serving)])
    newest = {}
    for part, pin in named.items():
        ref = service.models[part]
        newest[part] = own_model(session, ref, pin) if ref.is_sent else model(session, ref, part)
    return newest


def with_companions(session: Session, pin: ModelPin) -> ModelPin:
    """Adds the projector and drafter to a pin. An unreachable Hub only warns, as the change may need no download."""
    from llamarig.connections import hub

    def look_up() -> ModelPin:
        try:
            return hub.with_companions(pin, session.say.warn)
        except RigError as error:
            session.say.warn(f"{error.cause} So {pin.wanted} goes without any projector or drafter that it has there.")
            return pin

    return session.lab.lookups.companions.get((pin.revision, pin.content), look_up)


def header(session: Session, path: str, pin: ModelPin | None) -> Header | None:
    """Returns a model's header from the controller's cache, the host's file, or the Hub; None if none has it."""
    if not pin:
        return _header_of_own_file(session, path)
    if cached := cache.header(pin):
        return cached
    if session.facts.has(pin):
        return cache.save_header(pin, session.ask.header(pin.artefacts[0]))
    if session.lab.offline or pin.is_sent:
        return None
    return header_from_the_hub(session, pin)


def header_from_the_hub(session: Session, pin: ModelPin) -> Header:
    from llamarig.connections import hub

    def look_up() -> Header:
        return cache.save_header(pin, hub.header(pin, session.say.warn))

    return session.lab.lookups.hub_headers.get(pin.content, look_up)


def options(session: Session, planned: PlannedService) -> ServerOptions:
    """Returns the options that an engine accepts: from its binary once that is on the host, else from its source."""
    request, pin = planned.request, planned.spec.pins.engine
    assert request
    from_source = ServerOptions()
    is_unbuilt_update = planned.supplied.jobs and session.probed.unchanged(request.service)  # its binary is asked later
    if pin and request.choice.source == "git" and not is_unbuilt_update:
        with contextlib.suppress(RigError):  # the build will report the error
            from_source = _options_of_source(session, request.choice.engine.git, pin.version)
    if planned.supplied.jobs:
        return from_source
    return dataclasses.replace(_options_of_binary(session, planned), limits_outputs=from_source.limits_outputs)


def context_mib(session: Session) -> dict[str, int]:
    """Returns what CUDA takes of each card for a server, by device. It is measured once for each card and driver."""
    facts = session.facts
    free_mib = {gpu.device: facts.available_mib if gpu.free_mib is None else gpu.free_mib for gpu in facts.nvidia.gpus}
    sizes = {}
    for uuid in facts.nvidia.uuids if facts.driver_cuda else ():
        card, device = wire.digest(uuid, facts.nvidia.driver), facts.cards.devices.get(uuid, "")
        empty = cache.context_mib(card)
        if not empty and free_mib.get(device, 0) >= ROOM_TO_MEASURE_MIB:
            empty = cache.save_context_mib(card, session.ask.cuda_context_mib(uuid))
        if empty:
            sizes[device] = empty + SERVERS_KERNELS_MIB
    return sizes


def _options_of_binary(session: Session, planned: PlannedService) -> ServerOptions:
    spec = planned.spec
    key = wire.digest(session.host.name, spec.pins.engine, spec.launch.argv[0], spec.launch.stamps)
    if cached := cache.options(key):
        return cached
    # A container is a change to the host, and needs the files that it mounts.
    may_run = (session.may_change and not planned.jobs) if spec.launch.image else session.facts.python
    if not may_run or server.missing_paths(planned, session.probed):
        return ServerOptions()
    result = session.ask.try_arguments(spec, [*planned.program, "--help"])
    return cache.save_options(key, server_options.from_help(result.output)) if result.ok else ServerOptions()


def _options_of_source(session: Session, url: str, commit: str) -> ServerOptions:
    if cached := cache.options(commit):
        return cached
    if session.lab.offline or _is_path_on_host(session, url):
        return ServerOptions()
    sources = gitremote.read_files(url, commit, server_options.SOURCE_FILES)
    return cache.save_options(commit, server_options.from_source(sources))


def _header_of_own_file(session: Session, path: str) -> Header | None:
    existing = [session.probed.on_host(name) for name, stamp in session.facts.paths.items() if stamp]
    if path not in existing:
        return None
    return session.lab.lookups.file_headers.get((session.host.name, path), lambda: session.ask.header(path))


def _is_path_on_host(session: Session, url: str) -> bool:
    return not session.host.is_local and url.startswith(("/", "~", "file://"))


def _archive(session: Session, choice: Choice) -> EnginePin:
    from llamarig.connections import releases

    def sum_of(url: str, advice: str = "") -> str:
        def look_up() -> str:
            digest, published = releases.sha256(url)
            if not published:
                session.say.warn(f"{url} has no published sum, so it is pinned as it is now.{advice}")
            return digest

        return session.lab.lookups.archive_sums.get(url, look_up)

    url = choice.engine.archive
    version = choice.engine.sha256.lower() or sum_of(url, " To be sure, give the engine's `sha256`.")
    has_cudart = choice.backend == "cuda" and releases.exists(cudart_url(url))
    return EnginePin(choice.wanted, version, cudart_sha256=sum_of(cudart_url(url)) if has_cudart else None)


def _conda_build(session: Session, choice: Choice, spec: str) -> EnginePin:
    from llamarig.connections import conda

    facts = session.facts
    cuda_version = cuda.newest_for(facts) if choice.backend == "cuda" else ""
    query = (spec, facts.cpu, facts.glibc, cuda_version)
    build = session.lab.lookups.conda_builds.get(query, lambda: conda.resolve(*query))
    return EnginePin(choice.wanted, build.version, packages=build.packages)


def _image(session: Session, choice: Choice, tag: str, must_be_current: bool) -> EnginePin | None:
    facts, image = session.facts, choice.wanted
    if not facts.docker.answers:
        return None
    from llamarig.connections import images

    if tag:
        image = f"{TAG_AND_DIGEST.sub('', image, count=1)}:{tag}"
    # The containerd store gives even a locally built image a registry digest, so only our records show it is local.
    if facts.docker.containerd_store and _is_pinned_as_local(choice, facts):
        must_be_current = False

    def look_up() -> EnginePin:
        return images.resolve(session.link, facts, image, session.ask.registry_login(image), must_be_current)

    pin = session.lab.lookups.images.get((session.host.name, image), look_up)
    return EnginePin(choice.wanted, pin.version, pin.ref)


def _is_pinned_as_local(choice: Choice, facts: Facts) -> bool:
    serving = [record.current.spec.pins.engine for record in facts.state.services.values()]
    return any(pin and (pin.wanted, pin.ref) == (choice.wanted, "local") for pin in serving)
