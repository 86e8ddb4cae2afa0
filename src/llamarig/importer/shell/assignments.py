"""The ways in which sh, PowerShell and cmd set a variable."""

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
DECLARING = ("export", "declare", "local", "readonly", "typeset")


def from_text(text: str, style: Style, state: State) -> bool:
    """Arrays, and Windows' variables, whose values are not words. Says whether it was one of those."""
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


def from_words(command: list[str], state: State) -> bool:
    """Says whether the command only sets variables."""
    program = posixpath.basename(command[0]).lower()
    if program not in DECLARING and not all(ASSIGNMENT.fullmatch(word) for word in command):
        return False
    for word in command:
        if assigned := ASSIGNMENT.fullmatch(word):
            name = assigned["name"]
            earlier = " ".join(state.variables.get(name, [])) if assigned["appends"] else ""
            state.variables[name] = words.bounded([earlier + assigned["value"]])
            state.used.discard(name)
        if program == "export" or "-x" in command:
            state.exported.add(word.partition("=")[0])
    return True


def _set(assigned: re.Match[str], items: list[str], state: State) -> None:
    earlier = state.variables.get(assigned["name"], []) if assigned["appends"] else []
    state.variables[assigned["name"]] = words.bounded(earlier + items)


def _set_as_cmd(name: str, written: str, state: State) -> None:
    text = words.CMD_VARIABLE.sub(lambda found: " ".join(state.words(found[0], "windows")), written)
    value = words.bounded([text.strip('"')])
    if state.has_jumped and state.variables.get(name, value) != value:
        state.doubtful.add(name)
    state.variables[name] = value
    state.exported.add(name)
