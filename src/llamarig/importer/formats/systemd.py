"""A systemd unit, with its drop-ins."""

import re

from llamarig.config.validation import assignments
from llamarig.importer.formats import envfile, unitfile
from llamarig.importer.records import Found, shown
from llamarig.importer.shell import words
from llamarig.importer.shell.script import Script

KIND = "a systemd unit"
CARRIED = ("ExecStart", "Environment", "EnvironmentFile", "WorkingDirectory")
THROUGH_A_SHELL = re.compile(r"""(?:\S*env\s+)?\S*sh\s+(?:-\w+\s+)*-\w*c\s+(['"])(?P<script>.*)\1""")


def recognises(text: str) -> bool:
    return bool(re.search(r"(?m)^[ \t]*ExecStart\s*=", text))


def read(text: str, name: str, found: Found) -> None:
    for settings in unitfile.units(text):
        for key, value in settings:
            if key == "ExecStart":
                _start(value.lstrip("-+!@:"), settings, found)


def _start(line: str, settings: list[unitfile.Setting], found: Found) -> None:
    env: dict[str, str] = {}
    for key, value in settings:
        if key == "Environment":
            env |= assignments(words.unexpanded(value))
    script = Script(found, env | found.variables)
    script.state.folder = dict(settings).get("WorkingDirectory", "").lstrip("-")
    launches_before = len(found.launches)
    if shell := THROUGH_A_SHELL.fullmatch(line):
        script.statement(shell["script"].replace("$$", "$").replace('\\"', '"'), "sh")
    else:
        script.statement(line, "systemd")
    launches = found.launches[launches_before:]
    if not launches and line.split():
        found.warnings.append(
            f"The unit runs {shown(line.split()[0])}, which was not read. If it is a script, import it."
        )
    files = [value.lstrip("-") for key, value in settings if key == "EnvironmentFile" and not found.variables]
    for launch in launches:
        launch.notes += map(envfile.was_not_read, files)
        launch.left_out += [key for key, _ in settings if key not in CARRIED and not unitfile.NOT_MISSED.fullmatch(key)]
