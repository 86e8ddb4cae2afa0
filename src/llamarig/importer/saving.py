"""Writes imported roles into a project, and adds services for them."""

import re
from pathlib import Path
from typing import Any

import yaml

from llamarig import importer
from llamarig.common import files
from llamarig.common.errors import InputError
from llamarig.config import entries, yamlfile
from llamarig.config.catalogue import Catalogue
from llamarig.config.project import Project
from llamarig.config.roles import Role
from llamarig.config.services import Host
from llamarig.config.validation import validate
from llamarig.importer import services
from llamarig.importer.records import Imported

FIRST_PORT = 8080


def read(data: bytes, source: str, root: Path | None, name: str) -> Imported:
    """Decodes and imports a file's content, and returns the validated roles."""
    return validated(importer.read(yamlfile.decode(data, source), source, Catalogue(root).engines), source, name)


def validated(imported: Imported, source: str, name: str) -> Imported:
    """Validates the roles, and returns `imported`. If `name` is given, the only role is renamed to it."""
    if name:
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", name):
            raise InputError(f"'{name}' cannot be a role's name.", "Give --name only letters, digits and . _ -")
        if len(imported.roles) > 1:
            raise InputError(
                f"{source} has {len(imported.roles)} launch commands, and --name can name only one role.",
                "Leave --name out, or import one command at a time.",
            )
        if imported.roles:
            (old_name,) = imported.roles
            imported.roles = {name: imported.roles[old_name]}
            imported.aliases = {name: imported.aliases[old_name]}
            imported.launches = {name: imported.launches[old_name]}
    for role_name, role in imported.roles.items():
        validate(Role, yamlfile.parse(_to_yaml(role), f"{source}, as the role {role_name}"), role_name)
    return imported


def write(project: Project, imported: Imported, host: str, force: bool) -> list[str]:
    """Writes the roles, and adds services to `host` if given. Returns a line for each change.

    The roles' names and all hosts are checked before anything is written.
    """
    role_files = project.catalogue.role_files
    texts = {name: _to_yaml(role) for name, role in imported.roles.items()}
    for name, text in texts.items():
        if name in role_files and files.read(role_files[name]) != text and not force:
            raise InputError(
                f"There is a role {name} already, in {role_files[name]}.",
                "Choose another --name, or replace it with --force.",
            )
    changes = _add_services(project, project.hosts(host), imported) if host else []
    for name, text in texts.items():
        is_in_project = name in role_files and role_files[name].is_relative_to(project.root / "roles")
        file = role_files[name] if is_in_project else project.root / f"roles/{name}.yml"
        files.write_atomic(file, text, 0o644)
        changes.append(f"wrote {file}")
    return changes


def _add_services(project: Project, hosts: list[Host], imported: Imported) -> list[str]:
    new = {host.name: _new_entries(host, imported) for host in hosts}
    written = entries.add_services_to_hosts(project, {name: added for name, added in new.items() if added})
    changes = []
    for host in hosts:
        kept = [name for name in services.entries_for(imported) if name in host.services]
        changes += [f"{host.name} has a service {name} already, which is left as it is" for name in kept]
        for name, entry in new[host.name].items():
            changes.append(f"added {name} to {host.name}, on port {entry['port']}, in {written[host.name]}")
    return changes


def _new_entries(host: Host, imported: Imported) -> dict[str, dict[str, object]]:
    """Returns the entries of the services that the host does not have yet, each with a free port."""
    shares = host.named_ports
    new_entries: dict[str, dict[str, object]] = {}
    for name, entry in services.entries_for(imported).items():
        if name in host.services:
            continue
        role, share = imported.roles[entry["role"]], entry.get("share", "")
        _require_the_same_load(host, share, role)
        port = role.get("port", FIRST_PORT)
        while port in shares and not (share and shares[port] == share):
            port += 1
        shares[port] = share
        new_entries[name] = {"role": entry["role"], "port": port} | entry
    return new_entries


def _require_the_same_load(host: Host, share: str, role: dict[str, object]) -> None:
    for service in host.services.values():
        if share and service.share == share and bool(service.demand) != ("load" in role):
            raise InputError(
                f"{service.name} on {host.name} has the share {share} already, with another `load`.",
                "Give it another share, and import again.",
            )


def remaining_steps(project: Project, imported: Imported, host: str) -> list[str]:
    """Returns hints about what the user still has to do."""
    hints = []
    if any("load" in role for role in imported.roles.values()) and not project.gateways:
        hints.append("A gateway is needed to load models on demand. Give a host `rig_gateway: {port: 8000}`.")
    if not host and any(len(entry) > 1 for entry in services.entries_for(imported).values()):
        hints.append("Shares and aliases belong to services. Import again with --host to keep them.")
    return hints


class _Verbatim(str):
    """A variable's value that is written with `!unsafe`, so that its braces are not read as Jinja."""


class _Dumper(yaml.SafeDumper):
    pass


_Dumper.add_representer(_Verbatim, lambda dumper, text: dumper.represent_scalar(yamlfile.UNSAFE_TAG, str(text)))


def _to_yaml(role: dict[str, Any]) -> str:
    if "env" in role:
        env = {name: _Verbatim(value) if re.search(r"\{[{%]", value) else value for name, value in role["env"].items()}
        role = role | {"env": env}
    return yaml.dump(role, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)
