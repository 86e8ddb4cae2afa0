"""Parses Ansible's INI inventory into the structure of its YAML inventory."""

import ast
import re
import shlex
import warnings
from typing import Any

from llamarig.common.errors import InputError
from llamarig.config import yamlfile

_SECTION = re.compile(r"\[([^:\]\s]+)(?::(hosts|vars|children))?\]\s*(?:#.*)?")


def parse(text: str, name: str) -> list[tuple[str, dict[str, Any]]]:
    """Returns a (group, content) pair for each line, in order, since a later line overrides an earlier one."""
    entries: list[tuple[str, dict[str, Any]]] = []
    group, kind = "ungrouped", "hosts"
    for number, line in enumerate(map(str.strip, text.split("\n")), start=1):
        where = f"{name}:{number}"
        if not line or line.startswith(("#", ";")):
            continue
        if section := _SECTION.fullmatch(line):
            group, kind = yamlfile.text_at(section[1], where), section[2] or "hosts"
            entries.append((group, {}))
        elif line.startswith("[") and line.endswith("]"):
            raise InputError(f"{where}: this is no section.", "Write [GROUP], [GROUP:vars] or [GROUP:children].")
        elif kind == "vars":
            if yamlfile.is_rig_key(line) and re.fullmatch(r"[^\"']*\s[#;].*", line):
                raise InputError(f"{where}: under [{group}:vars], a comment is part of the value.", "Move it above.")
            entries.append((group, {kind: _variables([line], where)}))
        else:
            member, *assignments = _words(line, where)
            body = _variables(assignments, where) if kind == "hosts" else None
            entries.append((group, {kind: {yamlfile.text_at(member, where): body}}))
    return entries


def with_host(text: str, name: str, variables: dict[str, str]) -> str:
    """Returns the text with a line for the host before the first section, so that the host joins no group."""
    line = shlex.join([name, *(f"{key}={value}" for key, value in variables.items())])
    lines = text.splitlines()
    index = next((number for number, row in enumerate(lines) if _SECTION.fullmatch(row.strip())), len(lines))
    if index < len(lines):  # the comments above a section belong to it
        while index and lines[index - 1].startswith(("#", ";")):
            index -= 1
        line += "\n"
    return "\n".join([*lines[:index], line, *lines[index:], ""])


def _words(line: str, where: str) -> list[str]:
    try:
        words = shlex.split(line, comments=True)
    except ValueError:
        raise InputError(f"{where}: a quote is not closed.", "Close it.") from None
    if words[0] == "---" or words[0].endswith(":"):
        raise InputError(f"{where}: this is YAML, in a file that is read as INI.", "End the file's name with .yml.")
    return words


def _variables(assignments: list[str], where: str) -> dict[str, Any]:
    variables: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"{where}: a variable has no `=`.", "Write name=value, and quote a value with spaces.")
        variables[yamlfile.text_at(key.strip(), where)] = _value(value.strip(), where)
    return variables


def _value(text: str, where: str) -> Any:
    """Parses a value as a Python literal if possible, and else as text, as Ansible does."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            value = ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, RecursionError):
        value = text
    if isinstance(value, float):  # keep the text as typed, so that the ref 0.10 does not become 0.1
        return yamlfile.text_at(text, where, "float")
    return yamlfile.tree_at(value, where)
