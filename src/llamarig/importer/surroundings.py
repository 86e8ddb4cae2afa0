"""What any server's role says of its surroundings: cards, port and environment."""

import re
from typing import Any

from llamarig.config.roles import VARIABLE_NAME
from llamarig.importer import arguments
from llamarig.importer.records import UNKNOWN, Launch
from llamarig.importer.report import NO_KEYS, Report
from llamarig.protocol.secrets import is_secret

OF_THAT_MACHINE = re.compile(
    r"(LD_LIBRARY_|CUDA_|ROCM_)?(PATH|HOME)|HF_.*|LLAMA_CACHE|NVIDIA_.*|CUDACXX|CUDA_DEVICE_ORDER|TZ|P[UG]ID"
)
INDEXES = re.compile(r"(\d{1,3}(,\d{1,3})*)?")
SEES_NO_CARD = ("-1", "none", "void")


def keys(launch: Launch, own_port: str, usual_ports: tuple[int, ...], report: Report) -> dict[str, Any]:
    env = dict(launch.env)
    found = {
        "gpus": _pop_gpus(env, launch.gpus, report),
        "port": clients_port(launch.published, own_port, usual_ports, report),
        "env": _environment(env, launch, report) or None,
    }
    return {key: value for key, value in found.items() if value is not None}


def indexes(written: str) -> list[int] | None:
    """Of cards, where they are named by number."""
    plain = written.replace(" ", "")
    if plain in SEES_NO_CARD:
        return []
    return [int(index) for index in plain.split(",") if index] if INDEXES.fullmatch(plain) else None


def _pop_gpus(env: dict[str, str], given: list[int] | None, report: Report) -> list[int] | None:
    """In a container, CUDA_VISIBLE_DEVICES counts the cards that it was given, from 0."""
    offered = env.pop("NVIDIA_VISIBLE_DEVICES", "all")
    if given is None and offered != "all":
        given = indexes(offered)
        if given is None:
            report.warn(not_by_number("NVIDIA_VISIBLE_DEVICES"))
    visible = indexes(env.get("CUDA_VISIBLE_DEVICES", "all"))
    if visible is None:
        return given
    del env["CUDA_VISIBLE_DEVICES"]
    if given is None:
        return visible
    if any(index >= len(given) for index in visible):  # the host's numbers, written twice
        return given
    return [sorted(given)[index] for index in visible]


def not_by_number(setting: str) -> str:
    return f"{setting} does not name its cards by number, so the role takes them all. Choose with `gpus`."


def clients_port(published: dict[int, int], written: str, usual: tuple[int, ...], report: Report) -> int | None:
    own = int(written) if re.fullmatch(r"\d{1,5}", written) else 0
    inner = own or next((each for each in usual if each in published), 0)
    port = published.get(inner, own)
    if not port and len(published) == 1:
        (port,) = published.values()
    report.left_out += [f"the published port {other}" for other in published.values() if other != port]
    if written and not own:
        report.left_out.append("--port")
    return port if 0 < port < 65536 else None


def _environment(given: dict[str, str], launch: Launch, report: Report) -> dict[str, str]:
    keeps_its_binary = launch.keeps_program and not launch.image
    secret_values = arguments.secrets_in(launch.words)
    env = {}
    for name, value in given.items():
        if arguments.flag_of(name) or not re.fullmatch(VARIABLE_NAME, name):
            continue
        if is_secret(name, str(value)) or value in secret_values:
            report.warn(f"{name} {NO_KEYS}")
        elif OF_THAT_MACHINE.fullmatch(name) and not (name == "LD_LIBRARY_PATH" and keeps_its_binary):
            report.warn(f"{name} was left out, as it belongs to the machine that this came from.")
        elif missing := UNKNOWN.findall(value):
            report.missing += missing
        else:
            env[name] = str(value)
    return env
