"""Splits a line into commands and words, as sh, Windows' shells or systemd would. Nothing is ever run."""

import re
from collections.abc import Mapping
from typing import Literal

from llamarig.common.errors import InputError
from llamarig.importer.found import has_unknown, unknown

Style = Literal["sh", "windows", "systemd"]
Variables = Mapping[str, list[str]]  # an array has several words

MAX_EXPANDED = 2**16
# Marks where an expansion splits the word that it stands in, as in `-m$ARGS"x"`. It never leaves this module.
_BREAK = "\x01"
HOMES = ("HOME", "USERPROFILE")

_SUBSTITUTION = r"\$\((?:[^()]|\([^()]*\))*\)"  # $(command)
_BRACED = r"\$\{(?:[^{}]|\{[^{}]*\})*\}"  # ${NAME:-default}
_BARE = r"\$(?:env:)?[A-Za-z_]\w*|\$[\d@*]"  # $NAME, $env:NAME, $1
_VARIABLE = f"{_SUBSTITUTION}|{_BRACED}|{_BARE}"
_CMD_VARIABLE = r"%[\w~]+%"
_DOUBLE_QUOTED = r'"(?:\\.|[^"\\])*"'
_WINDOWS_DOUBLE_QUOTED = r'"(?:\\"(?!\s|$)|`.|""|[^"])*"'  # "C:\models\" ends at its second quote
_REDIRECT = r"\d?>>?&\d|[\d&*]?>>?\s*[^\s;&|]+|<\s+\S+"
_ESCAPED = r"\\."
_TOKENS: dict[Style, list[str]] = {
    "sh": [r"\$?'[^']*'", _DOUBLE_QUOTED, _VARIABLE, r"`[^`]*`", _ESCAPED, _REDIRECT, "&&", r"\|\|"],
    "windows": [r"'(?:''|[^'])*'", _WINDOWS_DOUBLE_QUOTED, _VARIABLE, _CMD_VARIABLE, r"[`^].", _REDIRECT, "&&"],
    "systemd": [r"'(?:\\.|[^'\\])*'", _DOUBLE_QUOTED, r"\$\$", _VARIABLE, _ESCAPED],
}
# Two characters that stand for the second one.
_ESCAPES_IN_QUOTES: dict[Style, str] = {
    "sh": r'\\["\\$`]',
    "windows": r'\\"|`.|""',
    "systemd": r"""\\["'\\]|\$\$""",
}
_STARTS_A_REDIRECT = re.compile(r"[\d&*]?>.|<\s")
_REFERENCE = re.compile(
    r"(?:\$\{?(?:env[:.])?|%)"  # $, ${, $env:, ${env. or %
    r"(?P<name>[\w@*]+)(?:\[[@*]\])?"
    r"(?::?(?P<operator>[-=?])(?P<default>.*?))?"
    r"[}%]?",
    re.DOTALL,
)


def commands(line: str, variables: Variables, style: Style, used: set[str] | None = None) -> list[list[str]]:
    """`used` gains the names of the variables that were expanded."""
    expander = _Expander(variables, style, set() if used is None else used)
    is_shell = style != "systemd"
    found: list[list[str]] = [[]]
    word: str | None = None  # None between words, since '' is a word too
    for token in (*_tokens(line, style), " "):
        between_words = word is None
        if is_shell and between_words and token == "#":
            break
        ends_command = is_shell and _ends_command(token, style, between_words)
        is_redirect = is_shell and between_words and _STARTS_A_REDIRECT.match(token)
        if token.isspace() or ends_command or is_redirect:
            if word is not None:
                found[-1] += _split(word)
            if ends_command:
                found.append([])
            word = None
        else:
            word = (word or "") + expander.token(token)
            if len(word) > MAX_EXPANDED or len(found[-1]) > MAX_EXPANDED:
                raise InputError(
                    f"A command expands to over {MAX_EXPANDED} characters.", "Look for variables that nest."
                )
    return [command for command in found if command]


def unexpanded(line: str) -> list[str]:
    """Its words by their quotes alone. A $ stays a $."""
    return [word for command in commands(line.replace("$", "$$"), {}, "systemd") for word in command]


def interpolate(text: str) -> str:
    """As Compose does within one value, where no variable is set."""
    return _Expander({}, "systemd", set()).inside(text, r"\$\$").replace(_BREAK, " ")


def _tokens(line: str, style: Style) -> list[str]:
    return re.findall("|".join([*_TOKENS[style], r"\s+", "."]), line, re.DOTALL)


def _ends_command(token: str, style: Style, between_words: bool) -> bool:
    if token == ";":  # on Windows, it also separates the items of a value
        return style == "sh" or between_words
    return token in ("&&", "||", "&", "|")


def _split(word: str) -> list[str]:
    if _BREAK not in word:
        return [word]
    return [part for part in word.split(_BREAK) if part]


class _Expander:
    def __init__(self, variables: Variables, style: Style, used: set[str]) -> None:
        self._variables = variables
        self._style = style
        self._used = used

    def token(self, token: str) -> str:
        if len(token) == 1:
            return token
        quoted = token.lstrip("$")  # bash has $'...' too
        if quoted.startswith("'") and self._style != "systemd":
            return quoted[1:-1].replace("''", "'")
        if quoted.startswith(("'", '"')):
            return self.inside(token[1:-1], _ESCAPES_IN_QUOTES[self._style])
        escape_characters = "`^" if self._style == "windows" else "\\"
        if token == "$$" or (len(token) == 2 and token[0] in escape_characters):
            return token[1]
        if token[0] in "$%`":
            return self._unquoted_value(token)
        return token

    def inside(self, text: str, escapes: str) -> str:
        """Expands what stands between quotes."""

        def expanded(found: re.Match[str]) -> str:
            return found["escape"][1] if found["escape"] else self._value(found[0])

        pattern = f"(?P<escape>{escapes})|{_VARIABLE}"
        if self._style == "windows":
            pattern += f"|{_CMD_VARIABLE}"
        return re.sub(pattern, expanded, text)

    def _unquoted_value(self, token: str) -> str:
        """Split at its spaces, but for PowerShell's $NAME and systemd's ${NAME}."""
        value = self._value(token)
        is_powershell = self._style == "windows" and token[0] == "$"
        is_braced_in_unit = self._style == "systemd" and token[1] == "{"
        if is_powershell or is_braced_in_unit or has_unknown(value):
            return value
        return _BREAK.join(value.split()) or _BREAK  # an empty one makes no word

    def _value(self, token: str) -> str:
        reference = _REFERENCE.fullmatch(token)
        if not reference:
            return unknown(token)
        name = self._as_assigned(reference["name"])
        if name in self._variables:
            self._used.add(name)
            return _BREAK.join(self._variables[name])
        if reference["operator"] in ("-", "="):
            return self.inside(reference["default"].strip("\"'"), _ESCAPED)
        if name.upper() in HOMES:
            return "~"
        if name in ("@", "*"):  # the script's own arguments, of which there are none
            return _BREAK
        return unknown(name)

    def _as_assigned(self, name: str) -> str:
        """Windows ignores the case of a variable's name."""
        if name in self._variables or self._style != "windows":
            return name
        return next((each for each in self._variables if each.lower() == name.lower()), name)
