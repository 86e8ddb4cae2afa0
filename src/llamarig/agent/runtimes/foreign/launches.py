"""Reads how the foreign servers were started. For another user's, that takes root."""

import contextlib
import dataclasses
import itertools
import os
import re
from pathlib import Path
from typing import Any

from llamarig.agent.runtimes.api import Api, api_for
from llamarig.agent.runtimes.foreign import discovery, startup, supervisors
from llamarig.agent.system import docker
from llamarig.agent.system.processes import Process, assigned
from llamarig.common import files, gguf
from llamarig.common.errors import InputError
from llamarig.protocol.foreign import Container, ForeignLaunch, ForeignServer, Keeper
from llamarig.protocol.spec import Launch, Spec

# Of a shell's variables, those that llama.cpp and the libraries below it read.
BEARS_ON_A_SERVER = re.compile(
    r"(LLAMA|GGML|MTMD|TURBO|HF|CUDA|NCCL|HIP|HSA|ROCR|ROCBLAS|AMD|VK|RADV|MESA|ONEAPI|SYCL|ZES|OMP|GOMP|KMP|MKL"
    r"|OPENBLAS|MALLOC)_.*|LD_LIBRARY_PATH|LD_PRELOAD"
)
SET_BY_SYSTEMD = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|SHLVL|PWD|OLDPWD|_|TERM|LANG\w*|LC_\w+|XDG_\w+|DBUS_\w+|SYSTEMD_\w+|MANAGERPID\w*"
    r"|INVOCATION_ID|JOURNAL_STREAM|NOTIFY_SOCKET|MEMORY_PRESSURE_\w+|\w+_DIRECTORY"
)
# A unit of llamarig's has its own for these.
USUAL_SETTINGS = re.compile(
    r"Type|ExecStart|Environment(File)?|WorkingDirectory|Restart\w*|Timeout\w+|StartLimit\w+|Standard\w+|Syslog\w+"
    r"|Kill\w+|LimitMEMLOCK|User|Group"
)
READS_A_FILE = re.compile(r"-m|-md|-mm|--(model|model-draft|mmproj|lora|control-vector|config|(?!log-|hf-)[\w-]+-file)")
CONTAINER_SETTINGS = {"Memory": "--memory", "NanoCpus": "--cpus", "CpusetCpus": "--cpuset-cpus"}


def everything() -> list[ForeignLaunch]:
    return [_launch(server) for server in discovery.everything()]


def at_rest(name: str) -> ForeignLaunch | None:
    """The unit or container of that name, which runs no server that was recognised. It must be meant to."""
    keeper = supervisors.named(name)
    if not keeper:
        return None
    if keeper.name.startswith(supervisors.OURS):
        raise InputError(f"{keeper.name} is llamarig's own.", "`deploy` replaces that by itself.")
    if supervisors.is_running(keeper) or "llama" not in f"{keeper.name} {supervisors.definition(keeper)}".lower():
        raise InputError(
            f"No llama-server is seen in {keeper}, so it is left alone.",
            "`doctor` lists those that are. If it is in the way all the same, stop and disable it yourself.",
        )
    return ForeignLaunch(ForeignServer(keeper=keeper), startup.of(keeper))


def api(launch: ForeignLaunch, like: Spec | None = None) -> Api:
    """It asks what would be asked of `like`."""
    spec = dataclasses.replace(
        like or Spec("any", "", 0, Launch("process", [])),
        bind=launch.server.bind,
        port=launch.server.port,
        keyed=bool(launch.keys),
        prefix=launch.prefix,
        tls=launch.tls,
        prompt_folder="",
    )
    return api_for(spec, launch.keys[0] if launch.keys else "")


def _launch(server: ForeignServer) -> ForeignLaunch:
    at_boot = startup.of(server.keeper)
    process = Process.find(server.pids[0]) if server.pids else None
    if not process or not (argv := process.argv):
        return ForeignLaunch(server, at_boot)
    container = supervisors.container_of(process)
    env = _environment(process, server.keeper, container)
    launch = ForeignLaunch(
        server,
        at_boot,
        identity=process.identity,
        argv=[_binary(process, argv[0]), *argv[1:]],
        env=env,
        keys=_keys(process, env),
        folder=process.folder,
        prefix="".join(_values(argv, env, "api-prefix")[-1:]),
        tls=bool(_values(argv, env, "ssl-cert-file")),
        container=_container(container) if container else None,
        is_contained=bool(process.depth or container),
        has_new_binary=process.has_lost_its_binary,
        lost_files=_lost_files(process, env, container),
        further_settings=_further_settings(server.keeper, container),
    )
    return _with_its_own_word(launch) if server.port else launch


def _with_its_own_word(launch: ForeignLaunch) -> ForeignLaunch:
    said = api(launch).properties()
    commit = re.search(r"-([0-9a-f]{7,40})$", str(said.get("build_info")))
    has_projector = any((said.get("modalities") or {}).values())
    return dataclasses.replace(
        launch,
        commit=commit[1] if commit else "",
        model_file="" if has_projector else str(said.get("model_path") or ""),
    )


def _binary(process: Process, called: str) -> str:
    """By the name that it was called by, if that is a whole path, since a link may be the user's way to switch."""
    return called if called.startswith("/") else process.binary or called


def _environment(process: Process, keeper: Keeper | None, container: dict[str, Any]) -> dict[str, str]:
    """A shell and a user's systemd pass on all of the desktop's variables, and an image has its own."""
    if container:
        of_the_image = docker.image(container["Image"]).get("Config", {}).get("Env") or []
        return assigned([each for each in container["Config"]["Env"] or [] if each not in of_the_image])
    env = assigned(process.environment)
    if keeper and keeper.kind == "unit":
        return {name: value for name, value in env.items() if not SET_BY_SYSTEMD.fullmatch(name)}
    named = re.findall(r"(\w+)=", supervisors.show(keeper, "Environment")["Environment"]) if keeper else []
    return {name: value for name, value in env.items() if name in named or BEARS_ON_A_SERVER.fullmatch(name)}


def _values(argv: list[str], env: dict[str, str], flag: str) -> list[str]:
    """Those that a flag is given, its variable's first."""
    variable = "LLAMA_API_KEY" if flag == "api-key" else f"LLAMA_ARG_{flag.upper().replace('-', '_')}"
    found = [env[variable]] if env.get(variable) else []
    return found + [value for word, value in itertools.pairwise(argv) if word.replace("_", "-") == f"--{flag}"]


def _lost_files(process: Process, env: dict[str, str], container: dict[str, Any]) -> list[str]:
    """Returns those that it would need for another start. It goes on serving from a file that was moved or deleted."""
    argv = process.argv
    paths = [value for flag, value in itertools.pairwise(argv) if READS_A_FILE.fullmatch(flag.replace("_", "-"))]
    paths += [env.get(f"LLAMA_ARG_{name}", "") for name in ("MODEL", "MODEL_DRAFT", "MMPROJ")]
    paths += argv[:1] if argv[0].startswith("/") else []
    if {"-hf", "-hfr", "--hf-repo", "-mu", "--model-url"} & set(argv):  # it would fetch its model again
        paths = argv[:1] if argv[0].startswith("/") else []
    whole = [os.path.join(process.folder, part) for path in paths if path for part in gguf.parts_of(path)]
    if not (container or process.depth):
        return [path for path in (process.folder, *whole) if _is_gone(path)]
    mounted = [mount["Source"] for mount in container.get("Mounts", []) if mount["Type"] == "bind"]
    inside = [path for path in whole if _is_gone(f"/proc/{process.pid}/root{path}")]
    return [*filter(_is_gone, mounted), *inside]


def _is_gone(path: str) -> bool:
    with contextlib.suppress(OSError):  # one that we may not look at is taken to be there
        return bool(path) and not files.exists(Path(path))
    return False


def _keys(process: Process, env: dict[str, str]) -> list[str]:
    keys = [key for value in _values(process.argv, env, "api-key") for key in value.split(",")]
    for file in _values(process.argv, env, "api-key-file"):
        as_it_sees_it = f"/proc/{process.pid}/root{os.path.join(process.folder, file)}"
        keys += [line for line in files.read(as_it_sees_it).splitlines() if not line.startswith("#")]
    return list(dict.fromkeys(key.strip() for key in keys if key.strip()))


def _container(inspected: dict[str, Any]) -> Container:
    image = inspected["Config"]["Image"]
    digests = docker.image(inspected["Image"]).get("RepoDigests") or []
    if digests and "@" not in image:  # its tag may have moved since
        image += f"@{digests[0].rpartition('@')[2]}"
    ports = inspected["NetworkSettings"]["Ports"] or {}
    cards = [each for request in inspected["HostConfig"]["DeviceRequests"] or [] for each in request["DeviceIDs"] or []]
    return Container(
        name=inspected["Name"].lstrip("/"),
        short_id=inspected["Id"][:12],
        image=image,
        mounts={mount["Destination"]: mount["Source"] for mount in inspected["Mounts"]},
        published={inner.partition("/")[0]: int(outer[0]["HostPort"]) for inner, outer in ports.items() if outer},
        gpus=[int(each) for each in cards] if cards and all(map(str.isdecimal, cards)) else None,
    )


def _further_settings(keeper: Keeper | None, container: dict[str, Any]) -> list[str]:
    found = [flag for name, flag in CONTAINER_SETTINGS.items() if container and container["HostConfig"].get(name)]
    if keeper and keeper.kind != "container":
        sections = re.findall(r"^\[Service\](.*?)(?=^\[|\Z)", supervisors.definition(keeper), re.MULTILINE | re.DOTALL)
        names = re.findall(r"^([A-Z]\w+) *=", "".join(sections), re.MULTILINE)
        found += [name for name in dict.fromkeys(names) if not USUAL_SETTINGS.fullmatch(name)]
    return found
