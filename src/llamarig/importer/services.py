"""Derives service entries from imported roles: their names, shares and aliases."""

import collections
import re
from typing import Any

from llamarig.config.roles import SERVICE_NAME
from llamarig.importer.records import Imported


def entries_for(imported: Imported) -> dict[str, dict[str, Any]]:
    """Returns the service entries by name. A service takes the name that clients used for its model, if it can."""
    shares = _shares(imported)
    entries: dict[str, dict[str, Any]] = {}
    for role in imported.roles:
        alias = imported.aliases.get(role, "")
        name = alias if re.fullmatch(SERVICE_NAME, alias) and alias not in entries else role
        entries[name] = {"role": role} | ({"share": shares[role]} if shares[role] else {})
    taken = set(entries)
    for entry in entries.values():
        for alias in imported.launches[entry["role"]].aliases:
            if alias not in taken and re.fullmatch(SERVICE_NAME, alias):
                taken.add(alias)
                entry.setdefault("aliases", []).append(alias)
    return entries


def invalid_alias_warnings(imported: Imported) -> list[str]:
    """Returns a warning for each alias that is not a valid service name."""
    return [
        f"{role}: '{alias}' cannot be a model's name here, so its clients need another."
        for role, launch in imported.launches.items()
        for alias in launch.aliases
        if not re.fullmatch(SERVICE_NAME, alias)
    ]


def _shares(imported: Imported) -> dict[str, str]:
    """Returns each role's share. Commands with the same port get one share, since they never ran together.

    Containers do not, since each has ports of its own.
    """
    shares = {role: launch.share for role, launch in imported.launches.items()}
    on_port = collections.defaultdict(list)
    for name, role in imported.roles.items():
        if "port" in role and not (imported.launches[name].image or shares[name]):
            on_port[role["port"], role.get("load")].append(name)
    for (port, load), names in on_port.items():
        if len(names) > 1:
            shares |= dict.fromkeys(names, f"port-{port}-on-demand" if load else f"port-{port}")
    return shares
