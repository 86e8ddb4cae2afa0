"""Reads an environment file, pasted alone or together with the file that names it."""

import re

from llamarig.importer.shell import words

LINE = re.compile(r"(?m)^(?:export +)?(?P<name>[A-Z_][A-Z\d_]*|[a-z_][a-z\d_]*(?==)) ?= ?(?P<value>.*)$")
QUOTED = re.compile(r"""(?P<quote>["'])(?P<text>.*?)(?P=quote)\s*(?:#.*)?""")


def recognises(text: str) -> bool:
    return all(LINE.match(line) or line.strip()[:1] in ("", "#") for line in text.splitlines())


def parse(text: str) -> dict[str, str]:
    env: dict[str, str] = {}
    for line in LINE.finditer(text):
        quoted = QUOTED.fullmatch(line["value"])
        value = quoted["text"].replace('\\"', '"') if quoted else re.sub(r"(^|\s)#.*", "", line["value"]).strip()
        if not (quoted and quoted["quote"] == "'"):
            value = words.interpolate(value, as_variables(env), set())
        env[line["name"]] = value
    return env


def without_assignments(text: str) -> str:
    return LINE.sub("", text)


def as_variables(env: dict[str, str]) -> words.Variables:
    return {name: [value] for name, value in env.items()}


def not_read_warning(file: str) -> str:
    return f"{file} was not read. Paste its lines in too, if it sets anything."
