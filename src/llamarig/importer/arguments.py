"""Reads the flags of a launch from its command line and its environment."""

import json
import re
from collections.abc import Iterator
from typing import Any

from llamarig.common.errors import InputError
from llamarig.config import flags
from llamarig.config.tables import table
from llamarig.importer.records import UNKNOWN, Launch, Report, has_unknown

SECRET_FLAGS = ("api-key", "api-key-file", "hf-token")
PATH_FLAG = re.compile(r"model(-draft)?|mmproj|(?!log-|hf-|api-).*-file|(lora|control-vector)(-scaled)?")

Pair = tuple[str, str | list[str] | None]


def parse(launch: Launch, report: Report) -> flags.Args:
    """Returns the launch's flags. As in llama-server, the command line overrides the environment."""
    args = flags.Args()
    for key, value in (*pairs_in(launch.env), *_expand_presets(launch.words)):
        name = flags.lookup(key).name
        missing = _unknowns_in(key, value)
        if missing and name in SECRET_FLAGS:
            args[name] = ""  # it is reported as a secret later, so its value is not needed
        elif missing:
            report.missing += missing
        elif not key:
            report.warn(f"{str(value)[:60]!r} belongs to no flag, and was left out.")
        else:
            _add_flag(args, table("dialects")["long_names"].get(name, key), value, report)
    return args


def flag_of(variable: str) -> str:
    """Returns the flag that an environment variable stands for, or "" if there is none."""
    if not variable.startswith("LLAMA_ARG_"):
        return str(table("flags")["older_environment"].get(variable, ""))
    key = variable.removeprefix("LLAMA_ARG_")
    return str(table("flags")["environment"].get(key, key.lower().replace("_", "-")))


def pairs_in(env: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Yields a (flag, value) pair for each variable that stands for a flag and is not empty."""
    for name, value in env.items():
        if flag_of(name) and value:
            yield flag_of(name), value


def secrets_in(words: list[str]) -> set[str]:
    return {str(value) for key, value in flags.pairs(words) if value and flags.lookup(key).name in SECRET_FLAGS}


def for_role(args: flags.Args) -> dict[str, Any]:
    """Returns the flags as they are written under a role's `args`."""
    role_args = {}
    for name, value in args.items():
        kind = flags.lookup(name).kind
        if value is False and kind == "negatable":
            name, value = f"no-{name}", True
        # Without its dashes, a role would refuse it as a misspelling.
        near_miss = kind == "unknown" and flags.closest(name, flags.MISSPELT)
        role_args[f"--{name}" if near_miss else name] = flags.as_written(value)
    return role_args


def _expand_presets(words: list[str]) -> Iterator[Pair]:
    """Yields the flags with built-in presets expanded in place, so that later flags override them as in the server."""
    for key, value in flags.pairs(words):
        if preset := table("flags")["presets"].get(flags.lookup(key).name):
            yield from flags.pairs(preset.split())
        else:
            yield key, value


def _unknowns_in(key: str, value: str | list[str] | None) -> list[str]:
    """Returns the unknown values that make a flag unusable. A path is usable as long as its file name is known."""
    text = " ".join(value) if isinstance(value, list) else value or ""
    file_name = re.split(r"[/\\]", UNKNOWN.sub("\0", text))[-1]
    if PATH_FLAG.fullmatch(flags.lookup(key).name) and not has_unknown(key + file_name):
        return []
    return UNKNOWN.findall(f"{key} {text}")


def _add_flag(args: flags.Args, key: str, value: str | list[str] | None, report: Report) -> None:
    """Parses a flag into `args`, joining it with an earlier value if the flag accumulates. Warns of a bad value."""
    flag = flags.lookup(key)
    try:
        parsed = _parse_value(flag, key, value)
    except (InputError, ValueError):
        report.warn(f"{key} has no usable value, and was left out.")
        return
    earlier = args.get(flag.name)
    if earlier is not None and flag.name in (*table("flags")["cumulative"], *table("flags")["scaled"]):
        parsed = f"{earlier},{parsed}"
    elif flag.name in table("flags")["repeated"]:
        parsed = (*earlier, str(parsed)) if isinstance(earlier, tuple) else (str(parsed),)
    args[flag.name] = parsed


def _parse_value(flag: flags.Flag, key: str, value: str | list[str] | None) -> flags.Value:
    if value == "" and flag.name not in SECRET_FLAGS:
        raise ValueError("it is empty")
    if isinstance(value, str):
        if has_unknown(value):  # only the folder of a path can still be unknown here
            return value
        value = _without_powershell_escapes(value)
    if flag.kind == "unknown" and value in ("true", "false"):
        return value == "true"
    parsed = flags.parse({f"--{key.lstrip('-')}": True if value is None else value})[flag.name]
    assert parsed is not None
    return parsed


def _without_powershell_escapes(value: str) -> str:
    unescaped = value.replace('\\"', '"')
    is_escaped_json = value.startswith(("{", "[")) and not _is_json(value) and _is_json(unescaped)
    return unescaped if is_escaped_json else value


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
