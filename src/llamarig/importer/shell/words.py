"""Splits a line into commands and words, as sh, Windows' shells or systemd would. Nothing is ever run."""

import fnmatch
import re
from collections.abc import Iterator
from typing import Literal

from llamarig.common.errors import InputError
from llamarig.importer.records import has_unknown, unknown
from llamarig.importer.shell import substitutions

Style = Literal["sh", "windows", "systemd"]
Variables = dict[str, list[str]]  # an array has several words

MAX_EXPANDED = 2**16
# Marks where an expansion splits the word that it stands in, as in `-m$ARGS"x"`. It never leaves this module.
_BREAK = "\x01"
# These variables have a value though no script sets them.
BUILTIN_VARIABLES = {
    **dict.fromkeys(("HOME", "USERPROFILE"), "~"),
    **dict.fromkeys(("PWD", "CD", "PSSCRIPTROOT"), substitutions.SCRIPT_FOLDER),
    **dict.fromkeys(("0", "BASH_SOURCE"), f"{substitutions.SCRIPT_FOLDER}/script"),
    "~DP0": f"{substitutions.SCRIPT_FOLDER}\\",
}
ARRAY_START = re.compile(
    r"(?:(?:declare|local|readonly|export) (?:-\w+ )?)?\$?(?P<name>\w+)\s*(?P<appends>\+?)=\s*@?\("
)
CMD_VARIABLE = r"%~dp0|%\*|%\w+%|%~?\d"


def _nested_brackets(opening: str, closing: str) -> str:
    """Returns a regular expression for brackets that nest up to four deep."""
    pattern = rf"\{opening}[^{opening}{closing}]*\{closing}"
    for _ in range(3):
        pattern = rf"\{opening}(?:[^{opening}{closing}]|{pattern})*\{closing}"
    return pattern


_SUBSTITUTION = r"\$" + _nested_brackets("(", ")")  # $(command)
_BRACED = r"\$" + _nested_brackets("{", "}")  # ${NAME:-default}
_BARE = r"\$(?:env:)?[A-Za-z_]\w*|\$[\d@*#]"  # $NAME, $env:NAME, $1
_VARIABLE = f"{_SUBSTITUTION}|{_BRACED}|{_BARE}"
_MAY_NEST_QUOTES = f"{_SUBSTITUTION}|{_BRACED}"
_DOUBLE_QUOTED = r'"(?:\\.|[^"\\])*"'
_SH_DOUBLE_QUOTED = rf'"(?:\\.|{_MAY_NEST_QUOTES}|(?!{_MAY_NEST_QUOTES})[^"\\])*"'
_WINDOWS_DOUBLE_QUOTED = r'"(?:\\"(?!\s|$)|`.|""|[^"])*"'  # "C:\models\" ends at its second quote
_REDIRECT = r"\d?>>?&\d|[\d&*]?>>?\s*[^\s;&|)]+|<\s+\S+|</\S+"
_ESCAPED = r"\\."
_TOKENS: dict[Style, list[str]] = {
    "sh": [r"\$?'[^']*'", _SH_DOUBLE_QUOTED, _VARIABLE, r"`[^`]*`", _ESCAPED, _REDIRECT, "&&", r"\|\|", ";;"],
    "windows": [r"'(?:''|[^'])*'", _WINDOWS_DOUBLE_QUOTED, _VARIABLE, CMD_VARIABLE, r"[`^].", _REDIRECT, "&&"],
    "systemd": [r"'(?:\\.|[^'\\])*'", _DOUBLE_QUOTED, r"\$\$", _VARIABLE, _ESCAPED],
}
# Each of these escapes is two characters long, and stands for its second character.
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
    """Splits a line into commands of expanded words, and adds the names of the expanded variables to `used`."""
    expander = _Expander(variables, style, set() if used is None else used)
    is_shell = style != "systemd"
    result: list[list[str]] = [[]]
    word: str | None = None  # None between words, since '' is a word too
    for token in (*_tokens(line, style), " "):
        between_words = word is None
        if is_shell and between_words and token == "#":
            break
        ends_command = is_shell and _ends_command(token, style, between_words)
        is_redirect = is_shell and between_words and _STARTS_A_REDIRECT.match(token)
        if token.isspace() or ends_command or is_redirect:
            if word is not None:
                is_assigned = style == "sh" and "=" in word and all(map(_ASSIGNS.match, [*result[-1], word]))
                result[-1] += [word.replace(_BREAK, " ").strip()] if is_assigned else _split(word)
            if ends_command:
                result.append([])
            word = None
        else:
            word = (word or "") + expander.token(token)
            if len(word) > MAX_EXPANDED or len(result[-1]) > MAX_EXPANDED:
                raise _too_long()
    return [command for command in result if command]


def first_command(line: str, style: Style) -> tuple[str, str, str]:
    """Returns the first command unexpanded, the separator after it, and the rest. A comment ends the line."""
    if style == "systemd":
        return line, "", ""
    start = 0
    open_brackets = 0
    is_array = bool(ARRAY_START.match(line))
    for token in _tokens(line, style):
        end = start + len(token)
        between_words = not line[start - 1 : start].strip()
        if token == "#" and between_words:
            break
        ends_a_subshell = token == ")" and not open_brackets and style == "sh"
        ends_a_word = between_words or not line[end : end + 1].strip() or line[end] in "$&"
        if ends_a_subshell or (_ends_command(token, style, ends_a_word) and not (is_array and open_brackets)):
            return line[:start].strip(), token, line[end:]
        open_brackets += {"(": 1, ")": -1}.get(token, 0)
        start = end
    return line[:start].strip(), "", ""


def check_length(value: list[str]) -> list[str]:
    """Returns the value unchanged, or raises InputError if it is longer than MAX_EXPANDED."""
    if sum(len(word) + 1 for word in value) > MAX_EXPANDED:
        raise _too_long()
    return value


def _too_long() -> InputError:
    return InputError(f"A command expands to over {MAX_EXPANDED} characters.", "Look for variables that nest.")


def split_unexpanded(line: str) -> list[str]:
    """Splits a line into words by its quotes alone, without expanding variables."""
    return [word for command in commands(line.replace("$", "$$"), {}, "systemd") for word in command]


def split_windows(line: str) -> list[str]:
    """Splits a line into words by its quotes alone, treating a backslash as part of a path."""
    return [word.replace('"', "") for word in re.findall(r'(?:"[^"]*"|\0[^\0]*\0|\S)+', line)]


def interpolate(text: str, variables: Variables, used: set[str]) -> str:
    """Expands the variables in one value, as Compose does."""
    expander = _Expander(variables, "systemd", used)
    return expander.expand(text, r"\$\$", variables=rf"{_BRACED}|\$[A-Za-z_]\w*").replace(_BREAK, " ")


def expand_heredoc(text: str, variables: Variables) -> str:
    return _Expander(variables, "sh", set()).expand(text, r"\\[\\$`]").replace(_BREAK, " ")


def _tokens(line: str, style: Style) -> Iterator[str]:
    return (match[0] for match in re.finditer("|".join([*_TOKENS[style], r"\s+", "."]), line, re.DOTALL))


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
            return self.expand(token[1:-1], _ESCAPES_IN_QUOTES[self._style])
        escape_characters = "`^" if self._style == "windows" else "\\"
        if token == "$$" or (len(token) == 2 and token[0] in escape_characters):
            return token[1]
        if token[0] in "$%`":
            return self._unquoted_value(token)
        return token

    def expand(self, text: str, escapes: str, variables: str = _VARIABLE) -> str:
        """Expands the variables and escapes in text that is not split into words, such as that between quotes."""
        remaining = MAX_EXPANDED

        def expanded(match: re.Match[str]) -> str:
            nonlocal remaining
            value = match["escape"][1] if match["escape"] else self._value(match[0])
            remaining -= len(value)
            if remaining < 0:
                raise _too_long()
            return value

        pattern = f"(?P<escape>{escapes})|{variables}"
        if self._style == "windows":
            pattern += f"|{CMD_VARIABLE}"
        return re.sub(pattern, expanded, text)

    def _unquoted_value(self, token: str) -> str:
        """Returns a variable's value, marked to split at spaces unless it is PowerShell's $X or systemd's ${X}."""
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
        name = self._stored_name(reference["name"])
        items = self._items(name, reference["index"])
        if reference["counts"]:
            return str(len(items or []) if reference["index"] else len("".join(items or [])))
        value = None if items is None else _BREAK.join(items)
        if reference["operator"]:
            value = self._apply_operator(name, value, reference["operator"], reference["operand"])
        if value is None:
            return unknown(name)
        return _BREAK if items == [] and not value else value  # an empty array makes no word

    def _items(self, name: str, index: str | None) -> list[str] | None:
        if name in ("@", "*"):
            return self._variables.get("@", [])
        if name == "#":
            return [str(len(self._variables.get("@", [])))]
        if name not in self._variables:
            return [BUILTIN_VARIABLES[name.upper()]] if name.upper() in BUILTIN_VARIABLES else None
        self._used.add(name)
        items = self._variables[name]
        return items[int(index) : int(index) + 1] if index and index.isdecimal() else items

    def _apply_operator(self, name: str, value: str | None, operator: str, operand: str) -> str | None:
        is_set = bool(value) or (value is not None and not operator.startswith(":"))
        if operator.endswith("+"):
            other = commands(operand, self._variables, self._style, self._used) if is_set else []
            return _BREAK.join(word for command in other for word in command) or _BREAK
        if operator[-1] in "-=" and not is_set:
            value = self.expand(re.sub(r"""^(["'])(.*)\1$""", r"\2", operand), _ESCAPED)
            if operator.endswith("="):
                self._variables[name] = [value]
        elif operator[0] in "#%" and value is not None:
            return _trimmed(value, operator, self.expand(operand, _ESCAPED))
        return value

    def _output(self, token: str) -> str | None:
        if token.startswith("$(("):
            with_dollars = re.sub(r"(?<![\w${])[A-Za-z_]\w*", r"$\g<0>", token[3:-2])
            return substitutions.evaluate_arithmetic(self.expand(with_dollars, _ESCAPED))
        text = token[1:-1] if token.startswith("`") else token[2:-1]
        return substitutions.predict(commands(text, self._variables, "sh", self._used))

    def _stored_name(self, name: str) -> str:
        """Returns the name under which a variable was set, since Windows ignores the case of names."""
        if name in self._variables or self._style != "windows":
            return name
        return next((stored for stored in self._variables if stored.lower() == name.lower()), name)


def _trimmed(value: str, operator: str, pattern: str) -> str | None:
    """Removes the shortest or longest prefix (#, ##) or suffix (%, %%) that matches. Returns None if unknown."""
    if len(value) > _MAX_TRIMMED or has_unknown(value + pattern):
        return None
    cuts = range(len(value) + 1)
    for cut in cuts if operator in ("#", "%%") else reversed(cuts):
        removed, rest = (value[:cut], value[cut:]) if operator[0] == "#" else (value[cut:], value[:cut])
        if fnmatch.fnmatchcase(removed, pattern):
            return rest
    return value
