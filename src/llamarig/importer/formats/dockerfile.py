"""Reads a Dockerfile: the engine that it builds or starts from, and the command of its last stage."""

import json
import posixpath
import re
from collections.abc import Iterator

from llamarig.config.validation import assignments
from llamarig.importer import containers
from llamarig.importer.formats import envfile
from llamarig.importer.records import SINGLE_BINARY, Launch, ParsedInput, for_display, unknown
from llamarig.importer.shell import words
from llamarig.importer.shell.script import Script

KIND = "a Dockerfile"
INSTRUCTION = re.compile(r"(?m)^[ \t]*(?P<name>[A-Z]+)[ \t]+(?P<text>.*)")


def recognises(text: str) -> bool:
    return bool(re.search(r"(?m)^FROM\s", text) and re.search(r"(?m)^(?:RUN|CMD|ENTRYPOINT|ENV|COPY)\s", text))


def read(text: str, name: str, parsed: ParsedInput) -> None:
    build_arguments: dict[str, str] = {}
    container = Launch([])
    start_commands: dict[str, list[str]] = {}
    for keyword, line in _instructions(text):
        variables = build_arguments | container.env
        expanded = words.interpolate(line, envfile.as_variables(variables), set())
        if keyword == "FROM":
            image = next(word for word in expanded.split() if not word.startswith("--"))
            container = Launch([], image=image if containers.SERVERS.search(image) else unknown("build"))
            start_commands = {}
        elif keyword == "ARG" and "=" in line:
            build_arguments |= _parse_assignments(expanded)
        elif keyword == "ENV":
            container.env |= _parse_assignments(expanded)
        elif keyword == "WORKDIR":
            container.workdir = posixpath.join(container.workdir, expanded)
        elif keyword == "RUN":
            Script(ParsedInput(builds=parsed.builds), variables).read_line(re.sub(r"^(--\S+\s+)+", "", line), "sh")
        elif keyword in ("ENTRYPOINT", "CMD"):
            start_commands[keyword] = _command(line)
    container.words = start_commands.get("ENTRYPOINT", []) + start_commands.get("CMD", [])
    _add_launches(container, parsed)


def _instructions(text: str) -> Iterator[tuple[str, str]]:
    without_comments = re.sub(r"(?m)^[ \t]*#.*\n", "", text)
    for instruction in INSTRUCTION.finditer(re.sub(r"\\[ \t]*\n+", " ", without_comments)):
        yield instruction["name"], instruction["text"].strip()


def _parse_assignments(text: str) -> dict[str, str]:
    """Parses `NAME=VALUE ...`, or the older form `NAME VALUE`."""
    name, _, value = text.partition(" ")
    return assignments(words.split_unexpanded(text)) if "=" in name else {name: value.strip().strip('"')}


def _command(text: str) -> list[str]:
    try:
        return [str(word) for word in json.loads(text)] if text.startswith("[") else ["sh", "-c", text]
    except (ValueError, RecursionError):  # Docker also treats invalid JSON as a shell command
        return ["sh", "-c", text]


def _add_launches(container: Launch, parsed: ParsedInput) -> None:
    launches_before = len(parsed.launches)
    Script(parsed).read_container(container)
    launches = parsed.launches[launches_before:]
    if container.words and not any(launch.words for launch in launches):
        program = for_display(" ".join(container.words[2:3] if container.words[0] == "sh" else container.words[:1]))
        parsed.warnings.append(f"The image runs {program.partition(' ')[0]}. If that is a script, import it.")
    for launch in launches:
        if launch.image == unknown("build"):  # the role builds the same engine on the host
            launch.image = ""
            if SINGLE_BINARY.fullmatch(launch.program):  # its path is not the host's
                launch.program = "llama"
            launch.folder = launch.workdir
