"""Tells the kinds of file apart."""

from typing import Protocol

from llamarig.common.errors import InputError
from llamarig.importer.formats import (
    compose,
    dockerfile,
    kubernetes,
    makefile,
    modelfile,
    quadlet,
    sparkrun,
    swap,
    systemd,
)
from llamarig.importer.records import Found
from llamarig.importer.shell import pasted


class Format(Protocol):
    KIND: str

    def recognises(self, text: str) -> bool: ...

    def read(self, text: str, name: str, found: Found) -> None: ...


# A manifest may hold a llama-swap configuration, and a recipe has keys of Compose's, so the order matters.
FORMATS: tuple[Format, ...] = (kubernetes, quadlet, systemd, modelfile, dockerfile, sparkrun, swap, compose, makefile)


def format_of(text: str) -> Format | None:
    """Nothing for a script, even if it writes such a file."""
    own_lines, _ = pasted.without_heredocs(text)
    return next((each for each in FORMATS if each.recognises(own_lines)), None)


def read(kind: Format, text: str, name: str, found: Found) -> None:
    try:
        kind.read(text, name, found)
    except (AttributeError, KeyError, TypeError, ValueError):  # a list where a mapping belongs, or the like
        raise InputError(
            f"{name} looks like {kind.KIND}, but does not have the structure of one.", "Check its indentation."
        ) from None
