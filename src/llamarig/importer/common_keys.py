"""Derives the keys that the role of any kind of server may have: `gpus`, `port` and `env`."""

import re
from typing import Any

from llamarig.config.roles import VARIABLE_NAME
from llamarig.importer import arguments
from llamarig.importer.records import SECRET_LEFT_OUT, UNKNOWN, Launch, Report
from llamarig.protocol.secrets import is_secret

MACHINE_SPECIFIC_VARIABLE = re.compile(
    r"(LD_LIBRARY_|CUDA_|ROCM_)?(PATH|HOME)|HF_.*|LLAMA_CACHE|NVIDIA_.*|CUDACXX|CUDA_DEVICE_ORDER|TZ|P[UG]ID"
)
INDEXES = re.compile(r"(\d{1,3}(,\d{1,3})*)?")
NO_GPU_VALUES = ("-1", "none", "void")


def for_launch(launch: Launch, own_port: str, usual_ports: tuple[int, ...], report: Report) -> dict[str, Any]:
    """Returns the role's `gpus`, `port` and `env`, leaving out those that the launch does not set."""
    env = dict(launch.env)
    values = {
        "gpus": _pop_gpus(env, launch.gpus, report),
        "port": client_port(launch.published, own_port, usual_ports, report),
        "env": _environment(env, launch, report) or None,
    }
    return {key: value for key, value in values.items() if value is not None}


def parse_gpu_indexes(text: str) -> list[int] | None:
    """Parses a list of GPU indexes such as `0,1`. Returns None if the GPUs are not named by number."""
    compact = text.replace(" ", "")
    if compact in NO_GPU_VALUES:
        return []
    return [int(index) for index in compact.split(",") if index] if INDEXES.fullmatch(compact) else None


def _pop_gpus(env: dict[str, str], assigned: list[int] | None, report: Report) -> list[int] | None:
    """Pops the variables that select GPUs from `env`, and returns the host's indexes, or None for all GPUs.

    In a container, CUDA_VISIBLE_DEVICES counts only the GPUs that the container was given, from 0.
    """
    nvidia_devices = env.pop("NVIDIA_VISIBLE_DEVICES", "all")
    if assigned is None and nvidia_devices != "all":
        assigned = parse_gpu_indexes(nvidia_devices)
        if assigned is None:
            report.warn(unnumbered_gpus_warning("NVIDIA_VISIBLE_DEVICES"))
    visible = parse_gpu_indexes(env.get("CUDA_VISIBLE_DEVICES", "all"))
    if visible is None:
        return assigned
    del env["CUDA_VISIBLE_DEVICES"]
    if assigned is None:
        return visible
    if any(index >= len(assigned) for index in visible):  # the variable repeats the host's indexes
        return assigned
    return [sorted(assigned)[index] for index in visible]


def unnumbered_gpus_warning(setting: str) -> str:
    return f"{setting} does not name its cards by number, so the role takes them all. Choose with `gpus`."


def client_port(published: dict[int, int], port_flag: str, usual_ports: tuple[int, ...], report: Report) -> int | None:
    """Returns the port on the host that clients connect to, given the server's --port and the published ports."""
    own_port = int(port_flag) if re.fullmatch(r"\d{1,5}", port_flag) else 0
    inner = own_port or next((candidate for candidate in usual_ports if candidate in published), 0)
    port = published.get(inner, own_port)
    if not port and len(published) == 1:
        (port,) = published.values()
    report.left_out += [f"the published port {other}" for other in published.values() if other != port]
    if port_flag and not own_port:
        report.left_out.append("--port")
    return port if 0 < port < 65536 else None


def _environment(variables: dict[str, str], launch: Launch, report: Report) -> dict[str, str]:
    """Returns the variables that a role keeps, and reports secrets, machine-specific ones and unknown values."""
    keeps_its_binary = launch.keeps_program and not launch.image
    secret_values = arguments.secrets_in(launch.words)
    env = {}
    for name, value in variables.items():
        if arguments.flag_of(name) or not re.fullmatch(VARIABLE_NAME, name):
            continue
        if is_secret(name, str(value)) or value in secret_values:
            report.warn(f"{name} {SECRET_LEFT_OUT}")
        elif MACHINE_SPECIFIC_VARIABLE.fullmatch(name) and not (name == "LD_LIBRARY_PATH" and keeps_its_binary):
            report.warn(f"{name} was left out, as it belongs to the machine that this came from.")
        elif missing := UNKNOWN.findall(value):
            report.missing += missing
        else:
            env[name] = str(value)
    return env
