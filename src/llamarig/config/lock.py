"""llamarig.lock: the versions that each service of each host runs."""

import contextlib
import fcntl
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from llamarig.errors import InputError
from llamarig.host import files
from llamarig.host.records import wire
from llamarig.host.records.pins import Pins

FORMAT = 1


@dataclass(frozen=True)
class Locked:
    generation: int
    pins: Pins


@dataclass
class _Content:
    format: int = FORMAT
    hosts: dict[str, dict[str, Locked]] = field(default_factory=dict)


class Lock:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._content = self._read()

    def of(self, host: str) -> dict[str, Locked]:
        return dict(self._content.hosts.get(host, {}))

    def write(self, host: str, services: dict[str, Locked]) -> bool:
        """Says whether that changed anything. Other hosts' entries are taken from the file as it is now."""
        if services == self.of(host):
            return False
        with self._exclusive():
            content = self._read()
            before = content.hosts.get(host, {})
            entries = {name: _successor(before.get(name), services[name]) for name in sorted(services)}
            hosts = content.hosts | {host: entries}
            content.hosts = {name: hosts[name] for name in sorted(hosts) if hosts[name]}
            files.write_atomic(self._file, wire.dumps(content, indent=2) + "\n", 0o644)
            self._content = content
        return True

    def _read(self) -> _Content:
        try:
            raw = self._file.read_bytes()
            data = json.loads(raw)
            if data["format"] > FORMAT:
                raise InputError(
                    f"{self._file.name} has format {data['format']}, and this llamarig reads up to {FORMAT}.",
                    "Upgrade llamarig.",
                )
            return wire.decode(_Content, data)
        except FileNotFoundError:
            return _Content()
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(
                f"{self._file.name} is damaged ({error}).",
                "Restore it from version control, or delete it: `deploy` takes the pins of running hosts from them.",
            ) from None

    @contextlib.contextmanager
    def _exclusive(self) -> Iterator[None]:
        folder = os.open(self._file.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        finally:
            os.close(folder)


def _successor(old: Locked | None, new: Locked) -> Locked:
    """What a newer release wrote about a pin holds only for as long as that pin does."""
    return wire.replacing(old, new) if old and old.pins == new.pins else new
