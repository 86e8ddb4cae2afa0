"""Splits a line into commands and words, as sh, Windows' shells or systemd would. Nothing is ever run."""

import re
from collections.abc import Mapping
from typing import Literal

from llamarig.common.errors import InputError
from llamarig.importer.found import unknown

Style = Literal["sh", "windows", "systemd"]
Variables = Mapping[str, list[str]]  # an array has several words

MAX_EXPANDED = 1 << 16
BREAK = "\x01"  # between the words of one expansion
HOMES = ("HOME", "USERPROFILE")

_VARIABLE = r"\$\((?:[^()]|\([^()]*\))*\)|\$\{(?:[^{}]|\{[^{}]*\})*\}|\$(?:env:)?[A-Za-z_]\w*|\$[\d@*]"
_DOUBLE = r'"(?:\\.|[^"\\])*"'
_REDIRECT = r"\d?>>?&\d|[\d&*]?>>?\s*[^\s;&|]+|<\s+\S+"
_TOKENS = {
    "sh": rf"""\$?'[^']*'|{_DOUBLE}|{_VARIABLE}|`[^`]*`|\\.|{_REDIRECT}|&&|\|\||\s+|.""",
    "windows": rf"""'(?:''|[^'])*'|"(?:\\"(?!\s|$)|`.|""|[^"])*"|{_VARIABLE}|%[\w~]+%|[`^].|{_REDIRECT}|&&|\s+|.""",
    "systemd": rf"""'(?:\\.|[^'\\])*'|{_DOUBLE}|\$\$|{_VARIABLE}|\\.|\s+|.""",
}


def commands(line: str, variables: Variables, style: Style, used: set[str] | None = None) -> list[list[str]]:
    """`used` gains the names of the variables that were expanded."""
    expander = _Expander(variables, style, set() if used is None else used)
    found: list[list[str]] = [[]]
    word: str | None = None
    for token in (*re.findall(_TOKENS[style], line, re.DOTALL), " "):
        special = style != "systemd"
        ends_command = special and (
            token in ("&&", "||", "&", "|") or (token == ";" and (style == "sh" or word is None))
        )
        if special and token == "#" and word is None:
            break
        if token.isspace() or ends_command or (special and word is None and re.match(r"[\d&*]?>.|<\s", token)):
            found[-1] += [] if word is None else [word] if BREAK not in word else list(filter(None, word.split(BREAK)))
            found += [[]] if ends_command else []
            word = None
        else:
            word = (word or "") + expander.token(token)
            if len(word) > MAX_EXPANDED or len(found[-1]) > MAX_EXPANDED:
                raise InputError(
                    f"A command expands to over {MAX_EXPANDED} characters.", "Look for variables that nest."
                )
    return [command for command in found if command]


def interpolate(text: str, variables: Variables) -> str:
    """As Compose does, within one value."""
    return _Expander(variables, "systemd", set()).inside(text, r"\$\$").replace(BREAK, " ")


class _Expander:
    def __init__(self, variables: Variables, style: Style, used: set[str]) -> None:
        self._variables, self._style, self._used = variables, style, used

    def token(self, token: str) -> str:
        style, quote = self._style, token.lstrip("$")[:1] if len(token) > 1 else ""
        if quote == "'" and style != "systemd":
            return token.lstrip("$")[1:-1].replace("''", "'")
        if quote in ("'", '"'):
            escapes = {"sh": r'\\["\\$`]', "windows": r'\\"|`.|""', "systemd": r"""\\["'\\]|\$\$"""}[style]
            return self.inside(token[1:-1], escapes)
        if len(token) == 2 and (token[0] in ("`^" if style == "windows" else "\\") or token == "$$"):
            return token[1]
        if len(token) > 1 and token[0] in "$%`":
            value = self._value(token)
            whole = (
                (style == "windows" and token[0] == "$") or (style == "systemd" and token[1] == "{") or "\0" in value
            )
            return value if whole else BREAK.join(value.split()) or BREAK
        return token

    def inside(self, text: str, escapes: str) -> str:
        pattern = rf"({escapes})|{_VARIABLE}" + r"|%[\w~]+%" * (self._style == "windows")
        return re.sub(pattern, lambda found: found[1][1] if found[1] else self._value(found[0]), text)

    def _value(self, token: str) -> str:
        parts = re.fullmatch(r"(?:\$\{?(?:env[:.])?|%)([\w@*]+)(?:\[[@*]\])?(?::?([-=?])(.*?))?[}%]?", token, re.DOTALL)
        if not parts:
            return unknown(token)
        name = parts[1]
        known = (
            name
            if name in self._variables or self._style != "windows"
            else next((each for each in self._variables if each.lower() == name.lower()), name)
        )
        if known in self._variables:
            self._used.add(known)
            return BREAK.join(self._variables[known])
        if parts[2] in ("-", "="):
            return self.inside(parts[3].strip("\"'"), r"\\.")
        return "~" if name.upper() in HOMES else BREAK if name in "@*" else unknown(name)
