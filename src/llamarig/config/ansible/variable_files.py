"""Reads the files under host_vars/ and group_vars/."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from llamarig.common import files
from llamarig.common.errors import InputError
from llamarig.config import yamlfile
from llamarig.config.ansible.inventory_files import require_mapping
from llamarig.config.ansible.settings import display_path
from llamarig.config.ansible.sources import Sources
from llamarig.config.ansible.vault import Vault

SUFFIXES = ("", ".yml", ".yaml", ".json")


@dataclass
class VariableFile:
    name: str
    variables: dict[str, Any] = field(default_factory=dict)
    encrypted: yamlfile.Encrypted | None = None  # the file's content, until the names of its variables are known


class VariableFiles:
    def __init__(self, sources: Sources, vault: Vault) -> None:
        self._vault = vault
        self._root = sources.root
        self.folders = sources.variable_folders
        self._cache: dict[tuple[Path, str], list[VariableFile]] = {}

    def of_host(self, host: str) -> list[VariableFile]:
        return [file for folder in self.folders for file in self._files_for(folder / "host_vars", host)]

    def of_groups(self, groups: list[str]) -> list[VariableFile]:
        """Returns the groups' files in rising order of precedence. Those of `all` come first, whatever their folder."""
        places = [(folder, "all") for folder in self.folders]
        places += [(folder, name) for folder in self.folders for name in groups if name != "all"]
        return [file for folder, name in places for file in self._files_for(folder / "group_vars", name)]

    def decrypt(self, file: VariableFile) -> None:
        """Decrypts the file if it is still encrypted, which may prompt for the vault's password."""
        if file.encrypted:
            file.variables = self._vault.variables_in(file.encrypted, required=True) or {}
            file.encrypted = None

    def paths(self, folder: Path, name: str) -> list[Path]:
        """Returns the files that Ansible reads for a host or group.

        Raises if it would ignore one with rig_ variables.
        """
        existing = [path for suffix in SUFFIXES if (path := folder / f"{name}{suffix}").exists()]
        for ignored in existing[1:]:
            if any("rig_" in files.read(file) for file in _files_in(ignored)):
                first, second = display_path(existing[0], self._root), display_path(ignored, self._root)
                raise InputError(f"Both {first} and {second} exist, and Ansible reads only one.", "Merge them.")
        return list(_files_in(existing[0])) if existing else []

    def _files_for(self, folder: Path, name: str) -> list[VariableFile]:
        if (folder, name) not in self._cache:
            self._cache[folder, name] = [self._load(path) for path in self.paths(folder, name)]
        return self._cache[folder, name]

    def _load(self, path: Path) -> VariableFile:
        name = display_path(path, self._root)
        content = yamlfile.load(path, name, is_shared=True)
        if isinstance(content, yamlfile.Encrypted):
            variables = self._vault.variables_in(content)
            return VariableFile(name, encrypted=content) if variables is None else VariableFile(name, variables)
        return VariableFile(name, require_mapping(content, name, "a file of variables"))


def _files_in(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for entry in sorted(path.iterdir()):
        if not entry.name.startswith(".") and not entry.name.endswith("~") and entry.suffix in SUFFIXES:
            yield from _files_in(entry)
