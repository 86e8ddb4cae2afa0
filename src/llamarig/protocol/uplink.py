"""The reports that a host sends to a gateway, and the gateway's replies."""

from dataclasses import dataclass, field

from llamarig.common import wire
from llamarig.protocol.gateway import Activity, SharedContext
from llamarig.protocol.page import HostAction, Snapshot
from llamarig.protocol.service_state import FAULTY, ServiceState

FORMAT = 1  # a field with a default needs no new one
PATH = "/rig/report"
POLL_SECONDS = 1  # for which the gateway holds a poll while it has no news


@dataclass(frozen=True)
class ServiceReport:
    state: ServiceState | None  # None leaves it to the gateway's health check
    slots: int | None = None
    context: int | None = None
    shared_context: SharedContext | None = None
    certificate: str = ""  # the SHA-256 of the one that its server shows
    refusal: str = ""  # what its clients are told while it is paused, or cannot be loaded
    retry_after: int = 0  # seconds
    loads_on_request: bool = False  # it is idle, or is loading because a request asked for it

    @property
    def is_down(self) -> bool:
        """Returns whether the service is down and its host is bringing it back, so that requests wait for a while."""
        return self.state in (*FAULTY, "loading") and not (self.refusal or self.loads_on_request)


@dataclass(frozen=True)
class Report:
    """The state of a host's services. Its watchdog and its activations both send these, so one may overtake another."""

    boot: str
    stamp: int  # it grows within one boot
    services: dict[str, ServiceReport]
    is_poll: bool = False
    snapshot: Snapshot | None = None  # for the page, where it has changed
    format: int = FORMAT


@dataclass(frozen=True)
class Reply:
    usage: dict[str, Activity] = field(default_factory=dict)  # by service
    actions: list[HostAction] = field(default_factory=list, metadata=wire.stored_as("errands"))
    is_watched: bool = False  # an admin is looking at the page
    timeline_version: str | None = None  # that the gateway has; None where it has no snapshot at all
