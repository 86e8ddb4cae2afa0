"""Splits a line into commands and words, as sh, Windows' shells or systemd would. Nothing is ever run."""

import fnmatch
import re
from collections.abc import Iterator
from typing import Literal

from llamarig.common.errors import InputError
from llamarig.importer.records import has_unknown, unknown
from llamarig.importer.shell import outputs

Style = Literal["sh", "windows", "systemd"]
Variables = dict[str, list[str]]  # an array has several words

MAX_EXPANDED = 2**16
# Marks where an expansion splits the word that it stands in, as in `-m$ARGS"x"`. It never leaves this module.
_BREAK = "\x01"
# What is known though no script sets it.
GIVEN = {
    **dict.fromkeys(("HOME", "USERPROFILE"), "~"),
    **dict.fromkeys(("PWD", "CD", "PSSCRIPTROOT"), outputs.HERE),
    **dict.fromkeys(("0", "BASH_SOURCE"), f"{outputs.HERE}/script"),
    "~DP0": f"{outputs.HERE}\\",
}
ARRAY_START = re.compile(
    r"(?:(?:declare|local|readonly|export) (?:-\w+ )?)?\$?(?P<name>\w+)\s*(?P<appends>\+?)=\s*@?\("
)
CMD_VARIABLE = re.compile(r"%~dp0|%\*|%\w+%|%~?\d")


def _nested(opening: str, closing: str) -> str:
    """A pattern for brackets, four deep."""
    pattern = rf"\{opening}[^{opening}{closing}]*\{closing}"
    for _ in range(3):
        pattern = rf"\{opening}(?:[^{opening}{closing}]|{pattern})*\{closing}"
    return pattern


_SUBSTITUTION = r"\$" + _nested("(", ")")  # $(command)
_BRACED = r"\$" + _nested("{", "}")  # ${NAME:-default}
_BARE = r"\$(?:env:)?[A-Za-z_]\w*|\$[\d@*#]"  # $NAME, $env:NAME, $1
_VARIABLE = f"{_SUBSTITUTION}|{_BRACED}|{_BARE}"
_CMD_VARIABLE = CMD_VARIABLE.pattern
_WITH_ITS_OWN_QUOTES = f"{_SUBSTITUTION}|{_BRACED}"
_DOUBLE_QUOTED = r'"(?:\\.|[^"\\])*"'
_SH_DOUBLE_QUOTED = rf'"(?:\\.|{_WITH_ITS_OWN_QUOTES}|(?!{_WITH_ITS_OWN_QUOTES})[^"\\])*"'
_WINDOWS_DOUBLE_QUOTED = r'"(?:\\"(?!\s|$)|`.|""|[^"])*"'  # "C:\models\" ends at its second quote
_REDIRECT = r"\d?>>?&\d|[\d&*]?>>?\s*[^\s;&|)]+|<\s+\S+|</\S+"
_ESCAPED = r"\\."
_TOKENS: dict[Style, list[str]] = {
    "sh": [r"\$?'[^']*'", _SH_DOUBLE_QUOTED, _VARIABLE, r"`[^`]*`", _ESCAPED, _REDIRECT, "&&", r"\|\|", ";;"],
    "windows": [r"'(?:''|[^'])*'", _WINDOWS_DOUBLE_QUOTED, _VARIABLE, _CMD_VARIABLE, r"[`^].", _REDIRECT, "&&"],
    "systemd": [r"'(?:\\.|[^'\\])*'", _DOUBLE_QUOTED, r"\$\$", _VARIABLE, _ESCAPED],
}
# Two characters that stand for the second one.
_ESCAPES_IN_QUOTES: dict[Style, str] = {
    "sh": r'\\["\\$`]',
    "windows": r'\\"|`.|""',
    "systemd": r"""\\["'\\]|\$\$""",
}
_STARTS_A_REDIRECT = re.compile(r"[\d&*]?>.|<[\s/]")
_REFERENCE = re.compile(
    r"(?:env[:.])?(?P<counts>#(?=\w))?(?P<name>\w+|[@*#]|~dp0)(?:\[(?P<index>[@*]|\d)\])?"
    r"(?:(?P<operator>:?[-=?+]|##?|%%?)(?P<operand>.*))?",
    re.DOTALL,
)
_ASSIGNS = re.compile(r"\w+\+?=|(?:export|local|readonly|declare)$")
_MAX_TRIMMED = 1000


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
                is_assigned = style == "sh" and "=" in word and all(map(_ASSIGNS.match, [*found[-1], word]))
                found[-1] += [word.replace(_BREAK, " ").strip()] if is_assigned else _split(word)
            if ends_command:
                found.append([])
            word = None
        else:
            word = (word or "") + expander.token(token)
            if len(word) > MAX_EXPANDED or len(found[-1]) > MAX_EXPANDED:
                raise _too_long()
    return [command for command in found if command]


def first_command(line: str, style: Style) -> tuple[str, str, str]:
    """As it is written; then the separator after it, and the rest. A comment ends the line."""
    if style == "systemd":
        return line, "", ""
    at = 0
    open_brackets = 0
    is_array = bool(ARRAY_START.match(line))
    for token in _tokens(line, style):
        end = at + len(token)
        between_words = not line[at - 1 : at].strip()
        if token == "#" and between_words:
            break
        ends_a_subshell = token == ")" and not open_brackets and style == "sh"
        ends_a_word = between_words or not line[end : end + 1].strip() or line[end] in "$&"
        if ends_a_subshell or (_ends_command(token, style, ends_a_word) and not (is_array and open_brackets)):
            return line[:at].strip(), token, line[end:]
        open_brackets += {"(": 1, ")": -1}.get(token, 0)
        at = end
    return line[:at].strip(), "", ""


def bounded(value: list[str]) -> list[str]:
    if sum(len(word) + 1 for word in value) > MAX_EXPANDED:
        raise _too_long()
    return value


def _too_long() -> InputError:
    return InputError(f"A command expands to over {MAX_EXPANDED} characters.", "Look for variables that nest.")


def unexpanded(line: str) -> list[str]:
    """Its words by their quotes alone. A $ stays a $."""
    return [word for command in commands(line.replace("$", "$$"), {}, "systemd") for word in command]


def on_windows(line: str) -> list[str]:
    """Its words by their quotes alone, where a backslash is part of a path."""
    return [word.replace('"', "") for word in re.findall(r'(?:"[^"]*"|\0[^\0]*\0|\S)+', line)]


def interpolate(text: str, variables: Variables, used: set[str]) -> str:
    """As Compose does within one value."""
    expander = _Expander(variables, "systemd", used)
    return expander.inside(text, r"\$\$", variables=rf"{_BRACED}|\$[A-Za-z_]\w*").replace(_BREAK, " ")


def in_heredoc(text: str, variables: Variables) -> str:
    return _Expander(variables, "sh", set()).inside(text, r"\\[\\$`]").replace(_BREAK, " ")


def _tokens(line: str, style: Style) -> Iterator[str]:
    return (found[0] for found in re.finditer("|".join([*_TOKENS[style], r"\s+", "."]), line, re.DOTALL))


def _ends_command(token: str, style: Style, between_words: bool) -> bool:
    if token == ";":  # on Windows, it also separates the items of a value
        return style == "sh" or between_words
    return token in ("&&", "||", "&", "|", ";;")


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

    def inside(self, text: str, escapes: str, variables: str = _VARIABLE) -> str:
        """Expands what stands between quotes."""
        room = MAX_EXPANDED

        def expanded(found: re.Match[str]) -> str:
            nonlocal room
            value = found["escape"][1] if found["escape"] else self._value(found[0])
            room -= len(value)
            if room < 0:
                raise _too_long()
            return value

        pattern = f"(?P<escape>{escapes})|{variables}"
        if self._style == "windows":
            pattern += f"|{_CMD_VARIABLE}"
        return re.sub(pattern, expanded, text)

    def _unquoted_value(self, token: str) -> str:
        """Split at its spaces, but for PowerShell's $NAME and systemd's ${NAME}."""
        value = self._value(token)
        is_powershell = self._style == "windows" and token[0] == "$"
        is_braced_in_unit = self._style == "systemd" and token[1] == "{"
        if is_powershell or is_braced_in_unit:
            return value
        return _BREAK.join(re.findall(r"(?:\0[^\0]*\0|\S)+", value)) or _BREAK  # an empty one makes no word

    def _value(self, token: str) -> str:
        if token.startswith(("$(", "`")):
            output = self._output(token)
            return unknown(token.replace("\0", "")) if output is None else output
        inner = token[2:-1] if token.startswith("${") else re.sub(r"^~(?=\d)|%$", "", token[1:])
        reference = _REFERENCE.fullmatch(inner)
        if not reference:
            return unknown(token.replace("\0", ""))
        name = self._as_assigned(reference["name"])
        items = self._items(name, reference["index"])
        if reference["counts"]:
            return str(len(items or []) if reference["index"] else len("".join(items or [])))
        value = None if items is None else _BREAK.join(items)
        if reference["operator"]:
            value = self._operated_on(name, value, reference["operator"], reference["operand"])
        if value is None:
            return unknown(name)
        return _BREAK if items == [] and not value else value  # an empty array makes no word

    def _items(self, name: str, index: str | None) -> list[str] | None:
        if name in ("@", "*"):
            return self._variables.get("@", [])
        if name == "#":
            return [str(len(self._variables.get("@", [])))]
        if name not in self._variables:
            return [GIVEN[name.upper()]] if name.upper() in GIVEN else None
        self._used.add(name)
        items = self._variables[name]
        return items[int(index) : int(index) + 1] if index and index.isdecimal() else items

    def _operated_on(self, name: str, value: str | None, operator: str, operand: str) -> str | None:
        is_set = bool(value) or (value is not None and not operator.startswith(":"))
        if operator.endswith("+"):
            other = commands(operand, self._variables, self._style, self._used) if is_set else []
            return _BREAK.join(word for command in other for word in command) or _BREAK
        if operator[-1] in "-=" and not is_set:
            value = self.inside(re.sub(r"""^(["'])(.*)\1$""", r"\2", operand), _ESCAPED)
            if operator.endswith("="):
                self._variables[name] = [value]
        elif operator[0] in "#%" and value is not None:
            return _trimmed(value, operator, self.inside(operand, _ESCAPED))
        return value

    def _output(self, token: str) -> str | None:
        if token.startswith("$(("):
            with_signs = re.sub(r"(?<![\w${])[A-Za-z_]\w*", r"$\g<0>", token[3:-2])
            return outputs.of_sum(self.inside(with_signs, _ESCAPED))
        text = token[1:-1] if token.startswith("`") else token[2:-1]
        return outputs.of(commands(text, self._variables, "sh", self._used))

    def _as_assigned(self, name: str) -> str:
        """Windows ignores the case of a variable's name."""
        if name in self._variables or self._style != "windows":
            return name
        return next((each for each in self._variables if each.lower() == name.lower()), name)


def _trimmed(value: str, operator: str, pattern: str) -> str | None:
    """Without the shortest or longest start (#, ##) or end (%, %%) that matches."""
    if len(value) > _MAX_TRIMMED or has_unknown(value + pattern):
        return None
    cuts = range(len(value) + 1)
    for at in cuts if operator in ("#", "%%") else reversed(cuts):
        removed, kept = (value[:at], value[at:]) if operator[0] == "#" else (value[at:], value[:at])
        if fnmatch.fnmatchcase(removed, pattern):
            return kept
    return value
