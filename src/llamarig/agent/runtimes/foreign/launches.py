"""Reads how the foreign servers were started. For another user's server, that needs root."""

import contextlib
import dataclasses
import itertools
import os
import re
from pathlib import Path
from typing import Any

from llamarig.agent.runtimes.api import Api, api_for
from llamarig.agent.runtimes.foreign import discovery, supervisors
from llamarig.agent.system import docker
from llamarig.agent.system.processes import Process, parse_environment
from llamarig.common import files, gguf
from llamarig.common.errors import InputError
from llamarig.protocol.foreign import Container, ForeignLaunch, ForeignServer, Supervisor
from llamarig.protocol.spec import Launch, Spec

# The environment variables that llama.cpp and the libraries below it read.
RELEVANT_VARIABLES = re.compile(
    r"(LLAMA|GGML|MTMD|TURBO|HF|CUDA|NCCL|HIP|HSA|ROCR|ROCBLAS|AMD|VK|RADV|MESA|ONEAPI|SYCL|ZES|OMP|GOMP|KMP|MKL"
    r"|OPENBLAS|MALLOC)_.*|LD_LIBRARY_PATH|LD_PRELOAD"
)
SET_BY_SYSTEMD = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|SHLVL|PWD|OLDPWD|_|TERM|LANG\w*|LC_\w+|XDG_\w+|DBUS_\w+|SYSTEMD_\w+|MANAGERPID\w*"
    r"|INVOCATION_ID|JOURNAL_STREAM|NOTIFY_SOCKET|MEMORY_PRESSURE_\w+|\w+_DIRECTORY"
)
# llamarig's units have their own values for these settings.
USUAL_SETTINGS = re.compile(
    r"Type|ExecStart|Environment(File)?|WorkingDirectory|Restart\w*|Timeout\w+|StartLimit\w+|Standard\w+|Syslog\w+"
    r"|Kill\w+|LimitMEMLOCK|User|Group"
)
FILE_FLAGS = re.compile(r"-m|-md|-mm|--(model|model-draft|mmproj|lora|control-vector|config|(?!log-|hf-)[\w-]+-file)")
CONTAINER_SETTINGS = {"Memory": "--memory", "NanoCpus": "--cpus", "CpusetCpus": "--cpuset-cpus"}


def read_all() -> list[ForeignLaunch]:
    return [_launch(server) for server in discovery.find_all()]


def read_stopped(name: str) -> ForeignLaunch | None:
    """Returns the launch of a unit or container of that name in which no server was found, or None if there is none.

    Raises if it is llamarig's own, is running something else, or does not mention llama.
    """
    supervisor = supervisors.find_by_name(name)
    if not supervisor:
        return None
    if supervisor.name.startswith(supervisors.OWN_PREFIX):
        raise InputError(f"{supervisor.name} is llamarig's own.", "`deploy` replaces that by itself.")
    if (
        supervisors.is_running(supervisor)
        or "llama" not in f"{supervisor.name} {supervisors.definition(supervisor)}".lower()
    ):
        raise InputError(
            f"No llama-server is seen in {supervisor}, so it is left alone.",
            "`doctor` lists those that are. If it is in the way all the same, stop and disable it yourself.",
        )
    return ForeignLaunch(ForeignServer(supervisor=supervisor), supervisors.startup(supervisor))


def api(launch: ForeignLaunch, like: Spec | None = None) -> Api:
    """Returns an API client for the foreign server. It sends the requests that the service `like` would be sent."""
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
    at_boot = supervisors.startup(server.supervisor)
    process = Process.find(server.pids[0]) if server.pids else None
    if not process or not (argv := process.argv):
        return ForeignLaunch(server, at_boot)
    container = supervisors.container_of(process)
    env = _environment(process, server.supervisor, container)
    launch = ForeignLaunch(
        server,
        at_boot,
        identity=process.identity,
        argv=[_binary(process, argv[0]), *argv[1:]],
        env=env,
        keys=_keys(process, argv, env),
        folder=process.folder,
        prefix="".join(_flag_values(argv, env, "api-prefix")[-1:]),
        tls=bool(_flag_values(argv, env, "ssl-cert-file")),
        container=_container(container) if container else None,
        is_contained=bool(process.depth or container),
        has_new_binary=process.binary_is_deleted,
        lost_files=_lost_files(process, argv, env, container),
        further_settings=_further_settings(server.supervisor, container),
    )
    return _with_reported_properties(launch) if server.port else launch


def _with_reported_properties(launch: ForeignLaunch) -> ForeignLaunch:
    """Adds the commit and the model file that the server itself reports."""
    properties = api(launch).properties()
    commit = re.search(r"-([0-9a-f]{7,40})$", str(properties.get("build_info")))
    has_projector = any((properties.get("modalities") or {}).values())
    return dataclasses.replace(
        launch,
        commit=commit[1] if commit else "",
        model_file="" if has_projector else str(properties.get("model_path") or ""),
    )


def _binary(process: Process, argv0: str) -> str:
    """Returns the binary's path: argv[0] if that is absolute, since the user may switch builds with a symlink."""
    return argv0 if argv0.startswith("/") else process.binary or argv0


def _environment(process: Process, supervisor: Supervisor | None, container: dict[str, Any]) -> dict[str, str]:
    """Returns the variables that were set for the server itself.

    A shell and a user's systemd pass on all of the desktop's variables, and an image has its own. Those are left out.
    """
    if container:
        image_env = docker.image(container["Image"]).get("Config", {}).get("Env") or []
        return parse_environment([item for item in container["Config"]["Env"] or [] if item not in image_env])
    env = parse_environment(process.environment)
    if supervisor and supervisor.kind == "unit":
        return {name: value for name, value in env.items() if not SET_BY_SYSTEMD.fullmatch(name)}
    in_unit = re.findall(r"(\w+)=", supervisors.show(supervisor, "Environment")["Environment"]) if supervisor else []
    return {name: value for name, value in env.items() if name in in_unit or RELEVANT_VARIABLES.fullmatch(name)}


def _flag_values(argv: list[str], env: dict[str, str], flag: str) -> list[str]:
    """Returns all values of a flag: that of its environment variable, and then those on the command line."""
    variable = "LLAMA_API_KEY" if flag == "api-key" else f"LLAMA_ARG_{flag.upper().replace('-', '_')}"
    from_env = [env[variable]] if env.get(variable) else []
    return from_env + [value for word, value in itertools.pairwise(argv) if word.replace("_", "-") == f"--{flag}"]


def _lost_files(process: Process, argv: list[str], env: dict[str, str], container: dict[str, Any]) -> list[str]:
    """Returns the missing files that a restart would need. A server keeps running from a moved or deleted file."""
    paths = [value for flag, value in itertools.pairwise(argv) if FILE_FLAGS.fullmatch(flag.replace("_", "-"))]
    paths += [env.get(f"LLAMA_ARG_{name}", "") for name in ("MODEL", "MODEL_DRAFT", "MMPROJ")]
    paths += argv[:1] if argv[0].startswith("/") else []
    if {"-hf", "-hfr", "--hf-repo", "-mu", "--model-url"} & set(argv):  # it would fetch its model again
        paths = argv[:1] if argv[0].startswith("/") else []
    absolute = [os.path.join(process.folder, part) for path in paths if path for part in gguf.parts_of(path)]
    if not (container or process.depth):
        return [path for path in (process.folder, *absolute) if _is_gone(path)]
    mounted = [mount["Source"] for mount in container.get("Mounts", []) if mount["Type"] == "bind"]
    inside = [path for path in absolute if _is_gone(f"/proc/{process.pid}/root{path}")]
    return [*filter(_is_gone, mounted), *inside]


def _is_gone(path: str) -> bool:
    with contextlib.suppress(OSError):  # a path that we may not look at is assumed to exist
        return bool(path) and not files.exists(Path(path))
    return False


def _keys(process: Process, argv: list[str], env: dict[str, str]) -> list[str]:
    keys = [key for value in _flag_values(argv, env, "api-key") for key in value.split(",")]
    for file in _flag_values(argv, env, "api-key-file"):
        path = f"/proc/{process.pid}/root{os.path.join(process.folder, file)}"
        keys += [line for line in files.read(path).splitlines() if not line.startswith("#")]
    return list(dict.fromkeys(key.strip() for key in keys if key.strip()))


def _container(inspected: dict[str, Any]) -> Container:
    image = inspected["Config"]["Image"]
    digests = docker.image(inspected["Image"]).get("RepoDigests") or []
    if digests and "@" not in image:  # its tag may have moved since
        image += f"@{digests[0].rpartition('@')[2]}"
    ports = inspected["NetworkSettings"]["Ports"] or {}
    cards = [card for request in inspected["HostConfig"]["DeviceRequests"] or [] for card in request["DeviceIDs"] or []]
    return Container(
        name=inspected["Name"].lstrip("/"),
        short_id=inspected["Id"][:12],
        image=image,
        mounts={mount["Destination"]: mount["Source"] for mount in inspected["Mounts"]},
        published={inner.partition("/")[0]: int(outer[0]["HostPort"]) for inner, outer in ports.items() if outer},
        gpus=[int(card) for card in cards] if cards and all(map(str.isdecimal, cards)) else None,
    )


def _further_settings(supervisor: Supervisor | None, container: dict[str, Any]) -> list[str]:
    """Returns the names of the unit's or container's settings that llamarig does not take over."""
    settings = [flag for name, flag in CONTAINER_SETTINGS.items() if container and container["HostConfig"].get(name)]
    if supervisor and supervisor.kind != "container":
        sections = re.findall(
            r"^\[Service\](.*?)(?=^\[|\Z)", supervisors.definition(supervisor), re.MULTILINE | re.DOTALL
        )
        names = re.findall(r"^([A-Z]\w+) *=", "".join(sections), re.MULTILINE)
        settings += [name for name in dict.fromkeys(names) if not USUAL_SETTINGS.fullmatch(name)]
    return settings
