"""Failures that are shown to the user as a cause and a remedy, without a traceback."""

import difflib
from collections.abc import Iterable


class RigError(Exception):
    """A host or a check failed."""

    exit_status = 1

    def __init__(self, cause: str, remedy: str = "", detail: str = "") -> None:
        super().__init__(cause)
        self.cause, self.remedy, self.detail = cause, remedy, detail

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}".strip()


class InputError(RigError):
    """The inventory, a role, the lock file or the command line is wrong."""

    exit_status = 2


class NoSuchRepository(InputError):
    """The Hub does not have the repository, or does not show it to us."""


class BrokenEngine(RigError):
    """This version of an engine is at fault, so trying it again would not help."""


class MiscomputingEngine(BrokenEngine):
    """The engine runs, but computes wrong results."""


class PutOff(RigError):
    """An update has to wait for the next run. Its cause is a clause, worded to follow "it is put off:"."""


class Unreachable(RigError):
    """The host does not answer."""


class Cancelled(RigError):
    """A job was told to end."""


def suggest(name: str, choices: Iterable[str]) -> str:
    """Returns the remedy for an unknown name: the closest of the choices, or all of them."""
    names = sorted(choices)
    if close := difflib.get_close_matches(name.lower() if name.isupper() else name, names, n=1, cutoff=0.7):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(names)}." if names else "There are none to choose from."
