"""Checks a YAML tree against a type, and explains what is wrong."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, TypeVar

import pydantic

from llamarig.common.errors import InputError, suggest
from llamarig.config import yamlfile

T = TypeVar("T", bound="Model")

_EXPECTED = {
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "string": "text",
    "list": "a list",
    "dict": "a mapping",
    "model": "a mapping",
}


class Model(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        fields = cls.model_fields
        for key in data:
            if key not in fields:
                raise InputError(f"{yamlfile.where(key, data)}: unknown key '{key}'.", suggest(key, fields))
        # An empty value counts as unset, unless None is the field's default and so has a meaning.
        return {key: value for key, value in data.items() if value is not None or fields[key].default is None}

    def set_fields(self) -> dict[str, Any]:
        """Returns the fields that were written, with their values."""
        return {name: getattr(self, name) for name in type(self).model_fields if name in self.model_fields_set}


def split_commas(value: Any) -> Any:
    """Splits a string at its commas into a list. Any other value is returned as it is."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return value


def assignments(items: Iterable[object]) -> dict[str, str]:
    """Parses NAME=VALUE items. A bare NAME has an empty value."""
    values = {}
    for item in items:
        name, _, value = str(item).partition("=")
        values[name] = value
    return values


Port = Annotated[int, pydantic.Field(ge=1, le=65535)]
Seconds = Annotated[float, pydantic.Field(gt=0)]
Words = Annotated[list[str], pydantic.BeforeValidator(split_commas, json_schema_input_type=list[str] | str)]


def matching(pattern: str, meaning: str) -> pydantic.AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"it must be {meaning}")
        return value

    return pydantic.AfterValidator(check)


def validate(kind: type[T], tree: Any, place: str) -> T:
    """Returns the tree as that type, or raises InputError. `place` is shown where the tree has no line."""
    try:
        return kind.model_validate({} if tree is None else tree)
    except pydantic.ValidationError as error:
        raise _input_error(dict(error.errors()[0]), tree, place) from None


def _input_error(error: dict[str, Any], tree: Any, place: str) -> InputError:
    subject = _subject(error["loc"], tree, place)
    if error["type"] == "missing":
        return InputError(f"{subject} has no '{error['loc'][-1]}'.", "Add it.")
    if isinstance(error["input"], yamlfile.Encrypted):
        return InputError(f"{subject} is encrypted, and cannot be.", "Write it plainly. Only `env` takes secrets.")
    if error["type"] == "literal_error":
        choices = error["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        if getattr(_value_at(error["loc"], tree), "secrecy", None):
            return InputError(f"{subject} cannot have the value that it was given.", suggest("", choices))
        return InputError(f"{subject} cannot be '{error['input']}'.", suggest(str(error["input"]), choices))
    expected = _EXPECTED.get(error["type"].partition("_")[0])
    problem = f"it must be {expected}" if expected else error["msg"].removeprefix("Value error, ")
    return InputError(f"{subject} is wrong: {problem.replace('Input should', 'it must')}.", "Correct it there.")


def _value_at(steps: Iterable[str | int], tree: Any) -> Any:
    """Returns the value at a pydantic error's location, as it was before any validator."""
    for step in steps:
        if isinstance(tree, dict):
            tree = tree.get(step)
    return tree


def _subject(steps: Iterable[str | int], tree: Any, place: str) -> str:
    """Returns the file, line and keys of the value at a pydantic error's location."""
    place = yamlfile.where(tree) or place
    keys = []
    for step in steps:
        if isinstance(tree, dict) and step in tree:
            place = yamlfile.where_key(tree, step) or place
            keys.append(str(step))
            tree = tree[step]
        elif isinstance(tree, list) and isinstance(step, int) and step < len(tree):
            tree = tree[step]
            place = yamlfile.where(tree) or place
    return f"{place}: {'.'.join(keys) if keys else 'this'}"
