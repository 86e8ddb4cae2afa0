"""Dataclasses to JSON and back.

A missing field takes its default, so older records keep opening; a record that needs more than that has a static
method `migrated`, which is given the stored fields. A field that this release does not know stays with its record and
is written back, so that an older checkout erases nothing of a newer one's.
"""

import dataclasses
import enum
import functools
import hashlib
import json
import types
import typing
from typing import Any, TypeVar

T = TypeVar("T")
OMITTED_IF_NONE = {"omitted": "if None"}  # the metadata of a field that is written only where it has a value
UNKNOWN = "_unknown_fields"  # an attribute, and no field, so it takes no part in comparisons


def dumps(value: object, indent: int | None = None) -> str:
    return json.dumps(value, default=_written, indent=indent)


def loads(kind: type[T], text: str | bytes) -> T:
    return decode(kind, json.loads(text))


def decode(kind: type[T], data: object) -> T:
    """Raises TypeError or ValueError when the data has another shape."""
    return typing.cast(T, _decode(kind, data))


def replacing(old: object, new: T) -> T:
    """The new record, with the unknown fields of the one whose place it takes, and of that one's parts."""
    if type(old) is not type(new) or not dataclasses.is_dataclass(old):
        return new
    parts = {name: replacing(getattr(old, name), getattr(new, name)) for name in _settable(type(new))}
    return _with_unknown(type(new)(**parts), _unknown(old) | _unknown(new))


def digest(*values: object, length: int = 12) -> str:
    """A short name for a set of inputs."""
    return hashlib.sha256(json.dumps(values, default=_fields, sort_keys=True).encode()).hexdigest()[:length]


def _fields(value: Any) -> dict[str, object]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _written(record: Any) -> dict[str, object]:
    optional = {field.name for field in dataclasses.fields(record) if field.metadata == OMITTED_IF_NONE}
    present = {name: value for name, value in _fields(record).items() if value is not None or name not in optional}
    return present | _unknown(record)


def _unknown(record: object) -> dict[str, object]:
    return getattr(record, UNKNOWN, {})


def _with_unknown(record: T, fields: dict[str, object]) -> T:
    if fields:
        object.__setattr__(record, UNKNOWN, fields)  # it may be frozen
    return record


_hints = functools.cache(typing.get_type_hints)


def _settable(kind: Any) -> set[str]:
    return {field.name for field in dataclasses.fields(kind) if field.init}


def _decode_record(kind: Any, data: dict[str, Any]) -> Any:
    if hasattr(kind, "migrated"):
        data = kind.migrated(data)
    hints = _hints(kind)
    record = kind(**{name: _decode(hints[name], data[name]) for name in _settable(kind) & data.keys()})
    return _with_unknown(record, {name: item for name, item in data.items() if name not in hints})


def _decode(kind: Any, data: Any) -> Any:
    if type(data) is kind:  # most are plain numbers and strings
        return data
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):  # always `X | None`
        return None if data is None else _decode(inner[0], data)
    if origin is list and isinstance(data, list):
        return [_decode(inner[0], item) for item in data]
    if origin is dict and isinstance(data, dict):
        return {key: _decode(inner[1], item) for key, item in data.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(data, dict):
        return _decode_record(kind, data)
    if isinstance(kind, enum.EnumMeta):
        return kind(data)
    if origin is typing.Literal and data in inner:
        return data
    if kind is Any or (origin is None and isinstance(data, int | float if kind is float else kind)):
        return data
    raise TypeError(f"expected {getattr(kind, '__name__', kind)}, found {str(data)[:40]!r}")
