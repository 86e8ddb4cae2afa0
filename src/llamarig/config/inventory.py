"""Ansible's inventory: hosts, groups, and variables in Ansible's order of precedence."""

import re
import string
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from llamarig.common import files
from llamarig.common.errors import InputError, suggest
from llamarig.config import yamlfile
from llamarig.config.ansible import inventory_files
from llamarig.config.ansible.inventory_files import UnsupportedInventory, require_mapping
from llamarig.config.ansible.settings import display_path
from llamarig.config.ansible.sources import DEFAULT_INVENTORIES, Sources
from llamarig.config.ansible.variable_files import VariableFile, VariableFiles
from llamarig.config.ansible.vault import Vault, VaultError

MAX_HOSTS = 10_000
_RANGE = re.compile(r"\[(\d+|[a-zA-Z]):(\d+|[a-zA-Z])(?::([1-9]\d*))?\]")  # [01:03], [a:f], [1:9:2]
_WITH_PORT = re.compile(r"((?:[^:\[\]]|\[[^\]]*\])+):(\d+)")  # a colon inside brackets belongs to a range


@dataclass
class _Group:
    variables: dict[str, Any] = field(default_factory=dict)
    parents: set[str] = field(default_factory=set)
    where: str = ""


class Inventory:
    def __init__(self, sources: Sources, vault: Vault) -> None:
        self.sources = sources
        self.vault = vault
        self.variable_files = VariableFiles(sources, vault)
        self.files: list[Path] = []  # the files that list hosts and groups
        self.skipped: list[InputError] = []  # why each other file among the sources was not read
        self._groups: dict[str, _Group] = {"all": _Group(), "ungrouped": _Group()}
        self._hosts: dict[str, _Group] = {}  # a host is shaped like a group
        self._depths = {"all": 0}
        for source in sources.paths:
            for file in inventory_files.files_in(source):
                self._add_file(file, is_named=file == source)
        if self.skipped and not self.files:
            raise self.skipped[0]

    @property
    def hosts(self) -> list[str]:
        return [str(name) for name in self._hosts]

    @property
    def groups(self) -> list[str]:
        return [str(name) for name in self._groups if name != "ungrouped"]

    def where(self, host: str) -> str:
        return self._hosts[host].where

    def groups_of(self, host: str) -> list[str]:
        return sorted(self._groups_of(host) - {"all"})

    def members(self, group: str) -> list[str]:
        return [host for host in self.hosts if group in self._groups_of(host)]

    def select(self, pattern: str) -> list[str]:
        """Returns the hosts that a pattern names: a host, a group, or several with commas."""
        hosts: list[str] = []
        for name in filter(None, map(str.strip, pattern.split(","))):
            if name in self._hosts:
                hosts.append(name)
            elif name in self._groups:
                hosts += self.members(name)
            else:
                remedy = " ".join([suggest(name, {*self.hosts, *self.groups}), *map(str, self.skipped[:1])])
                raise InputError(f"There is no host or group '{name}' in the inventory.", remedy)
        if not hosts:
            raise InputError(f"'{pattern}' has no hosts.", "List them under `hosts` in the inventory.")
        return list(dict.fromkeys(hosts))

    def encrypted_files(self, host: str) -> list[str]:
        """Returns the host's variable files that are still encrypted."""
        return [file.name for file in self._files_of(host) if file.encrypted]

    def open_files_for(self, host: str) -> VaultError | None:
        """Decrypts as many of the host's variable files as possible. Returns the first failure, if any."""
        failures = []
        for file in self._files_of(host):
            try:
                self.variable_files.decrypt(file)
            except VaultError as error:
                failures.append(error)
        return failures[0] if failures else None

    def files_read_for(self, host: str) -> set[str]:
        listing = [display_path(file, self.sources.root) for file in self.files]
        return {*self.sources.names, *listing, *(file.name for file in self._files_of(host))}

    def variables(self, host: str) -> dict[str, Any]:
        """Returns the host's variables. A host that is not listed has those of `all`, and of its own file."""
        winners: dict[str, tuple[str, Any]] = {}
        for layer in self._layers(host):
            # The winning layer's own key is kept, so that an error points at its line.
            winners |= {key: (key, value) for key, value in layer.items()}
        winners.pop("ansible_group_priority", None)
        return dict(winners.values())

    def _layers(self, host: str) -> list[dict[str, Any]]:
        """Returns the host's sets of variables, from the lowest precedence to the highest."""
        groups = self._ranked_groups(host)
        return [
            *(self._groups[name].variables for name in groups),
            *(file.variables for file in self.variable_files.of_groups(groups)),
            self._hosts.get(host, _Group()).variables,
            *(file.variables for file in self.variable_files.of_host(host)),
        ]

    def _files_of(self, host: str) -> list[VariableFile]:
        return [*self.variable_files.of_groups(self._ranked_groups(host)), *self.variable_files.of_host(host)]

    def _ranked_groups(self, host: str) -> list[str]:
        def rank(name: str) -> tuple[int, int, str]:
            priority = yamlfile.plain(self._groups[name].variables.get("ansible_group_priority"))
            return self._depth(name), priority if isinstance(priority, int) else 1, name

        return sorted(self._groups_of(host), key=rank)

    def _add_file(self, file: Path, is_named: bool) -> None:
        """Reads an inventory file. Like Ansible, it skips a folder's other files, unless they are for llamarig."""
        name = display_path(file, self.sources.root)
        try:
            for group, body in self._groups_in(file, name):
                self._add_group(group, body)
        except UnsupportedInventory as error:
            self.skipped.append(error)
        except InputError as error:
            if is_named or name in DEFAULT_INVENTORIES or "rig_" in files.read(file):
                raise
            self.skipped.append(InputError(f"{name} was not read as an inventory.", error.cause))
        else:
            self.files.append(file)

    def _groups_in(self, file: Path, name: str) -> list[tuple[str, Any]]:
        text = yamlfile.read(file, name)
        if not yamlfile.is_encrypted(text):
            return inventory_files.groups_in(file, text, name)
        groups = inventory_files.groups_in(file, self.vault.decrypted(yamlfile.Encrypted(text, name)), name)
        return [(group, yamlfile.set_attributes(body, secrecy=yamlfile.Secrecy.PRIVATE)) for group, body in groups]

    def _add_group(self, name: str, body: Any) -> None:
        group = self._groups.setdefault(name, _Group())
        for key, value in require_mapping(body, yamlfile.where(name), name).items():
            if key not in ("hosts", "vars", "children"):
                remedy = suggest(key, ("hosts", "vars", "children"))
                raise InputError(f"{yamlfile.where(key)}: the group '{name}' cannot have the key '{key}'.", remedy)
            entries = {value: None} if isinstance(value, str) else require_mapping(value, yamlfile.where(key), key)
            if key == "vars":
                _override(group.variables, entries)
            elif key == "hosts":
                for pattern, variables in entries.items():
                    self._add_hosts(pattern, variables, name)
            else:
                for child, child_body in entries.items():
                    self._add_group(child, child_body)
                    self._groups[child].parents.add(name)

    def _add_hosts(self, pattern: str, body: Any, group: str) -> None:
        variables = require_mapping(body, yamlfile.where(pattern), pattern)
        with_port = _WITH_PORT.fullmatch(pattern)
        port = {"ansible_port": int(with_port[2])} if with_port else {}
        for name in _expand_ranges(with_port[1] if with_port else pattern):
            if len(self._hosts) >= MAX_HOSTS:
                raise InputError(f"{yamlfile.where(pattern)}: over {MAX_HOSTS} hosts.", "Narrow the range.")
            host = self._hosts.setdefault(name, _Group(variables=dict(port)))
            _override(host.variables, variables)
            host.parents.add(group)
            host.where = host.where or yamlfile.where(pattern)

    def _groups_of(self, host: str) -> set[str]:
        parents = self._hosts.get(host, _Group()).parents - {"all", "ungrouped"}
        groups = {"all"}
        pending = parents or {"ungrouped"}
        while pending:
            name = pending.pop()
            groups.add(name)
            pending |= self._groups[name].parents - groups
        return groups

    def _depth(self, name: str, path: tuple[str, ...] = ()) -> int:
        if name in path:
            raise InputError(f"The group '{name}' is its own child.", "Remove it from one `children`.")
        if name not in self._depths:
            parents = self._groups[name].parents or {"all"}
            self._depths[name] = 1 + max(self._depth(parent, (*path, name)) for parent in parents)
        return self._depths[name]


def _override(variables: dict[str, Any], later: dict[str, Any]) -> None:
    """Updates the variables, and replaces their keys too, so that each key has the line that counts."""
    for key, value in later.items():
        variables.pop(key, None)
        variables[key] = value


def _expand_ranges(pattern: str) -> Iterator[str]:
    """Yields the host names of a range: gpu[01:03] is gpu01, gpu02 and gpu03."""
    if not (match := _RANGE.search(pattern)):
        yield str(pattern)
        return
    first, last = match[1], match[2]
    step = int(match[3] or 1)
    if first.isdigit() and last.isdigit():
        items = (str(number).zfill(len(first)) for number in range(int(first), int(last) + 1, step))
    else:
        letters = string.ascii_letters
        items = (letter for letter in letters[letters.find(first) : letters.find(last) + 1 : step])
    for item in items:
        yield from _expand_ranges(pattern[: match.start()] + item + pattern[match.end() :])
