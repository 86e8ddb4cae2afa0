"""The reports on the lab as a whole: usage, the timeline and the page's link."""

from dataclasses import dataclass

from llamarig.protocol.logs import LogLine
from llamarig.protocol.timeline import Event, EventKind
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


@dataclass(frozen=True)
class LabEvent:
    at: float
    host: str
    service: str
    kind: EventKind
    what: str
    remedy: str
    evidence: list[LogLine]

    @staticmethod
    def on(host: str, event: Event) -> "LabEvent":
        return LabEvent(event.at, host, event.service, event.kind, event.what, event.remedy, event.evidence)


@dataclass(frozen=True)
class Timeline:
    events: list[LabEvent]  # the oldest first
    errors: dict[str, str]  # by the host that could not be asked


@dataclass(frozen=True)
class PageLink:
    name: str  # of the key that it has
    link: str
