"""Finds a project's folder, and the files and folders that make up its inventory."""

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

from llamarig.common.errors import InputError
from llamarig.config import invocation
from llamarig.config.ansible import settings
from llamarig.config.ansible.settings import Setting, Settings, display_path

DEFAULT_INVENTORIES = ("inventory/hosts.yml", "inventory/hosts.yaml")  # where `init` writes the inventory
SUFFIXES = ("", ".yml", ".yaml", ".ini")
USUAL_FOLDERS = ("inventory", "inventories")
VARIABLE_FOLDERS = ("group_vars", "host_vars")
IGNORED_ENDINGS = (".pyc", ".pyo", ".swp", ".bak", "~", ".rpm", ".md", ".txt", ".rst", ".orig", ".cfg", ".retry")
LLAMARIG_FILES = ("llamarig.lock", "schema/inventory.json")


class Sources(NamedTuple):
    """The files and folders that make up a project's inventory."""

    root: Path
    paths: list[Path]
    is_read_by_ansible: bool = True  # Ansible reads this inventory too, so its settings for logging in apply
    ignored_setting: Setting | None = None  # another inventory that Ansible's settings name, and llamarig does not read

    @property
    def names(self) -> list[str]:
        return [display_path(path, self.root) for path in self.paths]

    @property
    def is_default(self) -> bool:
        """True if the inventory is only the file that `init` writes."""
        return all(name in DEFAULT_INVENTORIES for name in self.names)

    @property
    def variable_folders(self) -> list[Path]:
        """The folders that may have group_vars/ and host_vars/, in rising order of precedence.

        The project's folder, where playbooks lie, comes last.
        """
        folders = [path if path.is_dir() else path.parent for path in self.paths]
        if not self.ignored_setting:
            folders.append(self.root)
        return list(dict.fromkeys(reversed(folders)))[::-1]


def find_root(start: Path) -> Path | None:
    """Returns the project's folder, which is `start` or one of its parents, or None if there is none."""
    folders = [start, *start.parents]
    for is_root in (_is_a_project, _has_settings, _has_a_usual_inventory):
        if root := next(filter(is_root, folders), None):
            return root
    if invocation.current().inventories or os.environ.get("ANSIBLE_INVENTORY") or os.environ.get("ANSIBLE_CONFIG"):
        return next((folder for folder in folders if _has_llamarig_files(folder)), start)
    return None


def find(root: Path) -> Sources | None:
    """Returns the inventory: from --inventory, or else the default file, Ansible's settings or the usual places."""
    default = _default_files(root)
    if from_flag := invocation.current().inventories:
        paths = _existing(Setting(",".join(from_flag), "--inventory", Path.cwd()))
        if paths != default:
            return Sources(root, paths)
        configured = _sources_with_default(root, default[0])
        return Sources(root, paths, configured.is_read_by_ansible, configured.ignored_setting)
    if len(default) > 1:
        raise InputError(f"Both {default[0]} and {default[1].name} exist.", "Keep one of them.")
    if default:
        return _sources_with_default(root, default[0])
    if setting := Settings(root).inventory:
        return Sources(root, _existing(setting))
    usual = _usual_inventories(root)
    if len(usual) > 1:
        names = ", ".join(display_path(path, root) for path in usual)
        raise InputError(f"Each of these may be the inventory: {names}.", "Name it in ansible.cfg, or by --inventory.")
    return Sources(root, usual) if usual else None


def existing_for_init(start: Path) -> Sources | None:
    """Returns the inventory that already applies to this folder, if any, so that `init` does not add a second one."""
    root = find_root(start)
    if invocation.current().inventories:
        return find(root or start)
    if _default_files(start) or _usual_inventories(start):
        return find(start)
    if _has_settings(start):
        return _find_unless_default(start)
    if root and not _default_files(root) and _has_settings(root):
        return find(root)
    # ANSIBLE_INVENTORY may be set for the whole shell, and for other work than this folder's.
    setting = Settings(start).inventory
    is_here = setting and any(setting.path(item).is_relative_to(start) for item in setting.items)
    return _find_unless_default(start) if is_here else None


def entries_of(folder: Path) -> list[Path]:
    """Returns the entries of a folder that Ansible reads as parts of an inventory."""
    return [
        entry
        for entry in sorted(folder.iterdir())
        if not entry.name.startswith(".")
        and not entry.name.endswith(IGNORED_ENDINGS)
        and entry.name not in (*VARIABLE_FOLDERS, "vars_plugins")
    ]


def _find_unless_default(root: Path) -> Sources | None:
    """Returns the inventory, or None if the settings name only the default file, which `init` is to write."""
    setting = Settings(root).inventory
    if setting and [setting.path(item) for item in setting.items] == [root / DEFAULT_INVENTORIES[0]]:
        return None
    return find(root)


def _sources_with_default(root: Path, default: Path) -> Sources:
    """Returns the sources of a project that has the default inventory file, which is read whatever the settings say.

    Ansible's settings can only add sources, by naming that file among others.
    """
    setting = None
    with contextlib.suppress(InputError):  # such a project must work even if ansible.cfg is broken
        setting = Settings(root).inventory
    if not setting:
        return Sources(root, [default], is_read_by_ansible=False)
    paths = [setting.path(item) for item in setting.items]
    if default in paths or default.parent in paths:
        return Sources(root, [path for path in paths if path.exists()])
    return Sources(root, [default], is_read_by_ansible=False, ignored_setting=setting)


def _existing(setting: Setting) -> list[Path]:
    paths = [setting.path(item) for item in setting.items]
    missing = [item for item, path in zip(setting.items, paths, strict=True) if not path.exists()]
    if missing or not paths:
        remedy = "Correct the path, or give --inventory another."
        if "," in setting.text and len(missing) == len(paths):
            remedy = "llamarig takes files and folders there, and no list of hosts: a host needs its variables."
        name = missing[0] if missing else setting.text
        raise InputError(f"{setting.origin} names the inventory '{name}', which does not exist.", remedy)
    return paths


def _default_files(root: Path) -> list[Path]:
    return [root / name for name in DEFAULT_INVENTORIES if os.path.isfile(root / name)]


def _has_llamarig_files(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in LLAMARIG_FILES)


def _is_a_project(folder: Path) -> bool:
    return bool(_default_files(folder)) or (
        _has_llamarig_files(folder) and (_has_settings(folder) or _has_a_usual_inventory(folder))
    )


def _has_settings(folder: Path) -> bool:
    return os.path.isfile(folder / settings.FILE) and not settings.is_world_writable(folder)


def _has_a_usual_inventory(folder: Path) -> bool:
    is_inside_one = folder.name in USUAL_FOLDERS or folder.parent.name in USUAL_FOLDERS
    return not is_inside_one and bool(_usual_inventories(folder))


def _usual_inventories(root: Path) -> list[Path]:
    """Returns the inventories in the usual places.

    Each entry of inventory/ counts as a separate one, since they may be production and staging.
    """
    if settings.is_world_writable(root):
        return []
    paths = [root / f"{stem}{suffix}" for stem in ("inventory", "hosts") for suffix in SUFFIXES]
    if not any(os.path.exists(root / name) for name in (settings.FILE, "roles", *VARIABLE_FOLDERS)):
        paths.remove(root / "hosts")  # a bare `hosts` may be something else, like /etc/hosts
    paths = [path for path in paths if os.path.isfile(path)]
    for folder in (root / name for name in USUAL_FOLDERS):
        with contextlib.suppress(OSError):
            paths += [entry for entry in entries_of(folder) if _may_list_hosts(entry)]
    return paths


def _may_list_hosts(path: Path) -> bool:
    candidates = entries_of(path) if path.is_dir() else [path]
    return any(file.is_file() and file.suffix in SUFFIXES for file in candidates)
