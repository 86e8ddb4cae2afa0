"""The fixed text of prose and code on which two builds are compared."""

import itertools
import pkgutil
import random
import re
from collections.abc import Iterator

CHANGED_WORD_SHARE = 0.25


def passages() -> list[str]:
    """Returns the passages, which alternate between prose and code and have about 100 tokens each."""
    return (pkgutil.get_data(__package__, "sample.txt") or b"").decode().strip().split("\n\n")


def text(characters: int) -> str:
    """Returns that many characters of an endless text, which is the same on every host."""
    parts, length = [], 0
    for passage in _endless_passages():
        if length >= characters:
            break
        parts.append(f"{passage}\n\n")
        length += len(parts[-1])
    return "".join(parts)[:characters]


def _endless_passages() -> Iterator[str]:
    """Yields the passages, then repeats them with some words changed, so a model must look far back and stay unsure."""
    originals = passages()
    yield from originals
    words = re.findall(r"[a-z]+", " ".join(originals))
    draw = random.Random(0).random  # the only method whose sequence is the same in all Python versions

    def change(word: re.Match[str]) -> str:
        return words[int(draw() * len(words))] if draw() < CHANGED_WORD_SHARE else word[0]

    for passage in itertools.cycle(originals):
        yield re.sub(r"[a-z]+", change, passage)
