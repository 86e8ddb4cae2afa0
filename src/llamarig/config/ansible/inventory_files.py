"""Detects the format of an inventory file, and reads the two static formats, YAML and INI."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from llamarig.common.errors import InputError
from llamarig.config import yamlfile
from llamarig.config.ansible import ini, sources

YAML_SUFFIXES = (".yml", ".yaml", ".json")
MAX_FOLDER_DEPTH = 10  # a link may lead back up
STATIC_ONLY_REMEDY = "llamarig reads YAML and INI inventories. List the hosts for it in such a file, and name both."


def files_in(source: Path, depth: int = 0) -> Iterator[Path]:
    """Yields the inventory files of a source, which is a file or a folder."""
    if not source.is_dir():
        yield source
    elif depth < MAX_FOLDER_DEPTH:
        for entry in sources.entries_of(source):
            yield from files_in(entry, depth + 1)


def groups_in(file: Path, text: str, name: str) -> list[tuple[str, Any]]:
    """Returns a (group, content) pair for each group entry in the file. Raises for a format that is not supported."""
    if text.startswith("#!") and os.access(file, os.X_OK):
        raise UnsupportedInventory(f"{name} is a program, which llamarig does not run.", STATIC_ONLY_REMEDY)
    if file.suffix == ".toml":
        raise UnsupportedInventory(f"{name} is TOML.", STATIC_ONLY_REMEDY)
    if not is_yaml(file, text):
        return list(ini.parse(text, name))
    tree = yamlfile.parse(text, name, is_shared=True)
    if isinstance(tree, dict) and isinstance(tree.get("plugin"), str):
        raise UnsupportedInventory(
            f"{name} is for the inventory plug-in {tree['plugin']}, which llamarig does not run.", STATIC_ONLY_REMEDY
        )
    return list(require_mapping(tree, name, "the inventory").items())


def is_yaml(file: Path, text: str) -> bool:
    """Returns whether an inventory file is YAML. Without a suffix, as for `hosts`, its first line decides."""
    if file.suffix:
        return file.suffix in YAML_SUFFIXES
    first = re.search(r"(?m)^\s*([^\s#].*)", text)
    return bool(first and re.match(r"---|\{|[^\s\[;]+:(\s|$)", first[1]))


def require_mapping(value: Any, place: str, name: str) -> dict[str, Any]:
    """Returns the value as a mapping, with {} for None. Raises InputError for anything else."""
    if isinstance(value, yamlfile.Encrypted):
        raise InputError(f"{place}: {name} is encrypted, and only a value can be.", "Decrypt it.")
    if not isinstance(value, dict | None):
        remedy = "Write `name:` on a line of its own, with no dash before it."
        raise InputError(f"{yamlfile.where(value) or place}: {name} must be a mapping.", remedy)
    return value or {}


class UnsupportedInventory(InputError):
    """An inventory that only Ansible can read."""
