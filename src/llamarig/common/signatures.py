"""Recognises known failures in a log, by the table in signatures.json."""

import functools
import pkgutil
import re
from dataclasses import dataclass

from llamarig.common import wire


@dataclass(frozen=True)
class Signature:
    name: str
    pattern: str
    cause: str
    remedy: str
    source: str
    fatal: bool = False  # the server may stay alive after this, but will not answer again


@functools.cache
def table() -> dict[str, Signature]:
    text = pkgutil.get_data("llamarig.common", "signatures.json") or b""
    return {signature.name: signature for signature in wire.loads(list[Signature], text)}


def match(log: str) -> Signature | None:
    """The first in the table's order, which puts causes before their symptoms."""
    return next((each for each in table().values() if re.search(each.pattern, log)), None)


def words_in(log: str) -> str:
    """Returns the words by which a known failure shows in it, or nothing."""
    found = (re.search(each.pattern, log) for each in table().values())
    return next((words[0] for words in found if words), "")


def shows(name: str, log: str) -> bool:
    return bool(re.search(table()[name].pattern, log))
