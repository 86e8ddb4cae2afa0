"""What has happened on a host."""

from dataclasses import dataclass, field
from typing import Literal

from llamarig.protocol.logs import LogLine

# "deploy" is any new generation, "swap" a load or an unload on demand, and "order" a start, a stop or a pause.
EventKind = Literal["deploy", "incident", "recovery", "swap", "order", "boot"]
EVIDENCE_LINES = 12


@dataclass(frozen=True)
class Event:
    at: float
    kind: EventKind
    service: str  # empty for the host as a whole
    what: str
    remedy: str = ""
    evidence: list[LogLine] = field(default_factory=list)
