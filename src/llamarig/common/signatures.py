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
    """Returns the first signature that the log matches. The table puts causes before their symptoms."""
    return next((signature for signature in table().values() if re.search(signature.pattern, log)), None)


def matched_text(log: str) -> str:
    """Returns the text in the log that matches the first known failure, or ""."""
    matches = (re.search(signature.pattern, log) for signature in table().values())
    return next((words[0] for words in matches if words), "")


def shows(name: str, log: str) -> bool:
    """Returns whether the log matches the signature of that name."""
    return bool(re.search(table()[name].pattern, log))
