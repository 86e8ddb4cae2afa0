"""Parses /etc/os-release, for the agent, or for the controller where a host has no Python yet."""

import re
from collections.abc import Collection
from dataclasses import dataclass

FILE = "/etc/os-release"
PACKAGE_MANAGERS = {"apt-get": "debian", "dnf": "fedora", "pacman": "arch"}  # each with its native family


@dataclass(frozen=True)
class OsRelease:
    family: list[str]  # ID and ID_LIKE
    name: str
    codename: str  # Ubuntu's, for a system that is made from it


def parse(text: str) -> OsRelease:
    values = {key: value.strip("\"' ") for key, value in re.findall(r"^(\w+)=(.*)$", text, re.MULTILINE)}
    return OsRelease(
        family=f"{values.get('ID', '')} {values.get('ID_LIKE', '')}".split(),
        name=values.get("PRETTY_NAME", ""),
        codename=values.get("UBUNTU_CODENAME") or values.get("VERSION_CODENAME", ""),
    )


def package_manager(family: Collection[str], commands: Collection[str]) -> str:
    """Returns the host's package manager, or "". The native one wins, since Debian can have dnf too, and Fedora apt."""
    present = [manager for manager in PACKAGE_MANAGERS if manager in commands]
    native = [manager for manager in present if PACKAGE_MANAGERS[manager] in family]
    return next(iter(native or present), "")
