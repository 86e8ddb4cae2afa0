"""Finds llamarig's units, containers and processes on the system, for when no state file lists them."""

import contextlib
import itertools
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from llamarig.agent.runtimes import process
from llamarig.agent.store.rig import MARKER, Rig
from llamarig.agent.system import docker, systemctl
from llamarig.agent.system.processes import parse_environment
from llamarig.common import files
from llamarig.common.errors import RigError
from llamarig.protocol import secrets, unitfile
from llamarig.protocol.names import GATEWAY, SECRETS, Names, slug
from llamarig.protocol.spec import WORKER_PREFIX, Demand, Gate, Kind, Launch, Spec
from llamarig.protocol.state import Generation, Record, State


@dataclass(frozen=True)
class FoundService:
    root: str
    name: str
    launch: Launch
    published: tuple[str, int] | None = None  # where Docker listens for it
    is_disabled: bool = False  # no boot would start it, so it is taken to load on demand


def state(rig: Rig) -> tuple[State, str]:
    """Returns the state, and its file's fault. With no good copy, the state is rebuilt from the running services."""
    reading = rig.store.read()
    fault = f"{rig.store.file} {reading.fault}."
    if reading.value and reading.fault:
        return reading.value, f"{fault} Its last good copy stands in."
    if reading.value:
        return reading.value, ""
    rig.fallback = State()
    for spec in running(rig):
        generation = Generation(number=1, at=time.time(), by="llamarig", reason="salvage", spec=spec)
        rig.fallback.services.setdefault(spec.name, Record([generation]))
    if reading.is_missing and not rig.fallback.services:
        return State(), ""
    return rig.state(), f"{fault} It has no copy, so only the services that run are known, without their history."


def running(rig: Rig) -> list[Spec]:
    """Returns the services that have a unit, a container or a process under this rig_root."""
    return [spec for service in find_all() if service.root == str(rig.root) and (spec := _spec(rig, service))]


def on_port(port: int) -> list[FoundService]:
    """Returns this user's services, under any rig_root, that have that port."""
    services = find_all()
    return [service for service in services if (spec := _spec(Rig(service.root, ""), service)) and spec.port == port]


def other_rigs(rig: Rig, own_state: State, hint: str) -> dict[str, State]:
    """Returns the states of this user's other rig_roots that have services, if ours seems to have changed."""
    specs = [record.current.spec for record in own_state.services.values()]
    written_for = {unitfile.working_directory(spec.launch.definition) for spec in specs}
    hinted = os.path.realpath(os.path.expanduser(hint)) if hint else ""
    roots = (written_for | {hinted}) - {"", str(rig.root)}
    if not own_state.services:
        roots |= {service.root for service in find_all()} - {str(rig.root)}
    states = {}
    for root in sorted(roots):
        with contextlib.suppress(RigError):  # a newer release's
            states[root] = state(Rig(root, rig.agent_digest))[0]
    return {root: other for root, other in states.items() if other.services}


def find_all() -> list[FoundService]:
    """Returns this user's services under any rig_root."""
    return [*_units(), *_containers(), *_processes()]


def _units() -> Iterator[FoundService]:
    for file in sorted(systemctl.unit_file("any").parent.glob("llamarig-*-*.service")):
        text = files.read(file)
        names = Names(unitfile.working_directory(text))
        name = "".join(unitfile.settings(text, "Description")).removeprefix("llamarig: ")
        argv = unitfile.words("".join(unitfile.settings(text, "ExecStart")))
        if argv and file.name == names.unit(name):
            argv[1:] = [word.replace("$$", "$") for word in argv[1:]]
            env = parse_environment(unitfile.words(" ".join(unitfile.settings(text, "Environment"))))
            is_enabled = any(file.parent.glob(f"*.wants/{file.name}"))
            secret_env = unitfile.variables(files.read(names.service_file(name, SECRETS)))
            yield FoundService(
                names.root, name, Launch("systemd", argv, env, secret_env, definition=text), is_disabled=not is_enabled
            )


def _containers() -> Iterator[FoundService]:
    with contextlib.suppress(RigError, LookupError, TypeError):  # no Docker, or a container that is going
        for container in map(docker.container, docker.container_ids("llamarig-")):
            config = container["Config"]
            ports = container["HostConfig"]["PortBindings"] or {}
            file = (config["Labels"] or {}).get("com.docker.compose.project.config_files", "")
            match = re.fullmatch(r"(.+)/services/([^/]+)/compose\.yml", file)
            argv = ["llama-server", *(config["Cmd"] or [])]
            if match and ports and (name := _service_name(match[2], argv)):
                bound = next(iter(ports.values()))[0]
                launch = Launch(
                    runtime="compose",
                    argv=argv,
                    secret_env=secrets.only(parse_environment(config["Env"] or [])),
                    definition=files.read(file),
                    image=config["Image"],
                )
                published = (bound["HostIp"] or "0.0.0.0", int(bound["HostPort"]))
                yield FoundService(
                    match[1], name, launch, published, is_disabled=container["State"]["Status"] == "exited"
                )


def _processes() -> Iterator[FoundService]:
    for output, leader in process.leaders().items():
        match = re.fullmatch(r"(.+)/logs/([^/.]+)\.log", output)
        argv = leader.argv
        if match and argv and leader.folder == match[1] and (name := _service_name(match[2], argv)):
            env = parse_environment(leader.environment)
            # Anyone's program might log there, so it must also have our flags, or the folder our marker.
            if "--alias" in argv or Path(match[1], MARKER).exists():
                yield FoundService(match[1], name, Launch("process", argv, secrets.without(env), secrets.only(env)))


def _service_name(name_slug: str, argv: list[str]) -> str:
    """Returns the name of the service with that slug, or "". A server has its name among its arguments."""
    return next((word for word in (name_slug, *argv) if slug(word) == name_slug), "")


def _spec(rig: Rig, service: FoundService) -> Spec | None:
    """Returns a spec that is enough to watch, stop and start the service. Its gate's question is not known."""
    flags = dict(itertools.pairwise(service.launch.argv))
    if service.published:
        bind, port = service.published
    elif flags.get("--port", "").isdigit():
        bind, port = flags.get("--host", "127.0.0.1"), int(flags["--port"])
    else:
        return None
    if service.name.startswith(WORKER_PREFIX):
        kind = Kind.RPC_WORKER
    elif service.name == GATEWAY:
        kind = Kind.GATEWAY
    elif "--alias" in flags:
        kind = Kind.MODEL
    else:
        kind = Kind.OTHER_IMAGE
    key = rig.key_file.first()
    has_key_in_env = bool(key) and key in service.launch.secret_env.values()
    return Spec(
        name=service.name,
        bind=bind,
        port=port,
        launch=service.launch,
        keyed="--api-key-file" in flags or has_key_in_env,
        kind=kind,
        sleep_after=1.0 if "--sleep-idle-seconds" in flags else 0.0,  # enough to say that it sleeps
        prefix=flags.get("--api-prefix", ""),
        tls="--ssl-cert-file" in flags or (kind is Kind.GATEWAY and "--tls" in service.launch.argv),
        gate=Gate("port" if kind is Kind.RPC_WORKER else "health"),
        engine="unknown",
        demand=Demand() if service.is_disabled and kind.serves_a_model else None,
    )
