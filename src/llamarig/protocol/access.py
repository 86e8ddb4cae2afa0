"""The history of a host's keys. Any two copies of it can be merged, in any order, and the newest change wins."""

import dataclasses
import datetime
import hashlib
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from llamarig.common import wire

TICK = 0.001  # seconds between two changes, whatever the clock says
EVERY_KEY = "*"  # among the revoked names
UNRECORDED = "unrecorded"  # begins the names of the API keys of which no history says when they were added
PAGE_SUFFIX = "-page"  # of the name of a key that `page` made
PAGE_DAYS = 7


@dataclass(frozen=True)
class Limits:
    """Of one key."""

    models: list[str] = field(default_factory=list)  # none for all
    requests: int = 0  # at once; 0 for no limit
    last_day: str = ""  # YYYY-MM-DD, by the clock of the gateway's host
    admin: bool = False  # the page shows it the whole lab, and takes its orders


@dataclass(frozen=True)
class Key:
    sha256: str  # empty where it is known only from the lock file
    added: float
    limits: Limits = field(default_factory=Limits)
    changed: dict[str, float] = field(default_factory=dict)  # when each limit was set, if not when it was added
    reissued: float = 0  # when a newer key of that name was added, of which only the lock file tells


@dataclass(frozen=True)
class Keyring:
    """A revocation ends the keys that were added before it. Dead keys stay listed, and `live` leaves them out."""

    keys: dict[str, Key] = field(default_factory=dict)  # by name
    revoked: dict[str, float] = field(default_factory=dict)  # a name, the part of names before a colon, or EVERY_KEY
    revoked_hashes: dict[str, float] = field(default_factory=dict)

    def dead(self) -> set[str]:
        """Returns the names of the keys that were revoked."""

        def is_revoked(name: str, key: Key) -> bool:
            times = [self.revoked.get(each) for each in (name, name.partition(":")[0], EVERY_KEY)]
            return any(at is not None and at >= key.added for at in (*times, self.revoked_hashes.get(key.sha256)))

        return {name for name, key in self.keys.items() if is_revoked(name, key)}

    def holders(self) -> set[str]:
        """Returns the names that have a key, though its hash may have been lost with a host."""
        reissued = {name for name, key in self.keys.items() if key.reissued > self.revoked.get(name, 0)}
        return (self.keys.keys() - self.dead()) | reissued

    def live(self) -> dict[str, Key]:
        """Returns the keys that open something, oldest first. A key with two names has the one that it got last."""
        oldest_first = sorted(self.keys.items(), key=lambda item: (item[1].added, item[0]))
        dead = self.dead()
        by_hash = {key.sha256: name for name, key in oldest_first if key.sha256 and name not in dead}
        return {name: self.keys[name] for name in by_hash.values()}

    def without_hashes(self) -> "Keyring":
        """Returns what the lock file may hold. A key that someone chose could be guessed from its hash."""
        dead = {name: self.keys[name].added for name in self.dead()}
        held = {name: self.keys[name] for name in self.holders()}
        keys = {name: Key("", key.reissued or key.added, key.limits, key.changed) for name, key in held.items()}
        return merge(Keyring(keys, self.revoked), Keyring(revoked=dead))

    def next_time(self, now: float | None = None) -> float:
        """Returns a time for a new change. It is later than all that this keyring knows, even if a clock is wrong."""
        times = [*self.revoked.values(), *self.revoked_hashes.values()]
        times += [at for key in self.keys.values() for at in (key.added, key.reissued, *key.changed.values())]
        return max(time.time() if now is None else now, max(times, default=0) + TICK)

    def adding(self, name: str, sha256: str, limits: Limits) -> "Keyring":
        """Returns it with that key, which replaces any earlier one of that name."""
        before = self.revoking([name]) if name in self.keys else self
        return merge(before, Keyring({name: Key(sha256, before.next_time(), limits)}))

    def limiting(self, name: str, limits: dict[str, Any]) -> "Keyring":
        key = self.keys[name]
        changed = key.changed | dict.fromkeys(limits, self.next_time())
        return merge(
            self, Keyring({name: Key(key.sha256, key.added, dataclasses.replace(key.limits, **limits), changed)})
        )

    def revoking(self, names: Iterable[str], now: float | None = None) -> "Keyring":
        revoked = dict.fromkeys(names, self.next_time(now))
        hashes = {key.sha256: revoked[name] for name, key in self.live().items() if name in revoked}
        return merge(self, Keyring({}, revoked, hashes))


@dataclass(frozen=True)
class Access:
    """Both keyrings of one host."""

    people: Keyring = field(default_factory=Keyring)  # to its gateway
    api_keys: Keyring = field(default_factory=Keyring)  # to its own servers

    def merged(self, other: "Access") -> "Access":
        return Access(merge(self.people, other.people), merge(self.api_keys, other.api_keys))

    def without_hashes(self) -> "Access":
        """An API key has no limits, so only its revocation is worth keeping."""
        return Access(self.people.without_hashes(), Keyring(revoked=self.api_keys.without_hashes().revoked))


def merge(*keyrings: Keyring) -> Keyring:
    """Returns all that they know. Their order does not matter, and neither does meeting one twice."""
    names = sorted({name for each in keyrings for name in each.keys})
    return Keyring(
        {name: _merge_keys([each.keys[name] for each in keyrings if name in each.keys]) for name in names},
        _latest(each.revoked for each in keyrings),
        _latest(each.revoked_hashes for each in keyrings),
    )


def sha256(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def last_day_of_a_page_key(added: float) -> str:
    return (datetime.date.fromtimestamp(added) + datetime.timedelta(days=PAGE_DAYS)).isoformat()


def _latest(tables: Iterable[dict[str, float]]) -> dict[str, float]:
    return dict(sorted(item for table in tables for item in table.items()))


def _merge_keys(keys: list[Key]) -> Key:
    """Takes the newest key whose hash is known, and each limit from whoever set it last."""
    newest = max(keys, key=lambda key: (bool(key.sha256), key.added, key.sha256))
    limits, changed = {}, {}
    for limit in (each.name for each in dataclasses.fields(Limits)):
        settings = [(key.changed.get(limit, key.added), getattr(key.limits, limit)) for key in keys]
        at, limits[limit] = min(settings, key=lambda setting: (-setting[0], _looseness(setting[1])))
        if at != newest.added:
            changed[limit] = at
    latest = max(at for key in keys for at in (key.added, key.reissued))
    reissued = latest if latest > newest.added else 0
    return wire.replacing(newest, Key(newest.sha256, newest.added, Limits(**limits), changed, reissued))


def _looseness(value: Any) -> tuple[Any, ...]:
    """Orders the values of one limit. The strictest wins a tie."""
    if isinstance(value, bool):
        return (value,)
    return not value, len(value) if isinstance(value, list) else 0, value
