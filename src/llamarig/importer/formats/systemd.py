"""Reads a systemd unit, with its drop-ins."""

import re

from llamarig.config.validation import assignments
from llamarig.importer.formats import envfile, unitfile
from llamarig.importer.records import ParsedInput, for_display
from llamarig.importer.shell import words
from llamarig.importer.shell.script import Script

KIND = "a systemd unit"
IMPORTED_KEYS = ("ExecStart", "Environment", "EnvironmentFile", "WorkingDirectory")
SHELL_COMMAND = re.compile(r"""(?:\S*env\s+)?\S*sh\s+(?:-\w+\s+)*-\w*c\s+(['"])(?P<script>.*)\1""")


def recognises(text: str) -> bool:
    return bool(re.search(r"(?m)^[ \t]*ExecStart\s*=", text))


def read(text: str, name: str, parsed: ParsedInput) -> None:
    for settings in unitfile.parse(text):
        for key, value in settings:
            if key == "ExecStart":
                _read_exec_start(value.lstrip("-+!@:"), settings, parsed)


def _read_exec_start(line: str, settings: list[unitfile.Setting], parsed: ParsedInput) -> None:
    env: dict[str, str] = {}
    for key, value in settings:
        if key == "Environment":
            env |= assignments(words.split_unexpanded(value))
    script = Script(parsed, env | parsed.variables)
    script.state.folder = dict(settings).get("WorkingDirectory", "").lstrip("-")
    launches_before = len(parsed.launches)
    if shell := SHELL_COMMAND.fullmatch(line):
        script.read_line(shell["script"].replace("$$", "$").replace('\\"', '"'), "sh")
    else:
        script.read_line(line, "systemd")
    launches = parsed.launches[launches_before:]
    if not launches and line.split():
        parsed.warnings.append(
            f"The unit runs {for_display(line.split()[0])}, which was not read. If it is a script, import it."
        )
    files = [value.lstrip("-") for key, value in settings if key == "EnvironmentFile" and not parsed.variables]
    for launch in launches:
        launch.notes += map(envfile.not_read_warning, files)
        launch.left_out += [
            key for key, _ in settings if key not in IMPORTED_KEYS and not unitfile.IGNORED_KEYS.fullmatch(key)
        ]
