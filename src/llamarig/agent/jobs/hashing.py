"""Checks a file against its pin while it is written or read."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from llamarig.agent.system import disk
from llamarig.protocol.pins import PinnedFile

CHUNK = 1 << 20
RELEASE_EVERY = 256 << 20


class Checksum:
    def __init__(self, pinned: PinnedFile) -> None:
        self._expected = pinned.sha256 or pinned.git_oid
        self._digest = hashlib.sha256() if pinned.sha256 else hashlib.sha1(b"blob %d\0" % pinned.size)
        self.size = 0
        self._released = 0

    @property
    def digest(self) -> str:
        return self._digest.hexdigest()

    @property
    def matches(self) -> bool:
        return self.digest == self._expected

    def add(self, chunk: bytes, descriptor: int) -> None:
        self._digest.update(chunk)
        self.size += len(chunk)
        if self.size - self._released >= RELEASE_EVERY:
            disk.release_cache(descriptor, up_to=self.size)
            self._released = self.size

    def add_file(self, path: Path, progress: Callable[[int], None]) -> "Checksum":
        with path.open("rb") as file:
            while chunk := file.read(CHUNK):
                self.add(chunk, file.fileno())
                progress(self.size)
            disk.release_cache(file.fileno())
        return self
