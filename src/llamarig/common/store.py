"""A record in a JSON file, with a format number and a last good copy."""

import contextlib
import dataclasses
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from llamarig.common import files, wire
from llamarig.common.errors import RigError

T = TypeVar("T")


@dataclass(frozen=True)
class Reading(Generic[T]):
    value: T | None  # the file's; where that has a fault, the copy's
    fault: str = ""  # for the user, worded to follow the file's name
    is_missing: bool = False
    is_empty: bool = False

    @property
    def is_damaged(self) -> bool:
        """Returns whether the file exists but cannot be used."""
        return bool(self.fault) and not self.is_missing


@dataclass(frozen=True)
class Store(Generic[T]):
    """Reads and writes one record. It takes no lock, so writers need one of their own."""

    file: Path
    copy: Path
    kind: type[T]
    format: int
    required_key: str  # a key without which the file is not this record, though it may be JSON
    mode: int = 0o600
    indent: int | None = None
    refusal: type[RigError] = RigError
    migrate: Callable[[dict[str, Any]], dict[str, Any]] | None = None  # converts the JSON of an older format

    @property
    def damaged(self) -> Path:
        """Where a file that could not be read is put before it is replaced."""
        return self.file.with_name(f"{self.file.name}.damaged")

    def read(self) -> Reading[T]:
        """Reads the file or, if that has a fault, its copy. Raises only for a newer format."""
        reading = self._read(self.file)
        return dataclasses.replace(reading, value=self._read(self.copy).value) if reading.fault else reading

    def write(self, value: T) -> None:
        """Writes the copy and then the file, so that the copy never brings back what the file has dropped."""
        text = wire.dumps(value, self.indent) + "\n"
        before = self._read(self.file)
        copied = files.read(self.copy) == text
        if not copied:
            with contextlib.suppress(OSError):
                files.write_atomic(self.copy, text)
                copied = True
        if files.read(self.file) != text:
            if before.is_damaged and not before.is_empty:
                self.file.replace(self.damaged)
            files.write_atomic(self.file, text, self.mode)
        if not copied:
            with contextlib.suppress(OSError):
                self.copy.unlink()

    def delete(self) -> None:
        for path in (self.copy, self.damaged, self.file):
            path.unlink(missing_ok=True)

    def _read(self, path: Path) -> Reading[T]:
        try:
            raw = path.read_bytes()
            if not raw.strip():
                return Reading(None, "is empty", is_empty=True)
            data = json.loads(raw)
            if not isinstance(data, dict) or self.required_key not in data:
                return Reading(None, f"is damaged (it has no '{self.required_key}')")
            if (version := data.get("format", 1)) > self.format:
                cause = f"{path} has format {version}, and this llamarig reads up to {self.format}."
                raise self.refusal(cause, "Upgrade llamarig.")
            if version < self.format and self.migrate:
                data = self.migrate(data)
            return Reading(wire.decode(self.kind, data))
        except FileNotFoundError:
            return Reading(None, "is missing", is_missing=True)
        except OSError as error:
            return Reading(None, f"cannot be read ({error.strerror})")
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):  # their text may quote a secret
            has_conflict = any(line.startswith(b"<<<<<<<") for line in raw.splitlines())
            return Reading(None, "has conflict markers" if has_conflict else "is damaged")
