"""A launch of llama-server, as a role."""

import dataclasses
import posixpath
from collections.abc import Mapping
from typing import Any

from llamarig.config import flags, merging, models
from llamarig.config.engines import Engine
from llamarig.config.tables import table
from llamarig.config.validation import listed
from llamarig.importer import arguments, engine, surroundings
from llamarig.importer.paths import Paths
from llamarig.importer.records import Build, Launch
from llamarig.importer.report import NO_KEYS, Report
from llamarig.protocol.foreign import USUAL_PORTS

SOURCES = {
    "model": ("model", "hf-repo", "model-url"),
    "drafter": ("model-draft", "hf-repo-draft"),
    "mmproj": ("mmproj", "mmproj-url"),
}
NOT_FOR_A_ROLE = merging.MANAGED_FLAGS | {
    "rpc": "Name the hosts under `rpc`.",
    "log-file": "Nothing would limit its size; `logs` shows the same lines, from a log that is rotated.",
}


def role(
    launch: Launch, build: Build, engines: Mapping[str, Engine], report: Report
) -> tuple[dict[str, Any], list[str]]:
    """With the names of its model, of which the first is to be the service's."""
    paths = Paths(launch, report)
    args = arguments.of(launch, report)
    sources = {part: source for part in SOURCES if (source := _pop_source(part, args, paths, report))}
    if "model" not in sources:
        return {}, []
    names = listed(str(args.pop("alias", "")))
    port = str(args.pop("port", ""))
    _drop_managed_flags(args, report)
    _report_unknown_flags(args, engines, report)
    _move_paths(args, paths)
    report.left_out += paths.unused_volumes()
    if engine.is_installed_llama(launch, build):
        launch = dataclasses.replace(launch, program=paths.on_host(launch.program), keeps_program=True)
    made = engine.infer(launch, args, build, engines, report.warnings) | sources
    if args:
        made["args"] = arguments.written(args)
    if "drafter" in made and "spec-type" not in args:
        report.warn("Current builds use a drafter only with a spec-type. Add `spec-type: draft-simple`.")
    return made | surroundings.keys(launch, port, USUAL_PORTS, report), names


def _pop_source(part: str, args: flags.Args, paths: Paths, report: Report) -> str:
    """Takes the flags that name this part out of `args`. A name on the Hub wins over a path."""
    path, *remote = [str(args.pop(flag, "")) for flag in SOURCES[part]]
    file = str(args.pop("hf-file", "")) if part == "model" else ""
    repository = remote[0].partition(":")[0]
    named = f"{repository}/{file}" if file and remote[0] else "".join(remote)
    if not named:
        return (paths.on_the_hub(path) or paths.on_host(path)) if path else ""
    try:
        models.parse(named)
    except ValueError:
        report.warn(f"Its {part} is not on the Hugging Face Hub. Download it to the host, and give its path.")
        return paths.on_host(posixpath.basename(named.partition("?")[0]))
    return named


def _drop_managed_flags(args: flags.Args, report: Report) -> None:
    for flag in [flag for flag in args if flag in NOT_FOR_A_ROLE]:
        value = args.pop(flag)
        if flag in arguments.SECRET_FLAGS:
            report.warn(f"--{flag} {NO_KEYS}")
        elif value != "0.0.0.0":  # which is where llamarig's services listen anyway
            report.warn(f"--{flag} was left out. {NOT_FOR_A_ROLE[flag]}")


def _report_unknown_flags(args: flags.Args, engines: Mapping[str, Engine], report: Report) -> None:
    of_forks = {feature for each in engines.values() for feature in each.features or {}}
    for flag in args:
        if flags.lookup(flag).kind == "unknown" and flag not in of_forks:
            report.warn(f"--{flag} is not a flag that llamarig knows; the engine will judge it.")


def _move_paths(args: flags.Args, paths: Paths) -> None:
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
        elif arguments.NAMES_A_PATH.fullmatch(flag) or flag in (*data["read_folders"], *data["written_paths"]):
            args[flag] = paths.on_host(value)
