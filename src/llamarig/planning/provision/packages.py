"""Turns what a host needs into its own system's packages, by the table in data/packages.yml."""

from collections.abc import Sequence
from typing import Any

from llamarig.config.tables import table
from llamarig.planning.provision.step import Command, Step
from llamarig.protocol.facts import Facts

# Buffers the output until the end. A package manager that wrote to a lost connection could die in mid-install.
RUN_BUFFERED = 'said=$(env LC_ALL=C "$@" 2>&1); status=$?; printf %s "$said"; exit $status'


def names(needs: Sequence[str], facts: Facts) -> list[str]:
    """Returns this system's package names for these needs."""
    by_need = _package_names(facts)
    return list(dict.fromkeys(name for need in needs for name in by_need.get(need, need).split()))


def offers(need: str, facts: Facts) -> bool:
    """Returns whether the table has a package for this need on this system."""
    return need in _package_names(facts)


def nvidia_source(facts: Facts) -> dict[str, str]:
    """Returns the `file` and `text` of NVIDIA's package source, or {} if the system has the Container Toolkit."""
    return _manager(facts).get("nvidia_source") or {}


def install(needs: Sequence[str], facts: Facts, literal: Sequence[str] = (), optional: bool = False) -> Step:
    """Returns the step that installs packages for `needs`, and the `literal` ones, whose names are not looked up."""
    for need, remedy in _system_section("lacks", facts).items():
        if need in needs:
            return Step(f"install {need}", optional=optional, remedy=remedy)
    wanted = list(dict.fromkeys([*names(needs, facts), *literal]))
    title = f"install {', '.join(wanted)}"
    if not (manager := _manager(facts)):
        return Step(title, optional=optional)
    commands = []
    if "refresh" in manager:
        commands.append(_command(manager, manager["refresh"].split(), may_fail=True))
    commands.append(_command(manager, [*manager["install"].split(), *wanted]))
    return Step(title, commands, optional, remedy=manager.get("remedy", ""))


def _command(manager: dict[str, Any], words: list[str], may_fail: bool = False) -> Command:
    return Command(["sh", "-c", RUN_BUFFERED, "sh", *words], may_fail=may_fail, busy=manager["busy"])


def _manager(facts: Facts) -> dict[str, Any]:
    return table("packages")["managers"].get(facts.package_manager) or {}


def _package_names(facts: Facts) -> dict[str, str]:
    return {**_manager(facts).get("names", {}), **_system_section("names", facts)}


def _system_section(section: str, facts: Facts) -> dict[str, str]:
    """Returns that section, merged from all of the table's entries that match this system."""
    merged: dict[str, str] = {}
    for system, entry in table("packages")["systems"].items():
        if system in (*facts.os, facts.os_codename):
            merged |= entry.get(section, {})
    return merged
