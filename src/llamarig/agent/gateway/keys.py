"""Authenticates and authorizes requests. No other module checks a key. No I/O."""

import datetime
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from llamarig.agent.gateway import refusals
from llamarig.agent.gateway.refusals import Refused
from llamarig.protocol.access import Limits, sha256
from llamarig.protocol.gateway import Registry


@dataclass(frozen=True)
class Person:
    name: str
    limits: Limits

    def may_use(self, model: str, names: Mapping[str, str]) -> bool:
        """Returns whether this person may use the model. `names` maps each name and alias to its model."""
        return not self.limits.models or any(names.get(name) == model for name in self.limits.models)


class Quota:
    """Tracks each person's use of a limited resource. One person gets at most half, so that others find room."""

    def __init__(self) -> None:
        self.held: Counter[str] = Counter()
        self._total = 0

    def take(self, person: str, limit: int, amount: int = 1, replacing: int = 0) -> bool:
        """Reserves an amount, optionally in place of an earlier one. Returns whether there was room."""
        free = limit - self._total + replacing
        if amount > free or self.held[person] - replacing >= free:
            return False
        self.release(person, replacing - amount)
        return True

    def release(self, person: str, amount: int = 1) -> None:
        self.held[person] -= amount
        self._total -= amount


class Keys:
    def __init__(self, today: Callable[[], datetime.date] = datetime.date.today) -> None:
        self._today = today
        self._people: dict[str, Person] = {}  # this and the next are keyed by the hash of a key or token
        self._hosts: dict[str, str] = {}
        self._inspector = ""
        self._in_progress = Quota()

    def update(self, registry: Registry) -> None:
        self._people = {key.sha256: Person(name, key.limits) for name, key in registry.people.live().items()}
        self._hosts = {sha256(token): host for host, token in registry.tokens.items()}
        self._inspector = sha256(registry.inspector) if registry.inspector else ""

    def person(self, offered: Iterable[str]) -> Person:
        """Returns the owner of the first known key. Raises Refused if there is none, or if that key has expired."""
        for key in offered:
            if person := self._people.get(sha256(key)):
                if person.limits.last_day and self._today().isoformat() > person.limits.last_day:
                    raise Refused(refusals.EXPIRED_KEY)
                return person
        raise Refused(refusals.INVALID_KEY)

    def host(self, token: str) -> str | None:
        return self._hosts.get(sha256(token))

    def is_inspector(self, token: str) -> bool:
        return sha256(token) == self._inspector

    def begin_request(self, person: Person, max_connections: int) -> None:
        """Counts a request as in progress until `end_request`. Raises Refused."""
        if 0 < person.limits.requests <= self._in_progress.held[person.name]:
            raise Refused(refusals.TOO_MANY_FOR_KEY)
        if not self._in_progress.take(person.name, max_connections):
            raise Refused(refusals.TOO_MANY_CONNECTIONS)

    def end_request(self, person: Person) -> None:
        self._in_progress.release(person.name)
