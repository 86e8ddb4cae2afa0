"""Reads a Makefile, treating each line of its recipes as a script."""

import re

from llamarig.importer.records import ParsedInput
from llamarig.importer.shell import substitutions, words
from llamarig.importer.shell.script import Script

KIND = "a Makefile"
RULE = re.compile(r"(?m)^[\w.%/$() -]+:(?!=)[^\n]*\n(?:#.*\n)*\t\S")
ASSIGNMENT = re.compile(r"(?P<exports>export\s+)?(?P<name>\w+)\s*(?P<operator>[?+:]{0,2})=\s*(?P<value>[^#]*).*")
REFERENCE = re.compile(r"\$\$|\$\((?P<round>\w+|shell pwd)\)|\$\{(?P<curly>\w+)\}")
BUILTIN_VARIABLES = dict.fromkeys(("CURDIR", "shell pwd"), substitutions.SCRIPT_FOLDER)
MAX_DEPTH = 10


def recognises(text: str) -> bool:
    """Returns whether the text is a Makefile with variables or .PHONY. Any other can be read as a script."""
    return bool(RULE.search(text) and re.search(r"(?m)^\.PHONY|\$\([A-Z_]+\)", text))


def read(text: str, name: str, parsed: ParsedInput) -> None:
    lines = re.sub(r"\\\n\s*", " ", text).splitlines()
    values = dict(BUILTIN_VARIABLES)
    exported = []
    for line in lines:
        if not (assigned := ASSIGNMENT.fullmatch(line)):
            continue
        variable, value = assigned["name"], assigned["value"].strip()
        if assigned["operator"] == "+":
            values[variable] = f"{values.get(variable, '')} {value}"
        elif assigned["operator"] != "?" or variable not in values:
            values[variable] = value
        if assigned["exports"]:
            exported.append(variable)
    env = {variable: _expanded(values[variable], values) for variable in exported}
    for line in lines:
        if line.startswith("\t"):
            Script(parsed, env).read_line(_expanded(line.strip().lstrip("@-+"), values), "sh")


def _expanded(text: str, values: dict[str, str]) -> str:
    """Expands make's variables. A variable that the Makefile does not set is left for the shell."""

    def value(reference: re.Match[str]) -> str:
        name = reference["round"] or reference["curly"]
        return values.get(name, f"${{{name}}}") if name else "$$"

    for _ in range(MAX_DEPTH):
        words.check_length(list(map(value, REFERENCE.finditer(text))))
        text = REFERENCE.sub(value, text)
    return text.replace("$$", "$")
