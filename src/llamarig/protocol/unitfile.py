"""Quoting for systemd, whose rules differ from setting to setting."""

import re

from llamarig.common.errors import InputError


def command(argv: list[str]) -> str:
    """Quotes a command for Exec*=. systemd expands variables in the arguments, but not in the program's path."""
    if re.search(r"""["'\\\x00-\x1f\x7f]""", argv[0]):
        raise InputError(
            f"systemd cannot run {argv[0]!r}: it allows no quote or backslash in a program's path.",
            "Choose another path, or `rig_runtime: process`.",
        )
    return " ".join([word(argv[0]), *(word(arg.replace("$", "$$")) for arg in argv[1:])])


def word(text: str) -> str:
    if re.fullmatch(r"[\w./:=,+-]+", text, re.ASCII):
        return text
    escaped = re.sub(r"""["\\\x00-\x1f\x7f]""", _escape, text)
    return '"' + literal(escaped) + '"'


def literal(text: str) -> str:
    """Escapes text for a setting that takes the rest of the line and expands only specifiers."""
    return text.replace("%", "%%")


def words(setting: str) -> list[str]:
    """Splits a setting into words, and undoes the quoting of `word`."""
    matches = re.findall(r'"((?:\\.|[^"\\])*)"|(\S+)', setting.replace("%%", "%"))
    return [bare or re.sub(r"\\(?:x(..)|(.))", _unescape, quoted) for quoted, bare in matches]


def settings(unit: str, name: str) -> list[str]:
    return re.findall(rf"^{name}=(.*)$", unit, re.MULTILINE)


def working_directory(unit: str) -> str:
    """Returns a unit's WorkingDirectory, which in llamarig's units is the rig_root that they were written for."""
    values = settings(unit, "WorkingDirectory")
    return values[0].replace("%%", "%") if values else ""


def variables(environment: str) -> dict[str, str]:
    """Parses what `environment_file` wrote."""
    pairs = re.findall(r'^(\w+)="((?:\\.|[^"\\])*)"', environment, re.MULTILINE | re.DOTALL)
    return {name: re.sub(r"\\(.)", r"\1", value) for name, value in pairs}


def environment_lines(variables: dict[str, str]) -> str:
    return "".join(f"Environment={word(f'{name}={value}')}\n" for name, value in variables.items())


def environment_file(variables: dict[str, str]) -> str:
    escaped = {name: re.sub(r'(["\\`$])', r"\\\1", value) for name, value in variables.items()}
    return "".join(f'{name}="{value}"\n' for name, value in escaped.items())


def install_section(uid: int) -> str:
    return f"[Install]\nWantedBy={'multi-user' if uid == 0 else 'default'}.target\n"


def _unescape(match: re.Match[str]) -> str:
    return match[2] or chr(int(match[1], 16))


def _escape(match: re.Match[str]) -> str:
    return "\\" + match[0] if match[0] in '"\\' else f"\\x{ord(match[0]):02x}"
