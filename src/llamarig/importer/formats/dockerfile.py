"""A Dockerfile: the engine that it builds or starts from, and the command of its last stage."""

import json
import posixpath
import re
from collections.abc import Iterator

from llamarig.config.validation import assignments
from llamarig.importer import containers
from llamarig.importer.formats import envfile
from llamarig.importer.records import SINGLE_BINARY, Found, Launch, shown, unknown
from llamarig.importer.shell import words
from llamarig.importer.shell.script import Script

KIND = "a Dockerfile"
INSTRUCTION = re.compile(r"(?m)^[ \t]*(?P<name>[A-Z]+)[ \t]+(?P<text>.*)")


def recognises(text: str) -> bool:
    return bool(re.search(r"(?m)^FROM\s", text) and re.search(r"(?m)^(?:RUN|CMD|ENTRYPOINT|ENV|COPY)\s", text))


def read(text: str, name: str, found: Found) -> None:
    build_arguments: dict[str, str] = {}
    container = Launch([])
    start: dict[str, list[str]] = {}
    for keyword, line in _instructions(text):
        known = build_arguments | container.env
        filled_in = words.interpolate(line, envfile.as_variables(known), set())
        if keyword == "FROM":
            image = next(word for word in filled_in.split() if not word.startswith("--"))
            container = Launch([], image=image if containers.SERVERS.search(image) else unknown("build"))
            start = {}
        elif keyword == "ARG" and "=" in line:
            build_arguments |= _assigned(filled_in)
        elif keyword == "ENV":
            container.env |= _assigned(filled_in)
        elif keyword == "WORKDIR":
            container.workdir = posixpath.join(container.workdir, filled_in)
        elif keyword == "RUN":
            Script(Found(builds=found.builds), known).statement(re.sub(r"^(--\S+\s+)+", "", line), "sh")
        elif keyword in ("ENTRYPOINT", "CMD"):
            start[keyword] = _command(line)
    container.words = start.get("ENTRYPOINT", []) + start.get("CMD", [])
    _start(container, found)


def _instructions(text: str) -> Iterator[tuple[str, str]]:
    without_comments = re.sub(r"(?m)^[ \t]*#.*\n", "", text)
    for instruction in INSTRUCTION.finditer(re.sub(r"\\[ \t]*\n+", " ", without_comments)):
        yield instruction["name"], instruction["text"].strip()


def _assigned(text: str) -> dict[str, str]:
    """NAME=VALUE ..., or the older NAME VALUE."""
    name, _, value = text.partition(" ")
    return assignments(words.unexpanded(text)) if "=" in name else {name: value.strip().strip('"')}


def _command(text: str) -> list[str]:
    try:
        return [str(word) for word in json.loads(text)] if text.startswith("[") else ["sh", "-c", text]
    except (ValueError, RecursionError):  # Docker too takes it for a shell's command then
        return ["sh", "-c", text]


def _start(container: Launch, found: Found) -> None:
    launches_before = len(found.launches)
    Script(found).container(container)
    launches = found.launches[launches_before:]
    if container.words and not any(launch.words for launch in launches):
        program = shown(" ".join(container.words[2:3] if container.words[0] == "sh" else container.words[:1]))
        found.warnings.append(f"The image runs {program.partition(' ')[0]}. If that is a script, import it.")
    for launch in launches:
        if launch.image == unknown("build"):  # the role builds the same engine on the host
            launch.image = ""
            if SINGLE_BINARY.fullmatch(launch.program):  # its path is not the host's
                launch.program = "llama"
            launch.folder = launch.workdir
