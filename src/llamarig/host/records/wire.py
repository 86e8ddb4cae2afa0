"""Dataclasses to JSON and back. A missing field takes its default, so older records keep opening."""

import dataclasses
import functools
import hashlib
import json
import types
import typing
from typing import Any, TypeVar

T = TypeVar("T")


def dumps(value: object, indent: int | None = None) -> str:
    return json.dumps(value, default=_fields, indent=indent)


def loads(kind: type[T], text: str | bytes) -> T:
    return decode(kind, json.loads(text))


def decode(kind: type[T], data: object) -> T:
    """Raises TypeError when the data has another shape."""
    return typing.cast(T, _decode(kind, data))


def digest(*values: object, length: int = 12) -> str:
    """A short name for a set of inputs."""
    return hashlib.sha256(json.dumps(values, default=_fields, sort_keys=True).encode()).hexdigest()[:length]


def _fields(value: Any) -> dict[str, object]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


_hints = functools.cache(typing.get_type_hints)


def _decode(kind: Any, data: Any) -> Any:
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):  # always `X | None`
        return None if data is None else _decode(inner[0], data)
    if origin is list and isinstance(data, list):
        return [_decode(inner[0], item) for item in data]
    if origin is dict and isinstance(data, dict):
        return {key: _decode(inner[1], item) for key, item in data.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(data, dict):
        hints = _hints(kind)
        return kind(**{name: _decode(hints[name], item) for name, item in data.items() if name in hints})
    if origin is typing.Literal and data in inner:
        return data
    if kind is Any or (origin is None and isinstance(data, int | float if kind is float else kind)):
        return data
    raise TypeError(f"expected {getattr(kind, '__name__', kind)}, found {str(data)[:40]!r}")
