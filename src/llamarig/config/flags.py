"""Parses llama-server's flags, and maps each of their names to one canonical name."""

import collections
import contextlib
import difflib
import functools
import json
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from llamarig.common.errors import InputError
from llamarig.config import yamlfile
from llamarig.config.tables import table

Value = bool | str | tuple[str, ...]
Args = dict[str, Value]

FlagKind = Literal["valued", "toggle", "switch", "negatable", "unknown"]

TRUE = ("true", "yes", "on", "1", "enabled")
FALSE = ("false", "no", "off", "0", "disabled")
MISSPELT = 0.85  # how alike an unknown flag and a known one must be to count as a typo
SCALE = r"[-+]?\d*\.?\d+"
LONG_WITHOUT_A_DASH = ("ui", "embedding", "rerank")  # all other names without a dash are short: -ngl, -fa


@dataclass(frozen=True)
class Flag:
    name: str
    kind: FlagKind
    long_aliases: tuple[str, ...] = ()  # its other long names
    negated: bool = False


class PossibleTypo(str):
    """The name of an unknown flag that is much like a known one. It is a typo, unless the engine has it."""

    where: str


@functools.cache
def known_flags() -> dict[str, Flag]:
    """Returns the known flags, by each of their names. A table line reads `name other-names / negations`."""
    data = table("flags")
    kinds: dict[FlagKind, list[str]] = {
        "valued": data["valued"] + data["plain"].split(),
        "toggle": data["toggles"],
        "switch": data["switches"],
        "negatable": data["negatable"],
    }
    by_name: dict[str, Flag] = {}
    for kind, lines in kinds.items():
        for line in lines:
            on, _, off = line.partition("/")
            name, *others = on.split()
            long = tuple(other for other in others if "-" in other or other in LONG_WITHOUT_A_DASH)
            by_name |= {alias: Flag(name, kind, long) for alias in on.split()}
            if kind in ("negatable", "toggle"):
                negations = [*off.split(), *(f"no-{alias}" for alias in on.split())]
                by_name |= {alias: Flag(name, kind, long, negated=True) for alias in negations}
    return by_name


def lookup(key: str) -> Flag:
    name = key.strip().lstrip("-").replace("_", "-")
    if name in known_flags():
        return known_flags()[name]
    if len(name) > 4 and name.lower() in known_flags():  # a short flag's case matters: -c is not -C
        return known_flags()[name.lower()]
    return Flag(name, "unknown")


def is_flag(word: str) -> bool:
    return bool(re.fullmatch(r"--?[A-Za-z][\w.-]*(=.*)?", word, re.DOTALL)) and word != "-inf"


def pairs(words: list[str]) -> Iterator[tuple[str, str | list[str] | None]]:
    """Yields each flag with its value, or with None if it is bare. A word of no flag comes with the key ''."""
    rest = collections.deque(words)
    while rest:
        word = rest.popleft()
        key, equals, attached = word.partition("=")
        flag = lookup(key)
        if not is_flag(word):
            yield "", word
        elif equals:
            yield key, attached
        elif flag.name in table("flags")["two_words"] and len(rest) > 1:
            yield key, [rest.popleft(), rest.popleft()]
        elif flag.name in table("flags")["scaled"] and len(rest) > 1 and re.fullmatch(SCALE, rest[1]):
            yield key, f"{rest.popleft()}:{rest.popleft()}"
        elif rest and _is_value_of(flag, rest[0]):
            yield key, rest.popleft()
        else:
            yield key, None


def _is_value_of(flag: Flag, word: str) -> bool:
    if flag.kind in ("switch", "negatable"):
        return _parse_bool(word) is not None
    return not is_flag(word)


def from_words(words: list[str]) -> dict[str, Any]:
    """Returns a command line's flags as a role would write them. Repeats add up where the server's do."""
    args: dict[str, Any] = {}
    for key, value in pairs(words):
        if not key:
            raise ValueError(f"{value!r} belongs to no flag")
        flag = lookup(key)
        if flag.kind == "unknown":
            name = key
        elif flag.negated:
            name = f"no-{flag.name}"
        else:
            name = flag.name
        if name in args and flag.name in (*table("flags")["repeated"], *table("flags")["cumulative"]):
            earlier = args[name] if isinstance(args[name], list) else [args[name]]
            args[name] = [*earlier, value]
        else:
            args[name] = True if value is None else value
    return args


def parse(written: Any) -> dict[str, Value | None]:
    """Parses flags from a mapping, a list of words or one string. The value None removes a role's flag."""
    place = yamlfile.where(written)
    if isinstance(written, list) and all(isinstance(item, str) for item in written):
        written = from_words(_split_items(written))
    elif isinstance(written, str):
        written = from_words(_split(written))
    if not isinstance(written, dict):
        raise ValueError("it must be a mapping of flags, or a command line")
    args: dict[str, Value | None] = {}
    for key, value in written.items():
        flag = lookup(key)
        where = yamlfile.where(key) or place
        name = _checked_name(key, flag, where)
        if flag.name in args:
            raise InputError(f"{where}: '{key}' sets {flag.name} a second time.", "Keep one of them.")
        args[name] = None if value is None else _value(flag, value, f"{where}: {key}")
    return args


def words(name: str, value: Value) -> list[str]:
    if value is True:
        return [f"--{name}"]
    if value is False:
        return [f"--no-{name}"] if lookup(name).kind == "negatable" else []
    if isinstance(value, str):
        return [f"--{name}", value]
    if name in table("flags")["two_words"]:
        return [f"--{name}", *value]
    return [word for item in value for word in (f"--{name}", item)]


def as_written(value: Value | None) -> Any:
    """Returns the value for a YAML file: a number unquoted, and JSON as a mapping, if that reads back the same."""
    if isinstance(value, tuple):
        return list(value)
    if not isinstance(value, str):
        return value
    with contextlib.suppress(ValueError, RecursionError):
        parsed = json.loads(value)
        # YAML reads 1e-05 as text.
        is_plain_number = type(parsed) in (int, float) and str(parsed) == value and "e" not in value
        if is_plain_number or isinstance(parsed, dict):
            return parsed
    return value


def number(args: Args, flag: str, default: int) -> int:
    text = str(args.get(flag, ""))
    return int(text) if re.fullmatch(r"-?\d{1,12}", text) else default


def closest(name: str, cutoff: float, among: Iterable[str] | None = None) -> str:
    matches = difflib.get_close_matches(name, list(among or known_flags()), n=1, cutoff=cutoff)
    return matches[0] if matches else ""


def _split(line: str) -> list[str]:
    """Splits a command line. Drops a line's continuing backslash, even where YAML has folded the line's end."""
    return shlex.split(re.sub(r"\\\s*\n|\\\s+(?=-)", " ", line))


def _split_items(items: list[str]) -> list[str]:
    """Splits each item that is a flag with its value, such as `-c 4096`. A value by itself stays one word."""
    arguments = []
    for item in items:
        if item.startswith("-"):
            arguments += _split(item)
        else:
            arguments.append(item)
    return arguments


def _parse_bool(text: str) -> bool | None:
    if text.lower() in TRUE:
        return True
    if text.lower() in FALSE:
        return False
    return None


def _checked_name(key: str, flag: Flag, where: str) -> str:
    if not re.fullmatch(r"[A-Za-z][\w.-]*", flag.name):
        raise InputError(f"{where}: '{key}' is not the name of a flag.", "Write `name: value`.")
    if flag.kind != "unknown" or key.startswith("-") or not closest(flag.name, MISSPELT):
        return flag.name
    name = PossibleTypo(flag.name)
    name.where = where
    return name


def _value(flag: Flag, value: Any, subject: str) -> Value:
    if isinstance(value, yamlfile.Encrypted):
        raise InputError(f"{subject} is encrypted, and a flag is no secret.", "Write it plainly, or use `env`.")
    if isinstance(value, dict):
        return json.dumps(yamlfile.plain(value), ensure_ascii=False, separators=(",", ":"), default=str)
    if isinstance(value, list):
        if not value or not all(isinstance(item, str) for item in value):
            raise InputError(f"{subject} must be a list of plain values.", "Quote it if it is JSON.")
        if flag.name in (*table("flags")["repeated"], *table("flags")["two_words"]):
            return tuple(map(str, value))
        separator = ";" if flag.name in table("flags")["semicolons"] else ","
        return separator.join(value)
    text = str(value)
    if "\0" in text:
        raise InputError(f"{subject} holds a NUL character.", "Remove it.")
    truth = _parse_bool(text)
    if truth is not None and flag.negated:
        truth = not truth
    if flag.kind == "toggle":
        if truth is None:  # such as auto
            return text.lower()
        return "on" if truth else "off"
    if flag.kind in ("switch", "negatable"):
        if truth is None:
            raise InputError(f"{subject} is a switch, and cannot be '{text}'.", "Write true or false.")
        return truth
    if value is True and flag.kind == "valued":
        raise InputError(f"{subject} needs a value.", "Add it.")
    # A fork's own flag is taken for a switch where it is given an unquoted true or false.
    is_boolean = isinstance(yamlfile.plain(value), bool) and text.lower() not in ("on", "off")
    return bool(truth) if is_boolean and flag.kind == "unknown" else text
