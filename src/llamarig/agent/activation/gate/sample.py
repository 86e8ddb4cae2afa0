"""The fixed text of prose and code on which two builds are compared."""

import itertools
import pkgutil
import random
import re
from collections.abc import Iterator

CHANGED_WORDS = 0.25


def passages() -> list[str]:
    """Prose and code in turn, of about 100 tokens each."""
    return (pkgutil.get_data(__package__, "sample.txt") or b"").decode().strip().split("\n\n")


def text(characters: int) -> str:
    """The beginning of the text, which is the same on every host and has no end."""
    parts, length = [], 0
    for passage in _endless():
        if length >= characters:
            break
        parts.append(f"{passage}\n\n")
        length += len(parts[-1])
    return "".join(parts)[:characters]


def _endless() -> Iterator[str]:
    """The passages come again with some words changed. So a model must look far back, and is never quite sure."""
    originals = passages()
    yield from originals
    words = re.findall(r"[a-z]+", " ".join(originals))
    draw = random.Random(0).random  # the only method whose numbers Python keeps from version to version

    def change(word: re.Match[str]) -> str:
        return words[int(draw() * len(words))] if draw() < CHANGED_WORDS else word[0]

    for passage in itertools.cycle(originals):
        yield re.sub(r"[a-z]+", change, passage)
