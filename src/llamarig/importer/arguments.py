"""The flags of a launch, from its command line and its environment."""

import json
import re
from collections.abc import Iterator
from typing import Any

from llamarig.common.errors import InputError
from llamarig.config import flags
from llamarig.config.tables import table
from llamarig.importer.records import UNKNOWN, Launch, has_unknown
from llamarig.importer.report import Report

SECRET_FLAGS = ("api-key", "api-key-file", "hf-token")
NAMES_A_PATH = re.compile(r"model(-draft)?|mmproj|(?!log-|hf-|api-).*-file|(lora|control-vector)(-scaled)?")

Pair = tuple[str, str | list[str] | None]


def of(launch: Launch, report: Report) -> flags.Args:
    """The command line wins over the environment, as in the server."""
    args = flags.Args()
    for key, value in (*pairs_in(launch.env), *_with_presets_written_out(launch.words)):
        name = flags.lookup(key).name
        missing = _missing(key, value)
        if missing and name in SECRET_FLAGS:
            args[name] = ""  # to be reported as a secret, whose value nobody needs
        elif missing:
            report.missing += missing
        elif not key:
            report.warn(f"{str(value)[:60]!r} belongs to no flag, and was left out.")
        else:
            _take(args, table("dialects")["long_names"].get(name, key), value, report)
    return args


def flag_of(variable: str) -> str:
    """The flag that an environment variable stands for, if any."""
    if not variable.startswith("LLAMA_ARG_"):
        return str(table("flags")["older_environment"].get(variable, ""))
    key = variable.removeprefix("LLAMA_ARG_")
    return str(table("flags")["environment"].get(key, key.lower().replace("_", "-")))


def pairs_in(env: dict[str, str]) -> Iterator[tuple[str, str]]:
    for name, value in env.items():
        if flag_of(name) and value:
            yield flag_of(name), value


def secrets_in(words: list[str]) -> set[str]:
    return {str(value) for key, value in flags.pairs(words) if value and flags.lookup(key).name in SECRET_FLAGS}


def written(args: flags.Args) -> dict[str, Any]:
    """As a role has them."""
    found = {}
    for name, value in args.items():
        kind = flags.lookup(name).kind
        if value is False and kind == "negatable":
            name, value = f"no-{name}", True
        # Without its dashes, a role would refuse it as a misspelling.
        near_miss = kind == "unknown" and flags.closest(name, flags.MISSPELT)
        found[f"--{name}" if near_miss else name] = flags.as_written(value)
    return found


def _with_presets_written_out(words: list[str]) -> Iterator[Pair]:
    """In place, since the server too lets later flags change what a built-in preset has set."""
    for key, value in flags.pairs(words):
        if preset := table("flags")["presets"].get(flags.lookup(key).name):
            yield from flags.pairs(preset.split())
        else:
            yield key, value


def _missing(key: str, value: str | list[str] | None) -> list[str]:
    """A file is kept while its name is known, even if its folder is not."""
    text = " ".join(value) if isinstance(value, list) else value or ""
    file_name = re.split(r"[/\\]", UNKNOWN.sub("\0", text))[-1]
    if NAMES_A_PATH.fullmatch(flags.lookup(key).name) and not has_unknown(key + file_name):
        return []
    return UNKNOWN.findall(f"{key} {text}")


def _take(args: flags.Args, key: str, value: str | list[str] | None, report: Report) -> None:
    flag = flags.lookup(key)
    try:
        parsed = _parsed(flag, key, value)
    except (InputError, ValueError):
        report.warn(f"{key} has no usable value, and was left out.")
        return
    earlier = args.get(flag.name)
    if earlier is not None and flag.name in (*table("flags")["cumulative"], *table("flags")["scaled"]):
        parsed = f"{earlier},{parsed}"
    elif flag.name in table("flags")["repeated"]:
        parsed = (*earlier, str(parsed)) if isinstance(earlier, tuple) else (str(parsed),)
    args[flag.name] = parsed


def _parsed(flag: flags.Flag, key: str, value: str | list[str] | None) -> flags.Value:
    if value == "" and flag.name not in SECRET_FLAGS:
        raise ValueError("it is empty")
    if isinstance(value, str):
        if has_unknown(value):  # a path's folder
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
