"""The reports that are of the lab as a whole."""

from dataclasses import dataclass

from llamarig.protocol.usage import Counts, Request


@dataclass(frozen=True)
class PersonsUsage:
    models: dict[str, Counts]


@dataclass(frozen=True)
class DaysUsage:
    people: dict[str, PersonsUsage]


@dataclass(frozen=True)
class LabUsage:
    people: dict[str, PersonsUsage]
    days: dict[str, DaysUsage]
    recent: list[Request]  # the newest first; only with --recent
    errors: dict[str, str]  # by the gateway that could not be asked
