"""Works out how much of a host's inventory entry could be read."""

from dataclasses import dataclass, field
from typing import Any

from llamarig.config import yamlfile
from llamarig.config.ansible.sources import DEFAULT_INVENTORIES, VARIABLE_FOLDERS
from llamarig.config.inventory import Inventory
from llamarig.config.lock import HostRecord


@dataclass(frozen=True)
class Coverage:
    """How much of a host's entry was read, which decides whether a service that is not there was dropped."""

    lists_services: bool = True  # it has the key rig_services, though that may be empty
    files: list[str] = field(default_factory=list)  # the inventory, and the files that set its llamarig variables
    encrypted: list[str] = field(default_factory=list)  # files that could not be opened
    unread: dict[str, str] = field(default_factory=dict)  # other tools' variables and their keys, each with its line
    other_inventory: str = ""  # how this inventory differs from the one that the host was last deployed from


def of_host(name: str, inventory: Inventory, written: dict[str, Any], record: HostRecord) -> Coverage:
    """Returns the host's coverage. `written` holds the variables that llamarig reads."""
    others = {key: value for key, value in inventory.variables(name).items() if key not in written}
    keys = [*others, *(key for value in others.values() if isinstance(value, dict) for key in value)]
    files = {yamlfile.where(key).rpartition(":")[0] for key in written} - {""}
    return Coverage(
        lists_services="rig_services" in written,
        files=sorted(files | set(_recorded_sources(inventory))),
        encrypted=inventory.encrypted_files(name),
        unread={str(key): yamlfile.where(key) for key in keys},
        other_inventory=_inventory_difference(name, inventory, record),
    )


def is_of_another_inventory(inventory: Inventory, record: HostRecord) -> bool:
    """Returns whether a host that this inventory does not list was deployed from another that still exists."""
    read = inventory.files_read_for("")
    recorded = [file for file in record.files if not _holds_variables(file)] or DEFAULT_INVENTORIES
    return any(file not in read and (inventory.sources.root / file).exists() for file in recorded)


def _recorded_sources(inventory: Inventory) -> list[str]:
    """Returns the inventory's sources that the lock file names. It leaves out the default, inventory/hosts.yml."""
    defaults = (
        [*DEFAULT_INVENTORIES, "inventory"]
        if any((inventory.sources.root / file).exists() for file in DEFAULT_INVENTORIES)
        else []
    )
    return [source for source in inventory.sources.names if source not in defaults]


def _inventory_difference(name: str, inventory: Inventory, record: HostRecord) -> str:
    """Describes how this inventory differs from the one that the host was last deployed from, if it does."""
    read = inventory.files_read_for(name)
    for file in record.files:
        # A host that leaves a group no longer reads that group's file, but the inventory is still the same.
        is_variable_file = any(
            (inventory.sources.root / file).is_relative_to(folder / kind)
            for folder in inventory.variable_files.folders
            for kind in VARIABLE_FOLDERS
        )
        if file not in read and not is_variable_file and (inventory.sources.root / file).exists():
            return f"{name} was last deployed from {file}, which was not read now"
    for source in _recorded_sources(inventory):
        if source not in record.files:
            return f"{name} was last deployed without the inventory {source}"
    return ""


def _holds_variables(file: str) -> bool:
    return any(kind in file.split("/") for kind in VARIABLE_FOLDERS)
