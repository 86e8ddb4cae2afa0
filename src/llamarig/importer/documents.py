"""Detects the format of a file, and calls that format's reader."""

from typing import Protocol

from llamarig.common.errors import InputError
from llamarig.importer.formats import (
    compose,
    dockerfile,
    kubernetes,
    llama_swap,
    makefile,
    modelfile,
    quadlet,
    sparkrun,
    systemd,
)
from llamarig.importer.records import ParsedInput
from llamarig.importer.shell import pasted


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


def format_of(text: str) -> Format | None:
    """Returns the text's format, or None for a script, even one that writes such a file with a heredoc."""
    own_lines, _ = pasted.without_heredocs(text)
    return next((kind for kind in FORMATS if kind.recognises(own_lines)), None)


def read(kind: Format, text: str, name: str, parsed: ParsedInput) -> None:
    try:
        kind.read(text, name, parsed)
    except (AttributeError, KeyError, TypeError, ValueError):  # a list where a mapping belongs, or the like
        raise InputError(
            f"{name} looks like {kind.KIND}, but does not have the structure of one.", "Check its indentation."
        ) from None
