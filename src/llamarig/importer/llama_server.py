"""Turns a launch of llama-server into a role."""

import dataclasses
import posixpath
from collections.abc import Mapping
from typing import Any

from llamarig.config import flags, merging, models
from llamarig.config.engines import Engine
from llamarig.config.tables import table
from llamarig.config.validation import split_commas
from llamarig.importer import arguments, common_keys, engine
from llamarig.importer.paths import Paths
from llamarig.importer.records import SECRET_LEFT_OUT, Build, Launch, Report
from llamarig.protocol.foreign import USUAL_PORTS

SOURCE_FLAGS = {
    "model": ("model", "hf-repo", "model-url"),
    "drafter": ("model-draft", "hf-repo-draft"),
    "mmproj": ("mmproj", "mmproj-url"),
}
DROPPED_FLAGS = merging.MANAGED_FLAGS | {
    "rpc": "Name the hosts under `rpc`.",
    "log-file": "Nothing would limit its size; `logs` shows the same lines, from a log that is rotated.",
}


def to_role(
    launch: Launch, build: Build, engines: Mapping[str, Engine], report: Report
) -> tuple[dict[str, Any], list[str]]:
    """Returns the role and its model's names, the first of which names the service. Without a model, both are empty."""
    paths = Paths(launch, report)
    args = arguments.parse(launch, report)
    sources = {part: source for part in SOURCE_FLAGS if (source := _pop_source(part, args, paths, report))}
    if "model" not in sources:
        return {}, []
    names = split_commas(str(args.pop("alias", "")))
    port = str(args.pop("port", ""))
    _drop_managed_flags(args, report)
    _report_unknown_flags(args, engines, report)
    _map_paths_to_host(args, paths)
    report.left_out += paths.unused_volumes()
    if engine.is_installed_llama(launch, build):
        launch = dataclasses.replace(launch, program=paths.on_host(launch.program), keeps_program=True)
    keys = engine.infer(launch, args, build, engines, report.warnings) | sources
    if args:
        keys["args"] = arguments.for_role(args)
    if "drafter" in keys and "spec-type" not in args:
        report.warn("Current builds use a drafter only with a spec-type. Add `spec-type: draft-simple`.")
    return keys | common_keys.for_launch(launch, port, USUAL_PORTS, report), names


def _pop_source(part: str, args: flags.Args, paths: Paths, report: Report) -> str:
    """Pops the flags of a model, drafter or projector from `args`, and returns its source. The Hub wins over a path."""
    path, *remote = [str(args.pop(flag, "")) for flag in SOURCE_FLAGS[part]]
    file = str(args.pop("hf-file", "")) if part == "model" else ""
    repository = remote[0].partition(":")[0]
    reference = f"{repository}/{file}" if file and remote[0] else "".join(remote)
    if not reference:
        return (paths.hub_reference(path) or paths.on_host(path)) if path else ""
    try:
        models.parse(reference)
    except ValueError:
        report.warn(f"Its {part} is not on the Hugging Face Hub. Download it to the host, and give its path.")
        return paths.on_host(posixpath.basename(reference.partition("?")[0]))
    return reference


def _drop_managed_flags(args: flags.Args, report: Report) -> None:
    for flag in [flag for flag in args if flag in DROPPED_FLAGS]:
        value = args.pop(flag)
        if flag in arguments.SECRET_FLAGS:
            report.warn(f"--{flag} {SECRET_LEFT_OUT}")
        elif value != "0.0.0.0":  # llamarig's services listen there anyway
            report.warn(f"--{flag} was left out. {DROPPED_FLAGS[flag]}")


def _report_unknown_flags(args: flags.Args, engines: Mapping[str, Engine], report: Report) -> None:
    fork_flags = {feature for fork in engines.values() for feature in fork.features or {}}
    for flag in args:
        if flags.lookup(flag).kind == "unknown" and flag not in fork_flags:
            report.warn(f"--{flag} is not a flag that llamarig knows; the engine will judge it.")


def _map_paths_to_host(args: flags.Args, paths: Paths) -> None:
    data = table("flags")
    for flag, value in args.items():
        if not isinstance(value, str):
            continue
        if flag in data["scaled"]:
            scaled = [item.rpartition(":") for item in value.split(",")]
            args[flag] = ",".join(
                f"{paths.on_host(file)}:{scale}" if file else paths.on_host(scale) for file, _, scale in scaled
            )
        elif flag in ("lora", "control-vector"):
            args[flag] = ",".join(map(paths.on_host, value.split(",")))
        elif arguments.PATH_FLAG.fullmatch(flag) or flag in (*data["read_folders"], *data["written_paths"]):
            args[flag] = paths.on_host(value)
