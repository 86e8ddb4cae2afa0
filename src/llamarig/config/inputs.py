"""Hashes what the inventory says, so that a host's records can tell whether an entry has changed.

A value that is at its default is left out, so a key that llamarig gains changes no stored digest.
"""

import dataclasses
from typing import Any

import pydantic

from llamarig.common import wire

LENGTH = 16


def digest(*values: object) -> str:
    return wire.digest(without_defaults(list(values)), length=LENGTH)


def without_defaults(value: Any) -> Any:
    """Returns the value as plain data, without the fields of its records that are at their defaults."""
    if isinstance(value, pydantic.BaseModel):
        return value.model_dump(exclude_defaults=True)
    if dataclasses.is_dataclass(value):
        values = {field.name: (getattr(value, field.name), _default(field)) for field in dataclasses.fields(value)}
        return {name: without_defaults(item) for name, (item, default) in values.items() if item != default}
    if isinstance(value, dict):
        return {key: without_defaults(item) for key, item in value.items()}
    return list(map(without_defaults, value)) if isinstance(value, list) else value


def _default(field: "dataclasses.Field[Any]") -> object:
    return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
