"""What a host's watchdog tells a gateway's page, and what admins ask of it there."""

from dataclasses import dataclass, field
from typing import Literal

from llamarig.common import wire
from llamarig.protocol.gauges import Gauges
from llamarig.protocol.timeline import Event

MAX_EVENTS = 200

Action = Literal["load", "unload", "pause", "resume"]


@dataclass(frozen=True)
class ServiceSnapshot:
    reason: str  # why it is unhealthy
    on_demand: bool
    model: str | None
    quant: str | None
    build: str
    tokens_per_second: float | None
    load_seconds: float | None  # at its gate


@dataclass(frozen=True)
class HostAction:
    """An action that an admin has asked of a host on the page."""

    id: str
    action: Action
    by: str
    service: str = ""
    seconds: float = 0  # of a pause; 0 for no set end


@dataclass(frozen=True)
class Outcome:
    host_action: HostAction = field(metadata=wire.stored_as("errand"))
    is_done: bool = False
    failure: str = ""


@dataclass(frozen=True)
class Snapshot:
    services: dict[str, ServiceSnapshot]
    pause: str  # worded to follow "paused"; empty where there is none
    problems: list[str]  # with its alerts
    outcomes: list[Outcome]  # of its latest actions
    gauges: Gauges | None  # only while an admin has the page open
    timeline_version: str
    timeline: list[Event] | None  # None where the gateway has that version
