"""What only the hosts know, as `backup` stores it."""

from dataclasses import dataclass, field

from llamarig.protocol.gateway import Key
from llamarig.protocol.state import Record
from llamarig.protocol.usage import DayTotal

FORMAT = 1


@dataclass(frozen=True)
class HostBackup:
    api_keys: list[str] = field(default_factory=list, repr=False)
    keys: dict[str, Key] = field(default_factory=dict)  # to the gateway, by person
    revoked: list[str] = field(default_factory=list)
    requests: dict[str, int] = field(default_factory=dict)
    services: dict[str, Record] = field(default_factory=dict)
    usage: dict[str, list[DayTotal]] = field(default_factory=dict)  # by the database that counted them


@dataclass
class Backup:
    format: int = FORMAT
    backups: dict[str, HostBackup] = field(default_factory=dict)  # by host
