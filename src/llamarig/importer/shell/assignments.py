"""Interprets the variable assignments of sh, PowerShell and cmd."""

import posixpath
import re

from llamarig.importer.records import unknown
from llamarig.importer.shell import powershell, words
from llamarig.importer.shell.state import State
from llamarig.importer.shell.words import Style

ASSIGNMENT = re.compile(r"(?P<name>[A-Za-z_]\w*)(?P<appends>\+?)=(?P<value>.*)", re.DOTALL)
ARRAY = re.compile(words.ARRAY_START.pattern + r"(?P<items>.*)\)\s*$", re.DOTALL)
POWERSHELL_ASSIGNMENT = re.compile(
    r"\$(?P<exports>env:)?(?P<name>\w+)\s*(?P<appends>\+?)=\s*(?P<value>.*)", re.DOTALL | re.IGNORECASE
)
CMD_ASSIGNMENT = re.compile(r'@?set\s+(?P<quote>"?)(?P<name>\w+)=(?P<value>.*?)(?P=quote)\s*$', re.IGNORECASE)
DECLARATION_BUILTINS = ("export", "declare", "local", "readonly", "typeset")


def apply_text(text: str, style: Style, state: State) -> bool:
    """Applies an assignment that cannot be split into words first: an array, or a variable of PowerShell or cmd.

    Returns whether the text was one.
    """
    if assigned := POWERSHELL_ASSIGNMENT.match(text):
        value = powershell.value(assigned["value"], lambda part: state.words(part, "windows"))
        _set(assigned, [unknown(f"${assigned['name']}")] if value is None else value, state)
        if assigned["exports"]:
            state.exported.add(assigned["name"])
    elif array := ARRAY.match(text):
        _set(array, state.words(array["items"], style), state)
    elif assigned := CMD_ASSIGNMENT.match(text):
        _set_as_cmd(assigned["name"], assigned["value"], state)
    else:
        return False
    return True


def apply_command(command: list[str], state: State) -> bool:
    """Applies a command that only sets or exports variables. Returns whether it was one."""
    program = posixpath.basename(command[0]).lower()
    if program not in DECLARATION_BUILTINS and not all(ASSIGNMENT.fullmatch(word) for word in command):
        return False
    for word in command:
        if assigned := ASSIGNMENT.fullmatch(word):
            name = assigned["name"]
            earlier = " ".join(state.variables.get(name, [])) if assigned["appends"] else ""
            state.variables[name] = words.check_length([earlier + assigned["value"]])
            state.used.discard(name)
        if program == "export" or "-x" in command:
            state.exported.add(word.partition("=")[0])
    return True


def _set(assigned: re.Match[str], items: list[str], state: State) -> None:
    earlier = state.variables.get(assigned["name"], []) if assigned["appends"] else []
    state.variables[assigned["name"]] = words.check_length(earlier + items)


def _set_as_cmd(name: str, raw_value: str, state: State) -> None:
    text = re.sub(words.CMD_VARIABLE, lambda match: " ".join(state.words(match[0], "windows")), raw_value)
    value = words.check_length([text.strip('"')])
    if state.has_jumped and state.variables.get(name, value) != value:
        state.doubtful.add(name)
    state.variables[name] = value
    state.exported.add(name)
