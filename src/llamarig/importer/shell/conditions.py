"""Guesses whether a script's test holds, if the script is run without arguments on a machine where it works."""

import enum
import fnmatch
import re

from llamarig.importer.records import UNKNOWN, has_unknown

TESTS = ("[", "[[", "test")
COMPARISONS = {"-eq": (0,), "-ne": (-1, 1), "-lt": (-1,), "-le": (-1, 0), "-gt": (1,), "-ge": (0, 1)}


class Verdict(enum.IntEnum):
    """How likely a command is to succeed. The values are ordered so that `min` is "and" and `max` is "or"."""

    NO = -2
    UNLIKELY = -1
    LIKELY = 1
    YES = 2

    @property
    def opposite(self) -> "Verdict":
        return Verdict(-self)


def is_a_test(command: list[str]) -> bool:
    """Returns whether the command is a test, or the second half of `[[ A && B ]]`."""
    return command[0] in TESTS or command[-1] == "]]"


def evaluate(command: list[str]) -> Verdict:
    """Returns how likely the command is to succeed. Unknown commands probably succeed, and files probably exist."""
    operands = [word for word in command if word not in (*TESTS, "]", "]]", "!")]
    verdict = _evaluate_operands(operands, is_a_test=any(word in TESTS for word in command) or command[-1] == "]]")
    return verdict.opposite if command.count("!") % 2 else verdict


def _evaluate_operands(operands: list[str], is_a_test: bool) -> Verdict:
    match operands:
        case ["true"] | [":"]:
            return Verdict.YES
        case ["false"] | ["getopts", *_]:
            return Verdict.NO
        case ["-n", text]:
            return matches(text, "").opposite
        case ["-z", text]:
            return matches(text, "")
        case [text] if is_a_test:
            return matches(text, "").opposite
        case [text, "=" | "==", pattern]:
            return matches(text, pattern)
        case [text, "!=", pattern]:
            return matches(text, pattern).opposite
        case [left, op, right] if op in COMPARISONS and all(re.fullmatch(r"-?\d{1,18}", n) for n in (left, right)):
            order = (int(left) > int(right)) - (int(left) < int(right))
            return Verdict.YES if order in COMPARISONS[op] else Verdict.NO
    return Verdict.LIKELY


def matches(text: str, pattern: str) -> Verdict:
    """Returns how likely the text is to match a glob. Unset variables are probably empty, and commands' output not."""
    probable = UNKNOWN.sub(lambda match: "" if re.fullmatch(r"\w+", match[1]) else "output", text)
    holds = fnmatch.fnmatchcase(probable, pattern)
    if has_unknown(text + pattern):
        return Verdict.LIKELY if holds else Verdict.UNLIKELY
    return Verdict.YES if holds else Verdict.NO
