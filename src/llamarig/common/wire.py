"""Converts dataclasses to JSON and back.

A missing field takes its default. A field that the dataclass does not have stays with its record and is written back,
so that a checkout which is behind erases nothing that a newer one has stored.
"""

import dataclasses
import enum
import functools
import hashlib
import json
import types
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from llamarig.common import files

T = TypeVar("T")
OMITTED_IF_NONE = {"omitted": "if None"}  # the metadata of a field that is written only where it has a value
UNKNOWN = "_unknown_fields"  # an attribute, and no field, so it takes no part in comparisons


def stored_as(key: str) -> dict[str, str]:
    """Returns the metadata of a field whose key in JSON is not its name."""
    return {"key": key}


def dumps(value: object, indent: int | None = None) -> str:
    return json.dumps(value, default=_written, indent=indent)


def loads(kind: type[T], text: str | bytes) -> T:
    return decode(kind, json.loads(text))


def read(kind: type[T], path: Path, default: T) -> T:
    """Returns the value in a file, or the default if the file is missing or damaged."""
    try:
        return loads(kind, files.read(path))
    except (ValueError, TypeError):
        return default


def decode(kind: type[T], data: object) -> T:
    """Builds a value of that type from parsed JSON. Raises TypeError or ValueError if the data has another shape."""
    return typing.cast(T, _decoder(typing.cast(Any, kind))(data))


def replacing(old: object, new: T) -> T:
    """Returns the new record with the unknown fields of the one that it replaces, and of that one's parts."""
    if type(old) is not type(new) or not dataclasses.is_dataclass(old):
        return new
    parts = {
        field.name: replacing(getattr(old, field.name), getattr(new, field.name)) for field in _fields(new).values()
    }
    return _with_unknown(type(new)(**parts), _unknown(old) | _unknown(new))


def digest(*values: object, length: int = 12) -> str:
    """Returns a short hash of the values."""
    return hashlib.sha256(json.dumps(values, default=_values, sort_keys=True).encode()).hexdigest()[:length]


def _fields(record: object) -> dict[str, dataclasses.Field[Any]]:
    return _fields_by_key(typing.cast(Any, type(record)))


@functools.cache
def _fields_by_key(kind: Any) -> dict[str, dataclasses.Field[Any]]:
    return {field.metadata.get("key", field.name): field for field in dataclasses.fields(kind)}


def _values(record: object) -> dict[str, object]:
    return {key: getattr(record, field.name) for key, field in _fields(record).items()}


def _written(record: object) -> dict[str, object]:
    fields = _fields(record)
    values = _values(record).items()
    present = {key: value for key, value in values if value is not None or "omitted" not in fields[key].metadata}
    return present | _unknown(record)


def _unknown(record: object) -> dict[str, object]:
    return getattr(record, UNKNOWN, {})


def _with_unknown(record: T, fields: dict[str, object]) -> T:
    if fields:
        object.__setattr__(record, UNKNOWN, fields)  # it may be frozen
    return record


@functools.cache
def _decoder(kind: Any) -> Callable[[Any], Any]:
    """Returns the function that decodes that type. Inspecting a type is slow, so it is done once."""
    origin, inner = typing.get_origin(kind), typing.get_args(kind)

    def checked(data: Any, is_right: bool) -> Any:
        if not is_right:
            raise TypeError(f"expected {getattr(kind, '__name__', kind)}, found {str(data)[:40]!r}")
        return data

    if origin in (types.UnionType, typing.Union):
        return functools.partial(_decode_union, [_decoder(member) for member in inner], types.NoneType in inner)
    if origin is list:
        return lambda data: list(map(_decoder(inner[0]), checked(data, isinstance(data, list))))
    if origin is dict:
        item = _decoder(inner[1])
        return lambda data: {key: item(value) for key, value in checked(data, isinstance(data, dict)).items()}
    if origin is typing.Literal:
        return lambda data: checked(data, data in inner)
    if dataclasses.is_dataclass(kind):
        return lambda data: _decode_record(kind, checked(data, isinstance(data, dict)))
    if isinstance(kind, enum.EnumMeta):
        return kind
    accepted = {Any: object, float: int | float}.get(kind, kind)
    return lambda data: checked(data, isinstance(data, accepted))


def _decode_union(members: list[Callable[[Any], Any]], is_optional: bool, data: Any) -> Any:
    """Decodes the data as the first member that fits. Records are told apart by a field whose type is a Literal."""
    if is_optional:
        return None if data is None else members[0](data)
    for member in members[:-1]:
        try:
            return member(data)
        except TypeError:
            continue
    return members[-1](data)


@functools.cache
def _field_decoders(kind: Any) -> dict[str, tuple[str, Callable[[Any], Any]]]:
    hints = typing.get_type_hints(kind)
    return {key: (field.name, _decoder(hints[field.name])) for key, field in _fields_by_key(kind).items()}


def _decode_record(kind: Any, data: dict[str, Any]) -> Any:
    decoders = _field_decoders(kind)
    record = kind(**{name: decoder(data[key]) for key, (name, decoder) in decoders.items() if key in data})
    return _with_unknown(record, {key: value for key, value in data.items() if key not in decoders})
