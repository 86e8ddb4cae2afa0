"""Whether the owner of a host would be told."""

from dataclasses import dataclass, field
from typing import Literal

Channel = Literal["webhook", "heartbeat"]


@dataclass(frozen=True)
class Delivery:
    waiting: int = 0  # alerts that the webhook has yet to take
    failures: dict[str, str] = field(default_factory=dict)  # by channel: why its latest use failed

    def problems(self) -> list[str]:
        found = {channel: f"The {channel} fails: {cause}." for channel, cause in self.failures.items()}
        if "webhook" in found and self.waiting:
            found["webhook"] += f" Alerts that wait to be sent: {self.waiting}."
        return list(found.values())
