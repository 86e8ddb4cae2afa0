"""Asks the world what a name means now. Libraries are imported late: a deploy with nothing to do needs none."""

import functools
import re
import shutil

from llamarig.common import files, gitremote
from llamarig.common.errors import InputError, RigError
from llamarig.common.gguf import Header
from llamarig.config.models import ModelRef
from llamarig.config.services import Service
from llamarig.connections import cache
from llamarig.connections.session import Session
from llamarig.planning import pins
from llamarig.planning.engine import cuda
from llamarig.planning.engine.selection import Choice
from llamarig.protocol.pins import EnginePin, ModelPin, Pins


def engine(session: Session, choice: Choice, ref: str = "", must_be_current: bool = False) -> EnginePin | None:
    """None where the host must be provisioned first. `ref` stands in for the inventory's."""
    lab, facts, wanted = session.lab, session.facts, choice.wanted
    if choice.source == "git":
        found = commit(session, choice.engine.git, ref or choice.engine.ref)
        return EnginePin(wanted, found.id, found.ref) if found else None
    if choice.source == "archive":
        return EnginePin(
            wanted, choice.engine.sha256.lower() or lab.once(wanted, lambda: _archive_sum(session, wanted))
        )
    if choice.source == "conda":
        from llamarig.connections import conda

        host = (
            ref or wanted,
            facts.cpu,
            facts.glibc,
            cuda.newest_for(facts.nvidia.driver) * (choice.backend == "cuda"),
        )
        pin = lab.once(host, lambda: conda.resolve(*host))
    elif not facts.docker.installed or facts.docker.problem:
        return None
    else:
        from llamarig.connections import images

        image = re.sub(r"(:[^/@]*)?(@.*)?$", "", wanted, count=1) + f":{ref}" if ref else wanted
        pin = lab.once((image, session.host.name), lambda: images.resolve(session.link, facts, image, must_be_current))
    return EnginePin(wanted, pin.version, pin.ref, pin.packages)


def commit(session: Session, url: str, ref: str) -> gitremote.Commit | None:
    """The controller asks, or else the host, which may be alone in reaching the remote."""
    if not _is_the_hosts_own(session, url):
        try:
            return session.lab.once((url, ref), lambda: gitremote.resolve(url, ref, files.cache_folder()))
        except InputError:
            raise
        except RigError:
            if session.host.is_local or (shutil.which("git") and "git" not in session.facts.commands):
                raise
    if "git" not in session.facts.commands or not session.facts.python:
        return None
    return session.lab.once((url, ref, session.host.name), lambda: session.ask.git_resolve(url, ref))


def news(session: Session, url: str, old: str, new: gitremote.Commit) -> gitremote.News:
    if not _is_the_hosts_own(session, url):
        try:
            return session.lab.once((url, old, new), lambda: gitremote.news(url, old, new, files.cache_folder()))
        except RigError:
            pass
    return session.ask.git_news(url, old, new)


def model(session: Session, ref: ModelRef, part: str) -> ModelPin:
    from llamarig.connections import hub

    return session.lab.once((ref, part), lambda: hub.resolve(ref, part))


def newest_models(session: Session, service: Service, serving: dict[str, ModelPin]) -> dict[str, ModelPin]:
    """Of those that the service names. One that the inventory now names otherwise is left to `deploy`."""
    named = pins.models(service, [Pins(models=serving)])
    return {part: model(session, service.models[part], part) for part in named}


def with_companions(session: Session, pin: ModelPin) -> ModelPin:
    """A Hub that is out of reach must not keep a service from a change that needs no download."""
    from llamarig.connections import hub

    def look() -> ModelPin:
        try:
            return hub.with_companions(pin)
        except RigError as error:
            session.say.warn(f"{error.cause} So {pin.wanted} goes without any projector or drafter that it has there.")
            return pin

    return session.lab.once(("companions", pin.revision, pin.content), look)


def header(session: Session, path: str, pin: ModelPin | None) -> Header | None:
    """From the controller's cache, the host's file, or the Hub. None where none of them has it."""
    facts, on_host = session.facts, functools.partial(session.lab.once, (path, session.host.name))
    if not pin:
        exists = any(session.probed.on_host(each) == path for each, stamp in facts.paths.items() if stamp)
        return on_host(lambda: session.ask.header(path)) if exists else None
    if cached := cache.header(pin):
        return cached
    if facts.has(pin):
        return cache.keep_header(pin, session.ask.header(path))
    if session.lab.offline:
        return None
    from llamarig.connections import hub

    return session.lab.once(pin.content, lambda: cache.keep_header(pin, hub.header(pin)))


def _is_the_hosts_own(session: Session, url: str) -> bool:
    return not session.host.is_local and url.startswith(("/", "~", "file://"))


def _archive_sum(session: Session, url: str) -> str:
    from llamarig.connections import releases

    digest, published = releases.sha256(url)
    if not published:
        session.say.warn(
            f"{url} has no published sum, so it is pinned as it is now. To be sure, give the engine's `sha256`."
        )
    return digest
