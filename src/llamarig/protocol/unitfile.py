"""Quoting for systemd, whose rules differ from setting to setting."""

import re

from llamarig.common.errors import InputError


def command(argv: list[str]) -> str:
    """For Exec*=. Variables are expanded in the arguments, but not in the program's path."""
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
    """For settings that take the rest of the line and expand only specifiers."""
    return text.replace("%", "%%")


def words(setting: str) -> list[str]:
    """Undoes `word`, for a line of them."""
    found = re.findall(r'"((?:\\.|[^"\\])*)"|(\S+)', setting.replace("%%", "%"))
    return [bare or re.sub(r"\\(?:x(..)|(.))", _unescape, quoted) for quoted, bare in found]


def settings(unit: str, name: str) -> list[str]:
    return re.findall(rf"^{name}=(.*)$", unit, re.MULTILINE)


def working_directory(unit: str) -> str:
    """Of a unit of ours, the rig_root that it was written for."""
    found = settings(unit, "WorkingDirectory")
    return found[0].replace("%%", "%") if found else ""


def variables(environment: str) -> dict[str, str]:
    """Undoes `environment_file`."""
    found = re.findall(r'^(\w+)="((?:\\.|[^"\\])*)"', environment, re.MULTILINE | re.DOTALL)
    return {name: re.sub(r"\\(.)", r"\1", value) for name, value in found}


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
