"""The reports of connect and key."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Endpoint:
    """What the settings of clients are made from."""

    url: str
    model: str
    context: int | None  # of one slot
    key: str  # shell text
    refuses_late_system: bool = False
    task: str = "chat"  # the kind of its gate
    takes_images: bool = False
    shares_context: bool = False  # between its slots, with no gateway to keep requests from overflowing it


@dataclass(frozen=True)
class ClientSettings:
    url: str
    context: int | None
    export: str  # the line that sets the key's variable
    clients: dict[str, str]
    warnings: list[str]


@dataclass(frozen=True)
class Connections:
    services: dict[str, ClientSettings]
    clients: dict[str, str]  # for all of the models together


@dataclass(frozen=True)
class NewKey:
    name: str
    key: str


@dataclass(frozen=True)
class RevokedKey:
    revoked: str


@dataclass(frozen=True)
class ListedKey:
    added: str
    requests: int
    models: list[str] | None  # these three are its limits
    at_once: int | None
    last_day: str | None
    admin: bool


@dataclass(frozen=True)
class Keys:
    keys: dict[str, ListedKey]  # by person
