"""Recognises llamarig's units, containers and processes by themselves, for when no state file lists them."""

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
class Found:
    root: str
    name: str
    launch: Launch
    published: tuple[str, int] | None = None  # where Docker listens for it
    is_at_rest: bool = False  # no boot would start it, so it is taken to load on demand


def state(rig: Rig) -> tuple[State, str]:
    """With what is wrong with the file. Without a copy, it is a generation for each service that runs."""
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
    return [spec for found in everything() if found.root == str(rig.root) and (spec := _spec(rig, found))]


def on_port(port: int) -> list[Found]:
    """Returns this user's services, under any rig_root, that have that port."""
    return [found for found in everything() if (spec := _spec(Rig(found.root, ""), found)) and spec.port == port]


def other_rigs(rig: Rig, known: State, hint: str) -> dict[str, State]:
    """This user's other rig_roots that have services, where there is a reason to think that ours has changed."""
    written_for = {unitfile.working_directory(each.current.spec.launch.definition) for each in known.services.values()}
    hinted = os.path.realpath(os.path.expanduser(hint)) if hint else ""
    roots = (written_for | {hinted}) - {"", str(rig.root)}
    if not known.services:
        roots |= {found.root for found in everything()} - {str(rig.root)}
    states = {}
    for root in sorted(roots):
        with contextlib.suppress(RigError):  # a newer release's
            states[root] = state(Rig(root, rig.agent_digest))[0]
    return {root: each for root, each in states.items() if each.services}


def everything() -> list[Found]:
    """Of this user, under any rig_root."""
    return [*_units(), *_containers(), *_processes()]


def _units() -> Iterator[Found]:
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
            yield Found(
                names.root, name, Launch("systemd", argv, env, secret_env, definition=text), is_at_rest=not is_enabled
            )


def _containers() -> Iterator[Found]:
    with contextlib.suppress(RigError, LookupError, TypeError):  # no Docker, or a container that is going
        for container in map(docker.container, docker.container_ids("llamarig-")):
            config = container["Config"]
            ports = container["HostConfig"]["PortBindings"] or {}
            file = (config["Labels"] or {}).get("com.docker.compose.project.config_files", "")
            place = re.fullmatch(r"(.+)/services/([^/]+)/compose\.yml", file)
            argv = ["llama-server", *(config["Cmd"] or [])]
            if place and ports and (name := _name(place[2], argv)):
                bound = next(iter(ports.values()))[0]
                launch = Launch(
                    runtime="compose",
                    argv=argv,
                    secret_env=secrets.only(parse_environment(config["Env"] or [])),
                    definition=files.read(file),
                    image=config["Image"],
                )
                published = (bound["HostIp"] or "0.0.0.0", int(bound["HostPort"]))
                yield Found(place[1], name, launch, published, is_at_rest=container["State"]["Status"] == "exited")


def _processes() -> Iterator[Found]:
    for output, leader in process.leaders().items():
        place = re.fullmatch(r"(.+)/logs/([^/.]+)\.log", output)
        argv = leader.argv
        if place and argv and leader.folder == place[1] and (name := _name(place[2], argv)):
            env = parse_environment(leader.environment)
            # Anyone's program might log there. One that does so with our own flags is ours.
            if "--alias" in argv or Path(place[1], MARKER).exists():
                yield Found(place[1], name, Launch("process", argv, secrets.without(env), secrets.only(env)))


def _name(folded: str, argv: list[str]) -> str:
    """The service whose slug that is. A server has its name among its arguments."""
    return next((word for word in (folded, *argv) if slug(word) == folded), "")


def _spec(rig: Rig, found: Found) -> Spec | None:
    """Enough to watch it, stop it and start it again. What it was asked at its gate is not known."""
    flags = dict(itertools.pairwise(found.launch.argv))
    if found.published:
        bind, port = found.published
    elif flags.get("--port", "").isdigit():
        bind, port = flags.get("--host", "127.0.0.1"), int(flags["--port"])
    else:
        return None
    if found.name.startswith(WORKER_PREFIX):
        kind = Kind.RPC_WORKER
    elif found.name == GATEWAY:
        kind = Kind.GATEWAY
    elif "--alias" in flags:
        kind = Kind.MODEL
    else:
        kind = Kind.OTHER_IMAGE
    key = rig.key_file.first()
    has_key_in_env = bool(key) and key in found.launch.secret_env.values()
    return Spec(
        name=found.name,
        bind=bind,
        port=port,
        launch=found.launch,
        keyed="--api-key-file" in flags or has_key_in_env,
        kind=kind,
        sleep_after=1.0 if "--sleep-idle-seconds" in flags else 0.0,  # enough to say that it sleeps
        prefix=flags.get("--api-prefix", ""),
        tls="--ssl-cert-file" in flags or (kind is Kind.GATEWAY and "--tls" in found.launch.argv),
        gate=Gate("port" if kind is Kind.RPC_WORKER else "health"),
        engine="unknown",
        demand=Demand() if found.is_at_rest and kind.serves_a_model else None,
    )
