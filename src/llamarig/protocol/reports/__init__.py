"""What each task has to say about one host. `--json` prints these records as they are, so their fields are public."""

import time
from dataclasses import dataclass
from typing import Generic, TypeVar

from llamarig.protocol.logs import TIME_FORMAT
from llamarig.protocol.pins import Pins

T = TypeVar("T")


@dataclass(frozen=True)
class ByService(Generic[T]):
    services: dict[str, T]


@dataclass(frozen=True)
class HostFailure:
    """What is printed in place of the report of a host that failed."""

    services: dict[str, None]
    error: str


def format_time(at: float) -> str:
    return time.strftime(TIME_FORMAT, time.localtime(at))


def engine_version(pins: Pins) -> str | None:
    return pins.engine.version if pins.engine else None


def model_versions(pins: Pins) -> dict[str, str]:
    return {part: f"{pin.wanted} at {pin.revision}" for part, pin in pins.models.items()}
