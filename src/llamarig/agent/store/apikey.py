"""The host's API keys, one on each line of rig_root/api-key. A server that finds none there lets everyone in.

The user may edit that file. Each edit is recorded in its history, so that no copy brings back a key that was removed.
"""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from llamarig.agent.store.run_files import RunFile
from llamarig.common import files, wire
from llamarig.common.errors import RigError
from llamarig.common.store import Store
from llamarig.protocol import access
from llamarig.protocol.access import EVERY_KEY, TICK, UNRECORDED, Key, Keyring, sha256

FORMAT = 1
KEY = re.compile(r"(?!#)[ -~]+")
WAS_BLANK = "# api-key was blank, and was given its keys back.\n"


class KeyFile:
    def __init__(self, file: Path, run: Path) -> None:
        self.file = file
        self.damaged = file.with_name(f"{file.name}.damaged")
        self._copy = run / RunFile.API_KEY_COPY.value
        self._lock = run / RunFile.API_KEY_LOCK.value
        history = file.with_name(f".{file.name}.json")
        self._history = Store(history, run / RunFile.API_KEY_HISTORY_COPY.value, Keyring, FORMAT, required_key="keys")

    @property
    def paths(self) -> list[Path]:
        """All files of the keys, in the order to delete them. Deleting only the key file would replace the keys."""
        return [self._history.copy, self._history.file, self._history.damaged, self._copy, self.damaged, self.file]

    def keys(self) -> list[str]:
        return _keys(files.read(self.file)) or _keys(files.read(self._copy))

    def first(self) -> str:
        """Returns the key that llamarig and the gateway use."""
        return next(iter(self.keys()), "")

    def digest(self) -> str:
        return wire.digest(sorted(set(self.keys())))

    def history(self) -> Keyring:
        return self._history.read().value or Keyring()

    def fault(self) -> str:
        """Describes a failed edit of the key file, if any, so that nobody thinks a key is gone while it works."""
        if files.read(self.damaged) == WAS_BLANK:
            return (
                f"{self.file} was blank, so it was given its keys back, and they still work. To replace them, run "
                f"`key replace --direct`. To keep them, delete {self.damaged.name}."
            )
        for path in (self.file, self.damaged):
            if any(not KEY.fullmatch(line) and not line.startswith("#") for line in _lines(files.read(path))):
                return (
                    f"A line of {path} is not plain ASCII, so it is no key, and earlier keys may still work. "
                    f"Correct it in {self.file.name}, and delete {self.damaged.name}."
                )
        return ""

    def ensure(self) -> None:
        """Makes sure that the file holds at least one key, and nothing but keys."""
        with self._changing() as keys:
            if not keys:
                self._store([_new_key()])

    def record_edits(self) -> None:
        if self.keys() or self.history().live():
            with self._changing():
                pass

    def add(self, keys: list[str]) -> bool:
        """Appends keys. Returns whether any was new."""
        _require_plain(keys)
        with self._changing() as before:
            new = [key for key in dict.fromkeys(keys) if key not in before]
            if new:
                self._store([*before, *new])
        return bool(new)

    def replace(self, key: str = "") -> None:
        """Makes that key, or a new one, the only one."""
        keys = [key or _new_key()]
        _require_plain(keys)
        with self._changing():
            self._store(keys)
            self.damaged.unlink(missing_ok=True)

    def merge(self, history: Keyring, keys: list[str]) -> None:
        """Merges in another copy of the history, with the keys that are live in it."""
        with self._changing() as before:
            merged = access.merge(self.history(), history)
            live = {key.sha256 for key in merged.live().values()}
            wanted = [key for key in dict.fromkeys([*before, *keys]) if sha256(key) in live]
            if before or wanted:
                self._store(wanted or [_new_key()], merged)
            elif merged != Keyring():
                self._history.write(merged)

    @contextlib.contextmanager
    def _changing(self) -> Iterator[list[str]]:
        """Takes the lock, records the user's edits, and yields the keys. If the file was deleted, makes a new key."""
        with files.locked(self._lock):
            keys = self.keys()
            if (keys or self.history().live()) and not files.exists(self.file):
                keys = [_new_key()]
            if keys:
                self._write(keys)
                with contextlib.suppress(OSError):  # a full disk must not keep a server from starting
                    self._record(keys, self._history.read().value)
            yield keys

    def _store(self, keys: list[str], history: Keyring | None = None) -> None:
        """Writes the file, and then the history. If the second write fails, the change is later recorded as an edit."""
        self._write(keys)
        self._record(keys, history or self.history())

    def _record(self, keys: list[str], history: Keyring | None) -> None:
        self._history.write(_edited(history, list(map(sha256, keys)), self.file.stat().st_mtime))

    def _write(self, keys: list[str]) -> None:
        text = "".join(f"{key}\n" for key in keys)
        before = ""
        owner = None
        with contextlib.suppress(FileNotFoundError):  # an unreadable file raises, and is not replaced
            before = self.file.read_bytes().decode(errors="replace")
            owner = self.file.stat()
        if before != text:
            if _lines(before) != _keys(before):  # a server would take a comment for another key
                files.write_atomic(self.damaged, before)
            elif owner and not _lines(before) and keys == self.keys():
                files.write_atomic(self.damaged, WAS_BLANK)
            files.write_atomic(self.file, text)
            if owner and os.getuid() == 0:  # the file may belong to a container's user
                os.chown(self.file, owner.st_uid, owner.st_gid)
        if files.read(self._copy) != text:
            with contextlib.suppress(OSError):
                self._copy.unlink(missing_ok=True)
                files.write_atomic(self._copy, text)


def _edited(history: Keyring | None, hashes: list[str], written: float) -> Keyring:
    """Returns the history after the file was given these keys. With no history, the file outranks all older copies."""
    if not history:
        keys = {f"{UNRECORDED}:{written}:{line}": Key(digest, written) for line, digest in enumerate(hashes)}
        return Keyring(keys, {UNRECORDED: written - TICK})
    live = history.live()
    if removed := [name for name, key in live.items() if key.sha256 not in hashes]:
        # The lock file cannot tell which key a backup with no history has, so that key is treated as removed.
        others = EVERY_KEY if len(removed) == len(live) else UNRECORDED
        history = history.with_revoked([*removed, others], written - TICK)
    added_at = history.next_time(written)
    recorded = {key.sha256 for key in history.live().values()}
    new = {f"{added_at}-{line}": Key(digest, added_at) for line, digest in enumerate(hashes) if digest not in recorded}
    return access.merge(history, Keyring(new))


def _new_key() -> str:
    return f"rig-{os.urandom(24).hex()}"


def _require_plain(keys: list[str]) -> None:
    if not all(map(KEY.fullmatch, keys)):
        raise RigError("A key that is not plain ASCII, or that begins with #, cannot be kept.", "Use another.")


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.removeprefix("\ufeff").splitlines() if line.strip()]


def _keys(text: str) -> list[str]:
    return [line for line in _lines(text) if KEY.fullmatch(line)]
