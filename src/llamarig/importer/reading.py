"""Reads all the files of one input, which may be several pasted together, into launches."""

from llamarig.importer import arguments, documents
from llamarig.importer.formats import envfile, presets
from llamarig.importer.records import UNKNOWN, Found, Launch
from llamarig.importer.shell import pasted, words
from llamarig.importer.shell.script import Script

MAX_FILES_IN_FILES = 3


def launches_in(text: str, name: str) -> Found:
    found = Found()
    sections: list[presets.Section] = []
    blocks = list(pasted.blocks(text))
    for _ in range(MAX_FILES_IN_FILES):
        sections += _read(blocks, name, found)
        blocks, found.written = found.written, []
    if sections:
        presets.read(sections, found)
    if not found.launches and any(map(arguments.flag_of, found.variables)):  # an environment file by itself
        found.launches.append(Launch([], found.variables))
    for launch in found.launches:
        _fill_in(launch, found.variables)
    return found


def _fill_in(launch: Launch, variables: dict[str, str]) -> None:
    """Takes from the pasted NAME=VALUE lines what the launch's own file left unknown, whatever kind of file that is."""

    def filled(text: str) -> str:
        words.bounded([variables.get(name, "") for name in UNKNOWN.findall(text)])
        return UNKNOWN.sub(lambda name: variables.get(name[1], name[0]), text)

    def split(word: str) -> list[str]:
        holds_flags = UNKNOWN.fullmatch(word) and filled(word).startswith("-")
        return words.unexpanded(filled(word)) if holds_flags else [filled(word)]

    launch.words = [part for word in launch.words for part in split(word)]
    launch.env = {name: filled(value) for name, value in launch.env.items()}


def _read(blocks: list[str], name: str, found: Found) -> list[presets.Section]:
    """Returns the router's presets, which have to wait for its command."""
    sections = []
    files = []
    for block in blocks:
        is_written_by_a_script = bool(pasted.without_heredocs(block)[1])
        own, rest = ([], block) if is_written_by_a_script else presets.split(block)
        sections += own
        files.append((documents.format_of(rest), rest))
    for kind, text in files:
        if kind or envfile.recognises(text):
            found.variables |= envfile.values(text)
    script = Script(found)
    script.state.variables |= envfile.as_variables(found.variables)
    for kind, text in files:
        if kind:
            documents.read(kind, text, name, found)
        else:
            script.read(text)
    return sections
