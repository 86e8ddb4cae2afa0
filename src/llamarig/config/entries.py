"""Writes to the inventory, in the place where the user keeps that host or service."""

from pathlib import Path
from typing import Any

from llamarig.common.errors import InputError
from llamarig.config import editing, flags, yamlfile
from llamarig.config.ansible import ini, inventory_files
from llamarig.config.ansible.settings import display_path
from llamarig.config.editing import KeyPath
from llamarig.config.project import Project


def change_service(project: Project, host: str, name: str, change: dict[str, Any]) -> Path:
    written = project.inventory.variables(host)["rig_services"]
    where = project.host(host).services[name].where
    _require_unshared(project, host, where, name)
    file, path = _locate(project, where, name)
    if not (isinstance(written, dict) and isinstance(written[name], dict)):
        raise InputError(f"{where}: {name} comes from a template or from the vault.", "Make the change by hand.")
    args = written[name].get("args") or {}
    spellings = {flags.lookup(key).name: str(key) for key in args} if isinstance(args, dict) else {}
    changes = {(*path, key): value for key, value in change.items() if key != "args"}
    for flag, value in change.get("args", {}).items():
        key = spellings.get(flag, flag)
        if flags.lookup(key).negated and value is not None:  # the user wrote no-mmap for mmap
            value = not value
        place = (*path, "args", key)
        changes[place] = value
    editing.write(file, changes)
    return file


def add_services(project: Project, host: str, services: dict[str, Any]) -> Path:
    return add_services_to_hosts(project, {host: services})[host]


def add_services_to_hosts(project: Project, by_host: dict[str, dict[str, Any]]) -> dict[str, Path]:
    """Adds each host's services, and returns each host's file. If one host is refused, none gets its services."""
    # Places are found by their line numbers, which a write would shift.
    places = {host: _place_for_services(project, host) for host in by_host}
    by_file: dict[Path, dict[KeyPath, Any]] = {}
    for host, (file, path) in places.items():
        by_file.setdefault(file, {}).update({(*path, name): entry for name, entry in by_host[host].items()})
    for file, changes in by_file.items():
        editing.check(file, changes)
    for file, changes in by_file.items():
        editing.write(file, changes)
    return {host: file for host, (file, _) in places.items()}


def add_variable(project: Project, host: str, name: str, value: Any) -> Path:
    file, path = _place_for_variables(project, host)
    editing.write(file, {(*path, name): value})
    return file


def add_host(project: Project, name: str, variables: dict[str, str]) -> Path:
    if not project.inventory.files:
        raise InputError(
            f"{project.inventory.sources.names[0]} has no inventory file.", "Make an empty hosts.yml there."
        )
    file = min(project.inventory.files, key=lambda path: path.stem != "hosts")
    if inventory_files.is_yaml(file, _editable_text(project, file)):
        editing.write(file, {("all", "hosts", name, key): value for key, value in variables.items()})
    else:
        editing.rewrite(file, lambda text: ini.with_host(text, name, variables))
    return file


def _place_for_services(project: Project, host: str) -> tuple[Path, KeyPath]:
    key = next((key for key in project.inventory.variables(host) if key == "rig_services"), None)
    if key is None:
        file, path = _place_for_variables(project, host)
        return file, (*path, "rig_services")
    _require_unshared(project, host, yamlfile.where(key), key)
    return _locate(project, yamlfile.where(key), key)


def _place_for_variables(project: Project, host: str) -> tuple[Path, KeyPath]:
    """Returns the file and the key path for a host's new variables. The file may not exist yet.

    They go under the host's name. An INI file or a range has no room there, so they then go into host_vars/.
    """
    where = project.inventory.where(host)
    listing = project.root / where.rpartition(":")[0]
    if path := _path_in(project, listing, where, host):
        return listing, path
    variable_files = project.inventory.variable_files
    folders = [folder / "host_vars" for folder in variable_files.folders]
    for folder in folders:
        for file in variable_files.paths(folder, host):
            if not _is_encrypted(project, file) and file.suffix != ".json":
                return file, ()
    folder = next(filter(Path.is_dir, folders), folders[0])
    if (folder / host).is_dir():
        file = folder / host / "llamarig.yml"
    elif variable_files.paths(folder, host):  # Ansible would read only one of the two
        raise InputError(f"llamarig cannot add to {variable_files.paths(folder, host)[0]}.", "Make the change by hand.")
    else:
        file = folder / f"{host}.yml"
    return file, ()


def _locate(project: Project, where: str, key: str) -> tuple[Path, KeyPath]:
    file = project.root / where.rpartition(":")[0]
    path = _path_in(project, file, where, key) if where else ()
    if not path:
        raise InputError(
            f"llamarig cannot change {key} as it is written at {where or 'its place'}.", "Make the change by hand."
        )
    return file, path


def _path_in(project: Project, file: Path, where: str, key: str) -> KeyPath:
    """Returns the path to the key in the file, or an empty path if the file is encrypted or INI."""
    name = display_path(file, project.root)
    text = yamlfile.read(file, name)
    if yamlfile.is_encrypted(text) or not inventory_files.is_yaml(file, text):
        return ()
    return editing.path_at(yamlfile.parse(text, name, is_shared=True), where, key)


def _editable_text(project: Project, file: Path) -> str:
    name = display_path(file, project.root)
    if yamlfile.is_encrypted(text := yamlfile.read(file, name)):
        raise InputError(f"{name} is encrypted.", f"Make the change with `ansible-vault edit {name}`.")
    return text


def _is_encrypted(project: Project, file: Path) -> bool:
    return yamlfile.is_encrypted(yamlfile.read(file, display_path(file, project.root)))


def _require_unshared(project: Project, host: str, where: str, key: str) -> None:
    for other in set(project.inventory.hosts) - {host}:
        variables = project.inventory.variables(other)
        services = variables.get("rig_services")
        other_keys = [*variables, *(services if isinstance(services, dict) else ())]
        if any(other_key == key and yamlfile.where(other_key) == where for other_key in other_keys):
            raise InputError(
                f"{where}: {host} shares {key} with {other}, which would change too.", "Make the change by hand."
            )
