"""Finds the launches in one input, which may be several files pasted together."""

from typing import Protocol

from llamarig.common.errors import InputError
from llamarig.importer import arguments
from llamarig.importer.formats import (
    compose,
    dockerfile,
    envfile,
    kubernetes,
    llama_swap,
    makefile,
    modelfile,
    presets,
    quadlet,
    sparkrun,
    systemd,
)
from llamarig.importer.records import UNKNOWN, Launch, ParsedInput
from llamarig.importer.shell import pasted, words
from llamarig.importer.shell.script import Script

MAX_FILE_NESTING = 3


class Format(Protocol):
    """The interface of a module in `formats/`."""

    KIND: str

    def recognises(self, text: str) -> bool: ...

    def read(self, text: str, name: str, parsed: ParsedInput) -> None: ...


# A manifest may hold a llama-swap configuration, and a recipe has keys of Compose's, so the order matters.
FORMATS: tuple[Format, ...] = (
    kubernetes,
    quadlet,
    systemd,
    modelfile,
    dockerfile,
    sparkrun,
    llama_swap,
    compose,
    makefile,
)


def launches_in(text: str, name: str) -> ParsedInput:
    parsed = ParsedInput()
    sections: list[presets.Section] = []
    blocks = list(pasted.blocks(text))
    for _ in range(MAX_FILE_NESTING):
        sections += _read_blocks(blocks, name, parsed)
        blocks, parsed.written_files = parsed.written_files, []
    if sections:
        presets.read(sections, parsed)
    if not parsed.launches and any(map(arguments.flag_of, parsed.variables)):  # an environment file by itself
        parsed.launches.append(Launch([], parsed.variables))
    for launch in parsed.launches:
        _fill_in_variables(launch, parsed.variables)
    return parsed


def _fill_in_variables(launch: Launch, variables: dict[str, str]) -> None:
    """Replaces the launch's unknown values with those of the pasted NAME=VALUE lines, whatever file it came from."""

    def filled(text: str) -> str:
        words.check_length([variables.get(name, "") for name in UNKNOWN.findall(text)])
        return UNKNOWN.sub(lambda match: variables.get(match[1], match[0]), text)

    def split(word: str) -> list[str]:
        holds_flags = UNKNOWN.fullmatch(word) and filled(word).startswith("-")
        return words.split_unexpanded(filled(word)) if holds_flags else [filled(word)]

    launch.words = [part for word in launch.words for part in split(word)]
    launch.env = {name: filled(value) for name, value in launch.env.items()}


def _read_blocks(blocks: list[str], name: str, parsed: ParsedInput) -> list[presets.Section]:
    """Reads the blocks into `parsed`. Returns the router's presets, which can only be read after its command."""
    sections = []
    files = []
    for block in blocks:
        has_heredocs = bool(pasted.without_heredocs(block)[1])
        block_sections, rest = ([], block) if has_heredocs else presets.split(block)
        sections += block_sections
        files.append((_format_of(rest), rest))
    for kind, text in files:
        if kind or envfile.recognises(text):
            parsed.variables |= envfile.parse(text)
    script = Script(parsed)
    script.state.variables |= envfile.as_variables(parsed.variables)
    for kind, text in files:
        if kind:
            _read_as(kind, text, name, parsed)
        else:
            script.read(text)
    return sections


def _format_of(text: str) -> Format | None:
    """Returns the text's format, or None for a script, even one that writes such a file with a heredoc."""
    own_lines, _ = pasted.without_heredocs(text)
    return next((kind for kind in FORMATS if kind.recognises(own_lines)), None)


def _read_as(kind: Format, text: str, name: str, parsed: ParsedInput) -> None:
    try:
        kind.read(text, name, parsed)
    except (AttributeError, KeyError, TypeError, ValueError):  # a list where a mapping belongs, or the like
        raise InputError(
            f"{name} looks like {kind.KIND}, but does not have the structure of one.", "Check its indentation."
        ) from None
