"""Turns one launch into a role, and gives the role a name."""

import dataclasses
import posixpath
import re
from collections.abc import Mapping
from typing import Any

from llamarig.config.engines import Engine
from llamarig.importer import arguments, containers, llama_server, other_server, routers
from llamarig.importer.records import Build, Imported, Launch, Report, join_names

GGUF_ENDING = re.compile(r"(-\d{5}-of-\d{5})?\.gguf$|-gguf(?=:|$)", re.IGNORECASE)  # of a file, or of a repository
KEY_ORDER = ("engine", "runtime", "backend", "model", "drafter", "mmproj", "command", "gpus", "port", "args", "env")


def add(imported: Imported, launch: Launch, build: Build, engines: Mapping[str, Engine]) -> str:
    """Adds the launch's role and warnings to `imported`, and returns the role's name, or "" if there is no role."""
    report = Report(list(launch.notes), left_out=list(launch.left_out))
    if containers.is_vllm_or_sglang(launch) and not launch.image:
        imported.warnings.append(f"{launch.program} was left out: it runs here only from an image, with `docker run`.")
        return ""
    if containers.is_vllm_or_sglang(launch):
        role, names = other_server.to_role(launch, report)
    else:
        role, names = llama_server.to_role(launch, build, engines, report)
    if role:
        name = _store(imported, launch, role, names)
    elif len(launch.words) > 1 or any(map(arguments.flag_of, launch.env)) or launch.name:
        name = launch.name or "A command"
        report = Report(
            [_why_no_model(launch, report), *launch.notes], left_out=[] if launch.words else launch.left_out
        )
    else:  # the server is only mentioned
        return ""
    imported.warnings += [f"{name}: {line}" for line in report.lines()]
    return name if role else ""


def _store(imported: Imported, launch: Launch, role: dict[str, Any], names: list[str]) -> str:
    """Stores the role in `imported`, and returns the name chosen for it."""
    role = {key: role[key] for key in KEY_ORDER if key in role} | launch.load_keys
    alias = names[0] if names else ""
    stem = GGUF_ENDING.sub("", posixpath.basename(role.get("model", "model")))
    repository, _, quant = stem.partition(":")
    if repository.endswith(quant):
        stem = repository
    name = _free_name(launch.name or alias or stem, role, imported)
    imported.roles[name] = role
    imported.launches[name] = dataclasses.replace(launch, aliases=[*launch.aliases, *names])
    imported.aliases[name] = alias or launch.name
    return name


def _why_no_model(launch: Launch, report: Report) -> str:
    if routers.is_a_router(launch):
        return routers.why_it_has_no_role(launch)
    if "llama-swap" in launch.image:
        return "It runs llama-swap, whose models are in its configuration. Import that."
    if report.missing:
        names = join_names(report.missing)
        are_variables = all(name.isidentifier() for name in report.missing)
        remedy = "put lines NAME=VALUE before it" if are_variables else "write the value in its place"
        return f"It names no model, and was left out. The input gives no value for {names}; {remedy}."
    return "It names no model, and was left out."


def _free_name(preferred: str, role: dict[str, Any], imported: Imported) -> str:
    """Returns a valid role name that no different role has. A launch that is pasted twice keeps one name."""
    base = re.sub(r"[^a-z0-9._]+", "-", preferred.lower()).strip("-._")[:100] or "model"
    name = base
    count = 1
    while name in imported.roles and imported.roles[name] != role:
        count += 1
        name = f"{base}-{count}"
    return name
