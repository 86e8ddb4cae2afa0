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
UNRECORDED = "unrecorded"  # prefix of the names of API keys for which no history says when they were added
PAGE_SUFFIX = "-page"  # ends the name of a key that `page` made
PAGE_DAYS = 7


@dataclass(frozen=True)
class Limits:
    """What one key is allowed to do."""

    models: list[str] = field(default_factory=list)  # empty for all
    requests: int = 0  # at once; 0 for no limit
    last_day: str = ""  # YYYY-MM-DD, by the clock of the gateway's host
    admin: bool = False  # the page shows an admin the whole lab, and lets them load, unload and pause


@dataclass(frozen=True)
class Key:
    sha256: str  # empty where it is known only from the lock file
    added: float
    limits: Limits = field(default_factory=Limits)
    changed: dict[str, float] = field(default_factory=dict)  # when each limit was set, if not when it was added
    reissued: float = 0  # when a newer key of that name was added, which is known only from the lock file


@dataclass(frozen=True)
class Keyring:
    """Keys and their revocations. A revocation ends the keys that were added before it, but they stay listed."""

    keys: dict[str, Key] = field(default_factory=dict)  # by name
    revoked: dict[str, float] = field(default_factory=dict)  # a name, the part of names before a colon, or EVERY_KEY
    revoked_hashes: dict[str, float] = field(default_factory=dict)

    def revoked_names(self) -> set[str]:
        """Returns the names of the keys that were revoked."""

        def is_revoked(name: str, key: Key) -> bool:
            times = [self.revoked.get(scope) for scope in (name, name.partition(":")[0], EVERY_KEY)]
            return any(at is not None and at >= key.added for at in (*times, self.revoked_hashes.get(key.sha256)))

        return {name for name, key in self.keys.items() if is_revoked(name, key)}

    def names_with_keys(self) -> set[str]:
        """Returns the names that have a valid key, even if its hash was lost with a host."""
        reissued = {name for name, key in self.keys.items() if key.reissued > self.revoked.get(name, 0)}
        return (self.keys.keys() - self.revoked_names()) | reissued

    def live(self) -> dict[str, Key]:
        """Returns the valid keys, oldest first. A key with two names is listed under the later one."""
        oldest_first = sorted(self.keys.items(), key=lambda item: (item[1].added, item[0]))
        dead = self.revoked_names()
        by_hash = {key.sha256: name for name, key in oldest_first if key.sha256 and name not in dead}
        return {name: self.keys[name] for name in by_hash.values()}

    def without_hashes(self) -> "Keyring":
        """Returns what the lock file may hold. A key that someone chose could be guessed from its hash."""
        revoked = {name: self.keys[name].added for name in self.revoked_names()}
        valid = {name: self.keys[name] for name in self.names_with_keys()}
        keys = {name: Key("", key.reissued or key.added, key.limits, key.changed) for name, key in valid.items()}
        return merge(Keyring(keys, self.revoked), Keyring(revoked=revoked))

    def next_time(self, now: float | None = None) -> float:
        """Returns a time for a new change. It is later than every time in this keyring, even if a clock is wrong."""
        times = [*self.revoked.values(), *self.revoked_hashes.values()]
        times += [at for key in self.keys.values() for at in (key.added, key.reissued, *key.changed.values())]
        return max(time.time() if now is None else now, max(times, default=0) + TICK)

    def with_key(self, name: str, sha256: str, limits: Limits) -> "Keyring":
        """Returns a copy with that key added. It replaces any earlier key of that name."""
        before = self.with_revoked([name]) if name in self.keys else self
        return merge(before, Keyring({name: Key(sha256, before.next_time(), limits)}))

    def with_limits(self, name: str, limits: dict[str, Any]) -> "Keyring":
        key = self.keys[name]
        changed = key.changed | dict.fromkeys(limits, self.next_time())
        return merge(
            self, Keyring({name: Key(key.sha256, key.added, dataclasses.replace(key.limits, **limits), changed)})
        )

    def with_revoked(self, names: Iterable[str], now: float | None = None) -> "Keyring":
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
        """Returns what the lock file may hold. An API key has no limits, so only its revocation is kept."""
        return Access(self.people.without_hashes(), Keyring(revoked=self.api_keys.without_hashes().revoked))


def merge(*keyrings: Keyring) -> Keyring:
    """Merges the keyrings. Neither their order nor a duplicate affects the result."""
    names = sorted({name for keyring in keyrings for name in keyring.keys})
    return Keyring(
        {name: _merge_keys([keyring.keys[name] for keyring in keyrings if name in keyring.keys]) for name in names},
        _latest(keyring.revoked for keyring in keyrings),
        _latest(keyring.revoked_hashes for keyring in keyrings),
    )


def sha256(key: str) -> str:
    return hashlib.sha256(key.encode(errors="surrogateescape")).hexdigest()  # a header may hold any bytes


def last_day_of_a_page_key(added: float) -> str:
    return (datetime.date.fromtimestamp(added) + datetime.timedelta(days=PAGE_DAYS)).isoformat()


def _latest(tables: Iterable[dict[str, float]]) -> dict[str, float]:
    return dict(sorted(item for table in tables for item in table.items()))


def _merge_keys(keys: list[Key]) -> Key:
    """Merges copies of a key: takes the newest whose hash is known, and each limit from the copy that set it last."""
    newest = max(keys, key=lambda key: (bool(key.sha256), key.added, key.sha256))
    limits, changed = {}, {}
    for limit in (limit_field.name for limit_field in dataclasses.fields(Limits)):
        settings = [(key.changed.get(limit, key.added), getattr(key.limits, limit)) for key in keys]
        set_at, limits[limit] = min(settings, key=lambda setting: (-setting[0], _looseness(setting[1])))
        if set_at != newest.added:
            changed[limit] = set_at
    latest = max(at for key in keys for at in (key.added, key.reissued))
    reissued = latest if latest > newest.added else 0
    return wire.replacing(newest, Key(newest.sha256, newest.added, Limits(**limits), changed, reissued))


def _looseness(value: Any) -> tuple[Any, ...]:
    """Returns a sort key for the values of one limit. The strictest comes first, so that it wins a tie."""
    if isinstance(value, bool):
        return (value,)
    return not value, len(value) if isinstance(value, list) else 0, value
