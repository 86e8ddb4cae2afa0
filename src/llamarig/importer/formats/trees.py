"""Helpers for the readers of YAML formats."""

import re
from typing import Any

from llamarig.common.errors import InputError
from llamarig.config import yamlfile
from llamarig.importer.formats import envfile

TOP_KEY = re.compile(r"(?m)^[\w\"'.-]+:\s*(?:[#&].*)?$")


def parse(text: str, name: str) -> Any:
    """Parses YAML, allowing for indentation with tabs and for pasted lines of an environment file."""
    text = envfile.without_assignments(text)
    try:
        return yamlfile.parse(re.sub(r"(?m)^\t+", lambda tabs: tabs[0].expandtabs(2), text), name)
    except InputError:  # parse the original text, so that the error points at a tab of another width
        return yamlfile.parse(text, name)


def get(tree: Any, *keys: str) -> Any:
    """Returns the value at a path of keys, or None if a key is missing."""
    for key in keys:
        tree = (tree or {}).get(key)
    return tree


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []
