"""A Makefile, each line of whose recipes is a script."""

import re

from llamarig.importer.records import Found
from llamarig.importer.shell import outputs, words
from llamarig.importer.shell.script import Script

KIND = "a Makefile"
RULE = re.compile(r"(?m)^[\w.%/$() -]+:(?!=)[^\n]*\n(?:#.*\n)*\t\S")
ASSIGNMENT = re.compile(r"(?P<exports>export\s+)?(?P<name>\w+)\s*(?P<how>[?+:]{0,2})=\s*(?P<value>[^#]*).*")
REFERENCE = re.compile(r"\$\$|\$\((?P<round>\w+|shell pwd)\)|\$\{(?P<curly>\w+)\}")
GIVEN = dict.fromkeys(("CURDIR", "shell pwd"), outputs.HERE)
MAX_DEPTH = 10


def recognises(text: str) -> bool:
    """One without variables reads as well as a script."""
    return bool(RULE.search(text) and re.search(r"(?m)^\.PHONY|\$\([A-Z_]+\)", text))


def read(text: str, name: str, found: Found) -> None:
    lines = re.sub(r"\\\n\s*", " ", text).splitlines()
    values = dict(GIVEN)
    exported = []
    for line in lines:
        if not (assigned := ASSIGNMENT.fullmatch(line)):
            continue
        variable, value = assigned["name"], assigned["value"].strip()
        if assigned["how"] == "+":
            values[variable] = f"{values.get(variable, '')} {value}"
        elif assigned["how"] != "?" or variable not in values:
            values[variable] = value
        if assigned["exports"]:
            exported.append(variable)
    env = {variable: _expanded(values[variable], values) for variable in exported}
    for line in lines:
        if line.startswith("\t"):
            Script(found, env).statement(_expanded(line.strip().lstrip("@-+"), values), "sh")


def _expanded(text: str, values: dict[str, str]) -> str:
    """What the Makefile does not set is left to the shell."""

    def value(reference: re.Match[str]) -> str:
        name = reference["round"] or reference["curly"]
        return values.get(name, f"${{{name}}}") if name else "$$"

    for _ in range(MAX_DEPTH):
        words.bounded(list(map(value, REFERENCE.finditer(text))))
        text = REFERENCE.sub(value, text)
    return text.replace("$$", "$")
