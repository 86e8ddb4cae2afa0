"""llamarig.lock: the versions that each service of each host runs, and the history of its keys without the keys."""

import contextlib
import dataclasses
import fcntl
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from llamarig.common import files, wire
from llamarig.common.errors import InputError
from llamarig.common.store import Store
from llamarig.protocol import migrations
from llamarig.protocol.access import Access, Keyring
from llamarig.protocol.pins import Pins

FORMAT = 2


@dataclass(frozen=True)
class Locked:
    generation: int
    pins: Pins


@dataclass(frozen=True)
class HostRecord:
    """What this project knew of a host when it last changed it."""

    # By service, the salted digest of its Source on the host.
    sources: dict[str, str] = field(default_factory=dict, metadata=wire.stored_as("said"))
    connection_vars: dict[str, str] = field(default_factory=dict, metadata=wire.stored_as("whereabouts"))
    files: list[str] = field(default_factory=list)  # the inventory's files that held its variables
    destroyed: bool = False
    ports: dict[str, int] = field(default_factory=dict)  # for the services whose ports llamarig chose


@dataclass
class _Content:
    format: int = FORMAT
    hosts: dict[str, dict[str, Locked]] = field(default_factory=dict)
    records: dict[str, HostRecord] = field(default_factory=dict, metadata=wire.stored_as("seen"))
    access: dict[str, Access] = field(default_factory=dict)  # it outlasts a host, whose backup may be restored


class Lock:
    def __init__(self, file: Path) -> None:
        copy = files.cache_folder() / "locks" / f"{wire.digest(str(file))}.json"
        self._store = Store(
            file, copy, _Content, FORMAT, "hosts", mode=0o644, indent=2, refusal=InputError, migrate=migrations.lock
        )
        self.damage: InputError | None = None
        self._read()

    @property
    def hosts(self) -> list[str]:
        return list(self._content.hosts)

    def host_record(self, host: str) -> HostRecord:
        return self._content.records.get(host, HostRecord())

    def services(self, host: str) -> dict[str, Locked]:
        return dict(self._content.hosts.get(host, {}))

    @property
    def access(self) -> dict[str, Access]:
        return dict(self._content.access)

    def access_of(self, host: str) -> Access:
        return self._content.access.get(host, Access())

    def merge_access(self, host: str, access: Access) -> None:
        """Merges in what a host knows of its keys."""

        def merged() -> Access:
            return self.access_of(host).merged(access.without_hashes()).without_hashes()

        if merged() != self.access_of(host):
            with self._changing() as content:
                content.access = dict(sorted((content.access | {host: merged()}).items()))

    def forget_people(self, host: str) -> None:
        """Removes people's keys from a gateway's entry, once they have moved to another gateway."""
        with self._changing() as content:
            content.access[host] = dataclasses.replace(self.access_of(host), people=Keyring())
            content.access = {name: access for name, access in content.access.items() if access != Access()}

    def write(self, host: str, services: dict[str, Locked], record: HostRecord) -> None:
        """Records a host's services and what is known of the host. A host with no services is removed."""
        if services == self.services(host) and (record == self.host_record(host) or not services):
            return
        with self._changing() as content:
            before = content.hosts.get(host, {})
            entries = {name: _successor(before.get(name), services[name]) for name in sorted(services)}
            hosts = content.hosts | {host: entries}
            content.hosts = {name: hosts[name] for name in sorted(hosts) if hosts[name]}
            records = content.records | {host: wire.replacing(content.records.get(host), record)}
            content.records = {name: records[name] for name in content.hosts if name in records}

    def _read(self) -> None:
        """Reads the file. If it is damaged, sets `damage` and uses the last good copy; if deleted, starts empty."""
        reading = self._store.read()
        self.damage = None
        self._content = reading.value if reading.value and not reading.is_missing else _Content()
        if reading.is_damaged:
            copy = f" Its last good copy is {self._store.copy}." if reading.value else ""
            self.damage = InputError(
                f"{self._store.file.name} {reading.fault}.",
                "Restore it from version control, or delete it: `deploy` then records the versions that the hosts run."
                + copy,
            )

    @contextlib.contextmanager
    def _changing(self) -> Iterator[_Content]:
        """Yields the content under a lock, then saves it. It is read anew, as another task may have changed it."""
        folder = os.open(self._store.file.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            self._read()
            if self.damage:
                raise self.damage
            yield self._content
            self._content.format = FORMAT
            self._store.write(self._content)
        finally:
            os.close(folder)


def _successor(old: Locked | None, new: Locked) -> Locked:
    """Returns the new entry. Fields that a newer release wrote are kept only while the pins stay the same."""
    return wire.replacing(old, new) if old and old.pins == new.pins else new
